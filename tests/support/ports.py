"""Ports for programs that cannot be told to choose their own."""

import socket


def reserved_port(owner):
    """A loopback port that the kernel gives to nobody else until `owner`, an ExitStack, closes.

    The socket is bound and never listens, so a server that sets SO_REUSEADDR can take the port, again after
    a restart, and connections are refused in between.
    """
    sock = owner.enter_context(socket.socket())
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    sock.bind(("127.0.0.1", 0))
    return sock.getsockname()[1]
