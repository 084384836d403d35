"""The soak's mix: each kind of exchange that the gate carries, and each common way in which one ends."""

import base64
import contextlib
import socket
import ssl
from collections import Counter

from websockets.sync.client import connect as websocket

from tests.endurance.origins import pieces
from tests.endurance.rig import PATIENCE, policy_for
from tests.support import raw
from tests.support.gate import code, local

CAP = 100_000
ENVIRONMENT = {"SOAK_TOKEN": "tok_4fQz9Lm2Xw7Rb1Nc"}


def policy(origins):
    return policy_for(
        origins,
        local("capped.ok.test", origins.secure, limits={"response_bytes": CAP}),
        local("impatient.ok.test", origins.plain, limits={"idle_timeout": "200ms"}),
        local("pages.ok.test", origins.secure, deliver="text"),
        budget={"requests": 100_000_000, "download_bytes": "100TB"},
        secrets=[
            {
                "name": "soak",
                "from_env": "SOAK_TOKEN",
                "hosts": [{"host": "api.ok.test", "ports": [origins.secure.port]}],
                "header": "Authorization",
            }
        ],
    )


class Agent:
    """One client. Its HTTP/1.1 and HTTP/2 connections last for the whole soak, so what they keep shows."""

    def __init__(self, rig, rng, grant):
        self._rig, self._origins, self._rng = rig, rig.origins, rng
        self._h1, self._h2 = rig.lasting_client(), rig.lasting_client(http2=True)
        self._granted = {"Proxy-Authorization": "Basic " + base64.b64encode(f"a:{grant}".encode()).decode()}
        self.refusals = Counter()

    def close(self):
        self._h1.close()
        self._h2.close()

    def play(self):
        """Every kind once, in a random order."""
        kinds = [getattr(self, name) for name in dir(self) if name.startswith("do_")]
        for kind in self._rng.sample(kinds, len(kinds)):
            kind()

    def _size(self):
        return int(2 ** self._rng.uniform(0, 19))

    def _exchange(self, client, origin, action="sized", method="GET", **options):
        size = self._size()
        url = origin.url("ok.test", self._origins.path(action, size))
        assert len(client.request(method, url, **options).raise_for_status().content) == size

    def _refused(self, outcome, expected):
        assert outcome == expected
        self.refusals[outcome] += 1

    def do_plain(self):
        self._exchange(self._h1, self._origins.plain)

    def do_inspected(self):
        self._exchange(self._h1, self._origins.secure)

    def do_http2(self):
        self._exchange(self._h2, self._origins.h2)

    def do_http2_to_http1(self):
        self._exchange(self._h2, self._origins.secure, "streamed")

    def do_sized_upload(self):
        self._exchange(self._h2, self._origins.h2, method="POST", content=bytes(self._size()))

    def do_chunked_upload(self):
        self._exchange(self._h1, self._origins.secure, method="PUT", content=pieces(self._size()))

    def do_redirect(self):
        url = self._origins.secure.url("ok.test", self._origins.path("moved"))
        assert self._h1.get(url, headers={"Cookie": "a=b"}, follow_redirects=True).text == ".."

    def do_new_connection(self):
        assert self._rig.ask(f"n{self._rng.randrange(4)}.ok.test") == "served"

    def do_grant(self):
        assert self._rig.ask(origin=self._origins.plain, headers=self._granted) == "served"

    def do_secret(self):
        assert self._rig.ask("api.ok.test") == "served"

    def do_page(self):
        assert self._rig.ask("pages.ok.test", path=self._origins.path("page")) == "served"

    def do_websocket(self):
        port = self._origins.websocket.port
        url = f"ws://ok.test:{port}{self._origins.path('websocket')}"
        with websocket(url, proxy=self._rig.gate.url, open_timeout=PATIENCE) as echo:
            for _ in range(3):
                echo.send(message := self._rng.randbytes(self._size()))
                assert echo.recv(PATIENCE) == message

    def do_tunnel(self):
        hello = ssl.MemoryBIO()
        with contextlib.suppress(ssl.SSLWantReadError):
            self._rig.trust.wrap_bio(ssl.MemoryBIO(), hello, server_hostname="tunnel.ok.test").do_handshake()
        data = hello.read() + bytes(self._size() % 50_000)
        with self._rig.connect() as sock, sock.makefile("rb") as reader:
            sock.sendall(b"CONNECT tunnel.ok.test:%d HTTP/1.1\r\n\r\n" % self._origins.echo.port)
            raw.read_until(sock, b"\r\n\r\n")
            sock.sendall(data)
            sock.shutdown(socket.SHUT_WR)
            assert reader.read() == data

    def do_abandoned_download(self):
        url = self._origins.secure.url("ok.test", self._origins.path("abandoned", 1 << 30))
        with self._h1.stream("GET", url) as response:
            assert next(response.iter_raw())

    def do_refused_host(self):
        self._refused(code(self._h1.get(self._origins.decoy.url("bad.test"))), "HOST_NOT_ALLOWED")

    def do_refused_connect(self):
        self._refused(self._rig.ask(f"n{self._rng.randrange(4)}.bad.test"), "HOST_NOT_ALLOWED")

    def do_refused_port(self):
        self._refused(code(self._h1.get(self._origins.decoy.url("ok.test"))), "PORT_NOT_ALLOWED")

    def do_malformed(self):
        with self._rig.connect() as sock:
            self._refused(raw.send(sock, "GET\n\n").refusal, "MALFORMED_REQUEST")

    def do_over_the_cap(self):
        assert self._rig.ask("capped.ok.test", path=self._origins.path("abandoned", 2 * CAP)) == "dropped"
        self.refusals["RESPONSE_TOO_LARGE"] += 1

    def do_silent_origin(self):
        if self._rng.random() < 0.2:
            path = self._origins.path("silent")
            self._refused(
                self._rig.ask("impatient.ok.test", origin=self._origins.plain, path=path), "TIMEOUT"
            )
