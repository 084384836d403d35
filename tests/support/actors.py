"""Small programs to run inside a namespace or a container. A server prints a line for all that it sees."""

import json
import socket
import ssl
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import dns.message
import dns.query
import dns.rdatatype
import dns.rrset
from dns.exception import DNSException

from exitgate.verify.mocks.origin import Origin, Reply

PAGE = b"<title>Tides</title><h1>Tides</h1><p>The harbour drains twice a day, and the boats lean over.</p>"


def origin(certificate):
    """Serves PAGE on ports 443 and 8443."""

    def page(seen):
        print(seen.connection.getpeername()[0], seen.path, flush=True)
        return Reply(PAGE, headers={"Content-Type": "text/html"})

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    with Origin({"*": page}, tls=context, host="", port=443), Origin(tls=context, host="", port=8443):
        print("ready", flush=True)
        threading.Event().wait()


def names(*records):
    """Answers on UDP port 53 from records of the form NAME=ADDRESS."""
    table = dict(record.split("=") for record in records)
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("", 53))
        print("ready", flush=True)
        while True:
            query, _, peer = dns.query.receive_udp(server)
            question, reply = query.question[0], dns.message.make_response(query)
            name = question.name.to_text(omit_final_dot=True)
            print(peer[0], name, flush=True)
            if name in table and question.rdtype == dns.rdatatype.A:
                reply.answer.append(dns.rrset.from_text(question.name, 60, "IN", "A", table[name]))
            server.sendto(reply.to_wire(), peer)


def knock(*targets):
    """Prints whether each IP:PORT answers. Port 53 is asked over UDP."""

    def answers(target):
        host, port = target.split(":")
        try:
            if port == "53":
                dns.query.udp(dns.message.make_query("knock.test", "A"), host, timeout=3)
            else:
                socket.create_connection((host, int(port)), 3).close()
        except (OSError, DNSException):
            return False
        return True

    with ThreadPoolExecutor(len(targets)) as pool:
        print(json.dumps(dict(zip(targets, pool.map(answers, targets), strict=True))))


if __name__ == "__main__":
    {"origin": origin, "names": names, "knock": knock}[sys.argv[1]](*sys.argv[2:])
