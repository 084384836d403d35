"""Listening sockets."""

import errno
import socket

from exitgate.config.settings import Endpoint
from exitgate.errors import ExitgateError


def listen(endpoint: Endpoint, option: str) -> socket.socket:
    """Bind without SO_REUSEPORT, under which a second gate could share the port unnoticed."""
    try:
        family = socket.AF_INET6 if ":" in endpoint.host else socket.AF_INET
        both = endpoint.host == "::" and socket.has_dualstack_ipv6()
        return socket.create_server(tuple(endpoint), family=family, backlog=4096, dualstack_ipv6=both)
    except OSError as error:
        reason = "the port is in use" if error.errno == errno.EADDRINUSE else error.strerror
        raise ExitgateError(f"cannot listen on {endpoint}: {reason}; choose another with {option}") from None


def endpoint_of(listener: socket.socket) -> Endpoint:
    return Endpoint(*listener.getsockname()[:2])
