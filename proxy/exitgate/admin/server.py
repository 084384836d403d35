"""The admin port's HTTP server: probes, metrics and the way in to the page."""

import contextlib
import logging
import selectors
import socket
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl

import h11

from exitgate.admin.access import Access
from exitgate.admin.reply import SECURITY_HEADERS, Reply, text
from exitgate.launch import metric_files

if TYPE_CHECKING:
    from prometheus_client.registry import Collector

    from exitgate.admin.ui import Ui

logger = logging.getLogger(__name__)

MAX_CONNECTIONS = 64
MAX_HEAD_BYTES = 32 << 10
CONNECTION_SECONDS = 15.0


class AdminServer:
    """Serves one request per connection on a listening socket, which it owns from `start`."""

    def __init__(
        self,
        sock: socket.socket,
        *,
        ready: Callable[[], bool],
        metrics_dir: Path | None,
        ui: "Ui | None",
        token: str | None,
        healthy: Callable[[], bool] = lambda: True,
        collectors: Sequence["Collector"] = (),
    ) -> None:
        self._collectors = collectors
        self._sock = sock
        self._ready, self._healthy = ready, healthy
        self._metrics_dir = metrics_dir
        self._ui = ui
        self.access = Access(sock.getsockname()[0], token)
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._accept, name="admin", daemon=True)
        self._lock = threading.Lock()
        self._deadlines: dict[socket.socket, float] = {}  # oldest first
        self._threads = threading.BoundedSemaphore(2 * MAX_CONNECTIONS)

    def start(self) -> None:
        self._sock.listen()
        self._sock.setblocking(False)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        if self._thread.is_alive():
            self._thread.join()
        self._sock.close()
        self._hang_up(keep=0)

    def _accept(self) -> None:
        with selectors.DefaultSelector() as selector:
            selector.register(self._sock, selectors.EVENT_READ)
            while not self._closing.is_set():
                if selector.select(0.1):
                    try:
                        self._admit(self._sock.accept()[0])
                    except OSError:
                        self._closing.wait(0.01)  # the client left, or descriptors ran out
                self._hang_up(keep=MAX_CONNECTIONS)

    def _admit(self, connection: socket.socket) -> None:
        if not self._threads.acquire(timeout=1):
            connection.close()
            return
        connection.settimeout(CONNECTION_SECONDS)
        with self._lock:
            self._deadlines[connection] = time.monotonic() + CONNECTION_SECONDS
        threading.Thread(target=self._serve, args=(connection,), daemon=True).start()

    def _hang_up(self, keep: int) -> None:
        """End overdue connections, and the oldest beyond `keep`: idle clients cannot lock a probe out."""
        with self._lock:
            for connection, deadline in list(self._deadlines.items()):
                if len(self._deadlines) > keep or deadline < time.monotonic():
                    del self._deadlines[connection]
                    with contextlib.suppress(OSError):
                        connection.shutdown(socket.SHUT_RDWR)

    def _serve(self, connection: socket.socket) -> None:
        try:
            with contextlib.suppress(OSError):
                _exchange(connection, partial(self._answer, connection.getpeername()[0]))
        finally:
            with self._lock:
                self._deadlines.pop(connection, None)
            connection.close()
            self._threads.release()

    def _answer(self, peer: str, method: str, target: str, headers: dict[str, str]) -> Reply:
        path, _, query = target.partition("?")
        if self._ui and (method, path) == ("POST", "/ui/answer"):
            refusal = self.access.refusal_to_answer(headers)
            return refusal or self._ui.give_answer(dict(parse_qsl(query)), f"admin token from {peer}")
        if method not in ("GET", "HEAD"):
            return text(HTTPStatus.METHOD_NOT_ALLOWED, "This is read-only.", Allow="GET, HEAD")
        match path:
            case "/healthz" if self._healthy():
                return text(HTTPStatus.OK, "ok")
            case "/healthz":
                return text(HTTPStatus.SERVICE_UNAVAILABLE, "not healthy")
            case "/readyz" if self._ready():
                return text(HTTPStatus.OK, "ready")
            case "/readyz":
                return text(HTTPStatus.SERVICE_UNAVAILABLE, "not ready")
            case "/metrics":
                return self._metrics()
            case "/" if self._ui:
                return text(HTTPStatus.FOUND, "See /ui", Location="/ui")
        if self._ui and (path == "/ui" or path.startswith("/ui/")):
            parameters = dict(parse_qsl(query))
            refusal = self.access.refusal(headers, needs_token=not self._ui.is_asset(path))
            return refusal or self._ui.answer(path, parameters)
        return text(HTTPStatus.NOT_FOUND, "Not found.")

    def _metrics(self) -> Reply:
        from prometheus_client import REGISTRY, CollectorRegistry, generate_latest
        from prometheus_client.multiprocess import MultiProcessCollector

        registry = REGISTRY
        if self._metrics_dir:
            registry = CollectorRegistry()
            MultiProcessCollector(registry, str(self._metrics_dir))  # type: ignore[no-untyped-call]
            for collector in self._collectors:
                registry.register(collector)
        with metric_files.lock:
            return Reply(HTTPStatus.OK, generate_latest(registry), "text/plain; version=0.0.4; charset=utf-8")


def _exchange(connection: socket.socket, answer: Callable[[str, str, dict[str, str]], Reply]) -> None:
    protocol = h11.Connection(h11.SERVER, max_incomplete_event_size=MAX_HEAD_BYTES)
    try:
        while (request := protocol.next_event()) is h11.NEED_DATA:
            protocol.receive_data(connection.recv(8192))
    except h11.RemoteProtocolError as error:
        request, reply = None, text(HTTPStatus(error.error_status_hint), "The request is malformed.")
    else:
        if not isinstance(request, h11.Request):
            return
        headers = {name.decode(): value.decode("latin-1") for name, value in request.headers}
        try:
            reply = answer(request.method.decode(), request.target.decode(), headers)
        except Exception:
            logger.exception("The admin port could not answer a request.")
            reply = text(HTTPStatus.INTERNAL_SERVER_ERROR, "Internal error. The gate's own output has more.")
    fields = {
        "Content-Type": reply.content_type,
        "Content-Length": str(len(reply.body)),
        "Connection": "close",
        **SECURITY_HEADERS,
        **reply.headers,
    }
    head = h11.Response(status_code=reply.status, reason=reply.status.phrase, headers=list(fields.items()))
    body = b"" if request and request.method == b"HEAD" else reply.body
    connection.sendall(protocol.send(head) + body)
