"""Listening sockets."""

import contextlib
import errno
import json
import socket

from exitgate.config.settings import Endpoint
from exitgate.errors import ExitgateError
from exitgate.policy.codes import Code

BACKLOG = 4096


def listen(endpoint: Endpoint, option: str) -> socket.socket:
    """Bind without SO_REUSEPORT, under which a second gate could share the port unnoticed."""
    try:
        family = socket.AF_INET6 if ":" in endpoint.host else socket.AF_INET
        both = endpoint.host == "::" and socket.has_dualstack_ipv6()
        return socket.create_server(tuple(endpoint), family=family, backlog=BACKLOG, dualstack_ipv6=both)
    except OSError as error:
        reason = "the port is in use" if error.errno == errno.EADDRINUSE else error.strerror
        raise ExitgateError(f"cannot listen on {endpoint}: {reason}; choose another with {option}") from None


def endpoint_of(listener: socket.socket) -> Endpoint:
    return Endpoint(*listener.getsockname()[:2])


def refuse_waiting(listener: socket.socket) -> None:
    """Answer the clients in the backlog, for whom no gate process will come."""
    body = json.dumps({"code": Code.OVERLOADED, "message": "No gate process can start.", "id": None}) + "\n"
    head = (
        f"HTTP/1.1 503 Service Unavailable\r\nX-Exitgate-Code: {Code.OVERLOADED}\r\nConnection: close\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    listener.setblocking(False)
    for _ in range(BACKLOG):
        try:
            client, _ = listener.accept()
        except OSError:
            return
        with client, contextlib.suppress(OSError):
            client.send((head + body).encode(), socket.MSG_DONTWAIT)
            client.recv(1 << 16, socket.MSG_DONTWAIT)  # Closing on an unread request would send a reset.
