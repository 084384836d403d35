"""The one place where the gate opens a connection for a client. It takes addresses, and never a name."""

import asyncio
import base64
import errno
import os
import re
import socket
from collections.abc import Sequence
from itertools import zip_longest

from exitgate.config.settings import Endpoint, ParentProxy
from exitgate.policy.addresses import Address

MAX_ATTEMPTS = 16
ATTEMPT_DELAY = 0.25
"""Seconds before the next address is tried beside one that has not answered (RFC 8305, section 5)."""
MAX_PARENT_HEAD = 16 * 1024


async def dial(
    addresses: Sequence[Address], port: int, parent: ParentProxy | None
) -> tuple[socket.socket, Address]:
    """Connect to whichever address answers first. Raises OSError; the caller sets the time limit."""
    if len(addresses) == 1:
        return await _attempt(addresses[0], port, parent)
    waiting = _alternate_families(addresses)[:MAX_ATTEMPTS]
    attempts: set[asyncio.Task[tuple[socket.socket, Address]]] = set()
    try:
        while True:
            if waiting:
                attempts.add(asyncio.create_task(_attempt(waiting.pop(0), port, parent)))
            delay = ATTEMPT_DELAY if waiting else None
            done, _ = await asyncio.wait(attempts, timeout=delay, return_when=asyncio.FIRST_COMPLETED)
            for attempt in done:
                attempts.remove(attempt)
                if attempt.exception() is None or not (attempts or waiting):
                    return attempt.result()
    finally:
        for attempt in attempts:
            if not attempt.cancel() and attempt.exception() is None:
                attempt.result()[0].close()


def _alternate_families(addresses: Sequence[Address]) -> list[Address]:
    families = ([address for address in addresses if address.version == version] for version in (4, 6))
    return [address for pair in zip_longest(*families) for address in pair if address is not None]


async def _attempt(address: Address, port: int, parent: ParentProxy | None) -> tuple[socket.socket, Address]:
    destination = Endpoint(str(address), port)
    if parent is None:
        return await _connect(destination), address
    sock = await _connect_to_parent(parent.endpoint)
    try:
        await _ask_parent(sock, destination, parent.credentials)
    except BaseException:
        sock.close()
        raise
    return sock, address


async def _connect(endpoint: Endpoint) -> socket.socket:
    """uvloop's own `sock_connect` would hand the address to the system's resolver, in a thread."""
    sock = socket.socket(socket.AF_INET6 if ":" in endpoint.host else socket.AF_INET)
    try:
        sock.setblocking(False)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        if (error := sock.connect_ex(endpoint)) == errno.EINPROGRESS:
            await _writable(sock)
            error = sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        if error:
            raise OSError(error, os.strerror(error))
    except BaseException:
        sock.close()
        raise
    return sock


async def _writable(sock: socket.socket) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_writer(sock.fileno(), ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_writer(sock.fileno())


async def _connect_to_parent(parent: Endpoint) -> socket.socket:
    # The operator chose this name, so the system resolves it and it may well be private.
    *others, last = await asyncio.get_running_loop().getaddrinfo(*parent, type=socket.SOCK_STREAM)
    for found in others:
        try:
            return await _connect(parent._replace(host=str(found[4][0])))
        except OSError:
            continue
    return await _connect(parent._replace(host=str(last[4][0])))


async def _ask_parent(sock: socket.socket, destination: Endpoint, credentials: str | None) -> None:
    """CONNECT by address, also for plain HTTP: given a name, the parent would look it up again."""
    loop = asyncio.get_running_loop()
    head = f"CONNECT {destination} HTTP/1.1\r\nHost: {destination}\r\n"
    if credentials:
        head += f"Proxy-Authorization: Basic {base64.b64encode(credentials.encode()).decode()}\r\n"
    await loop.sock_sendall(sock, f"{head}\r\n".encode())
    reply = b""
    while b"\r\n\r\n" not in reply:
        data = await loop.sock_recv(sock, MAX_PARENT_HEAD)
        if not data or len(reply := reply + data) > MAX_PARENT_HEAD:
            raise ConnectionError("the parent proxy gave no usable answer")
    if not re.match(rb"HTTP/1\.[01] 2\d\d", reply) or not reply.endswith(b"\r\n\r\n"):
        raise ConnectionError(f"the parent proxy answered {reply.splitlines()[0][:100].decode('latin-1')!r}")
