"""Clients that send exactly what a test says, however wrong."""

import http.client
import json
import ssl
from dataclasses import dataclass, field

import h2.config
import h2.connection
import h2.events


def read_response(sock, method="GET"):
    response = http.client.HTTPResponse(sock, method=method)
    response.begin()
    response.data = response.read()
    response.refusal = response.getheader("X-Exitgate-Code")
    return response


def send(sock, text):
    """Send a request written with plain line ends, and read the response."""
    sock.sendall(text if isinstance(text, bytes) else text.replace("\n", "\r\n").encode())
    return read_response(sock)


def read_until(sock, ending):
    data = b""
    while ending not in data:
        more = sock.recv(1)
        assert more, f"the connection ended after {data!r}"
        data += more
    return data


def is_closed(sock):
    """Read to the end. A socket that stays open fails the test by timing out."""
    try:
        while sock.recv(65536):
            pass
    except (ConnectionError, ssl.SSLError):
        pass
    return True


def connect(gate, host, port, headers=""):
    sock = gate.connect()
    sock.sendall(f"CONNECT {host}:{port} HTTP/1.1\r\nHost: {host}:{port}\r\n{headers}\r\n".encode())
    assert b" 200 " in read_until(sock, b"\r\n\r\n")
    return sock


def connect_tls(gate, host, port, *, sni=..., alpn=None, trust=None, headers=""):
    context = ssl.create_default_context(cafile=trust or gate.ca)
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    context.check_hostname = sni is ...
    context.set_alpn_protocols(alpn or ["http/1.1"])
    sock = connect(gate, host, port, headers)
    return gate.keep(context.wrap_socket(sock, server_hostname=host if sni is ... else sni))


@dataclass
class H2Answer:
    headers: dict = field(default_factory=dict)
    trailers: dict = field(default_factory=dict)
    data: bytearray = field(default_factory=bytearray)
    ended: bool = False
    reset: bool = False

    @property
    def refusal(self):
        return self.headers.get("x-exitgate-code")

    def json(self):
        return json.loads(self.data)


class H2Client:
    """Offers only h2, as gRPC does. Reads only when asked to."""

    def __init__(self, gate, host, port):
        self.sock = connect_tls(gate, host, port, alpn=["h2"])
        self.authority = f"{host}:{port}"
        options = {"validate_outbound_headers": False, "normalize_outbound_headers": False}
        self.h2 = h2.connection.H2Connection(h2.config.H2Configuration(header_encoding="latin-1", **options))
        self.h2.initiate_connection()
        self.answers = {}
        self.goaway = None

    def start(
        self, path="/", *, method="GET", authority=None, scheme="https", headers=(), body=None, end=True
    ):
        stream = self.h2.get_next_available_stream_id()
        head = [
            (":method", method),
            (":scheme", scheme),
            (":path", path),
            (":authority", authority or self.authority),
        ]
        self.h2.send_headers(stream, [*head, *headers], end_stream=end and body is None)
        if body is not None:
            self.h2.send_data(stream, body, end_stream=end)
        self.answers[stream] = H2Answer()
        self.flush()
        return stream

    def request(self, *arguments, **options):
        return self.finish(self.start(*arguments, **options))

    def finish(self, stream):
        answer = self.answers[stream]
        while not (answer.ended or answer.reset or self.goaway):
            self.read()
        return answer

    def flush(self):
        self.sock.sendall(self.h2.data_to_send())

    def read(self, acknowledge=True):
        data = self.sock.recv(1 << 20)
        assert data, "the connection ended"
        for event in self.h2.receive_data(data):
            answer = self.answers.get(getattr(event, "stream_id", None))
            match event:
                case h2.events.ResponseReceived():
                    answer.headers = dict(event.headers)
                case h2.events.TrailersReceived():
                    answer.trailers = dict(event.headers)
                case h2.events.DataReceived():
                    answer.data += event.data
                    if acknowledge:
                        self.h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
                case h2.events.StreamEnded():
                    answer.ended = True
                case h2.events.StreamReset():
                    answer.reset = True
                case h2.events.ConnectionTerminated():
                    self.goaway = event
        if not self.goaway:
            self.flush()
