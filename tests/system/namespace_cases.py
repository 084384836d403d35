"""Cases that test_namespaces.py runs in a new network namespace. They refuse to run anywhere else.

The gate is in that namespace, and origins are in a second one, at the far end of a cable. Neither has any
other link, so the public-class addresses here belong to the test alone.
"""

import contextlib
import os
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from exitgate.verify.mocks.origin import Origin
from tests.support.gate import code, eventually

GATE, DEAD, PUBLIC, PRIVATE = "11.0.0.1", "11.0.0.2", "11.0.0.3", "10.0.0.3"
EVERY_PROTOCOL = socket.htons(3)


def ip(*commands):
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


@pytest.fixture(scope="module", autouse=True)
def far():
    """Calls a function in the one thread that is in the origins' namespace. Its sockets stay there."""
    assert Path("/proc/net/route").read_text().splitlines()[1:] == [], "this network has routes"
    assert Path("/proc/self/uid_map").read_text().split()[2] == "1", "this is not a new user namespace"
    with ThreadPoolExecutor(1) as thread:

        def call(function, *arguments, **options):
            return thread.submit(function, *arguments, **options).result()

        call(os.unshare, os.CLONE_NEWNET)
        call(ip, f"link add far type veth peer name near netns {os.getpid()}", "link set far up")
        call(ip, f"address add {PUBLIC}/24 dev far", f"address add {PRIVATE}/24 dev far")
        ip(
            "link set lo up",
            "link set near up",
            f"address add {GATE}/24 dev near",
            "address add 10.0.0.1/24 dev near",
        )
        ip(f"neighbour add {DEAD} lladdr 02:00:00:00:00:02 dev near")  # Packets leave, and nothing answers.
        yield call


def allow(port, **settings):
    return {"allow": [{"host": "ok.test", "ports": [port]}], **settings}


def reach_directly(address, port):
    """Show that only the gate's refusal keeps a decoy from being reached."""
    socket.create_connection((address, port), timeout=20).close()


@pytest.mark.parametrize("secure", [False, True], ids=["http", "https"])
def test_a_name_is_served_while_public_and_never_reaches_its_private_decoy(
    far, serve, names, authority, secure
):
    tls = authority.server_context("ok.test") if secure else None
    with (
        far(Origin, host=PUBLIC, tls=tls) as origin,
        far(Origin, host=PRIVATE, port=origin.port, tls=tls) as decoy,
    ):
        # Whoever looks the name up once to check it, and again to connect, gets the decoy.
        names.ttl = 0
        names.records["ok.test"] = lambda _: [PUBLIC if names.asked("ok.test") <= 1 else PRIVATE]
        gate = serve(allow(origin.port))
        assert gate.client().get(origin.url("ok.test")).text == "ok"
        assert gate.record(status=200)["address"] == PUBLIC

        def refused():
            with contextlib.suppress(httpx.ProxyError):
                gate.client().get(origin.url("ok.test"))
            return [record for record in gate.log() if record["code"] == "BLOCKED_ADDRESS"]

        eventually(refused)
        assert decoy.connections == 0
        reach_directly(PRIVATE, decoy.port)


def test_the_gates_own_public_address_is_refused(serve, names):
    with Origin(host=GATE) as decoy:
        names.records["ok.test"] = [GATE]
        gate = serve({"allow": [{"host": host, "ports": [decoy.port]} for host in ("ok.test", GATE)]})
        assert code(gate.client().get(decoy.url("ok.test"))) == "BLOCKED_ADDRESS"
        assert code(gate.client().get(decoy.url(GATE))) == "BLOCKED_ADDRESS"
        assert decoy.connections == 0
        reach_directly(GATE, decoy.port)


def test_a_dead_first_address_does_not_use_up_the_connect_timeout(far, serve, names):
    with (
        far(Origin, host=PUBLIC) as origin,
        far(socket.socket, socket.AF_PACKET, socket.SOCK_DGRAM, EVERY_PROTOCOL) as cable,
    ):
        names.records["ok.test"] = [DEAD, PUBLIC]
        gate = serve(allow(origin.port, limits={"connect_timeout": "10m"}))
        assert gate.client(timeout=5).get(origin.url("ok.test")).text == "ok"
        cable.settimeout(20)
        packets = iter(lambda: cable.recv(2048), None)
        first_tcp = next(
            packet for packet in packets if packet[0] == 0x45 and packet[9] == socket.IPPROTO_TCP
        )
        assert socket.inet_ntoa(first_tcp[16:20]) == DEAD
