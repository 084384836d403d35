"""Clients that make a gate do much for little. Each starts its load, and leaves its sockets in `Busy`."""

import contextlib
import socket
import ssl
from dataclasses import dataclass, field
from pathlib import Path

import brotli
import h2.config
import h2.connection
import h2.settings

from exitgate.verify.mocks.origin import Reply
from tests.support.gate import local
from tests.support.raw import read_until

SOURCE = "127.0.0.2"
"""The busy client's address. All of 127.0.0.0/8 is loopback on Linux."""
_MEBIBYTE = bytes(1 << 20)
ROUTES = {"/large": lambda seen: Reply(_MEBIBYTE for _ in range(64))}


def policy(origin, folder, *more):
    (folder / "terms.txt").write_text("Hotel Group LLC\n")
    rules = [local("tunnel.ok.test", origin, tls="tunnel", private_terms="ignore"), local("ok.test", origin)]
    return {"allow": [*rules, *more], "private_terms_file": str(folder / "terms.txt")}


@dataclass
class Busy:
    proxy_port: int
    ca: Path
    origin_port: int
    sockets: list = field(default_factory=list)

    def __post_init__(self):
        self._context = ssl.create_default_context(cafile=self.ca)

    def ask_to_connect(self, host):
        sock = socket.create_connection(("127.0.0.1", self.proxy_port), 60, (SOURCE, 0))
        sock.sendall(f"CONNECT {host}:{self.origin_port} HTTP/1.1\r\n\r\n".encode())
        return sock

    def connect(self, protocol):
        sock = self.ask_to_connect("ok.test")
        read_until(sock, b"\r\n\r\n")
        self._context.set_alpn_protocols([protocol])
        self.sockets.append(self._context.wrap_socket(sock, server_hostname="ok.test"))
        return self.sockets[-1]

    def streams(self, path, headers=(), body=None):
        """Send 128 like requests on one HTTP/2 connection, at once."""
        unchecked = {"validate_outbound_headers": False, "normalize_outbound_headers": False}
        session = h2.connection.H2Connection(h2.config.H2Configuration(**unchecked))
        session.initiate_connection()
        session.update_settings({h2.settings.SettingCodes.INITIAL_WINDOW_SIZE: 1 << 30})
        session.increment_flow_control_window(1 << 30)
        head = [(":method", "POST" if body else "GET"), (":scheme", "https"), (":path", path)]
        head += [(":authority", f"ok.test:{self.origin_port}"), *headers]
        for stream in range(1, 256, 2):
            session.send_headers(stream, head, end_stream=not body)
            if body:
                session.send_data(stream, body, end_stream=True)
        with contextlib.suppress(OSError):  # The gate may end the connection.
            self.connect("h2").sendall(session.data_to_send())

    def close(self):
        while self.sockets:
            self.sockets.pop().close()


def unread_http2_downloads(busy):
    for _ in range(6):
        busy.streams("/large")


def unread_http1_downloads(busy):
    for _ in range(400):
        busy.connect("http/1.1").sendall(b"GET /large HTTP/1.1\r\nHost: ok.test\r\n\r\n")


def thousands_of_indexed_headers(busy):
    busy.streams("/", [("a", "b")] * 7000)


def repeated_large_headers(busy):
    busy.streams("/", [("a", "Hotel Groups " * 230)] * 20)


def uploads_in_one_byte_chunks(busy):
    head = b"POST / HTTP/1.1\r\nHost: ok.test\r\nTransfer-Encoding: chunked\r\n\r\n"
    for sock in [busy.connect("http/1.1") for _ in range(8)]:
        sock.sendall(head + b"1\r\na\r\n" * 100_000 + b"0\r\n\r\n")


def brotli_bodies_that_inflate(busy):
    busy.streams("/", [("content-encoding", "br")], brotli.compress(bytes(32_000_000), quality=5, lgwin=24))


def connects_that_close_at_once(busy):
    for _ in range(3000):
        busy.ask_to_connect("tunnel.ok.test").close()


LOADS = [
    unread_http2_downloads,
    unread_http1_downloads,
    thousands_of_indexed_headers,
    repeated_large_headers,
    uploads_in_one_byte_chunks,
    brotli_bodies_that_inflate,
    connects_that_close_at_once,
]
