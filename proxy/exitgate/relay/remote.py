"""The way to a gate on another machine: its address, its CA and the client's credential."""

import asyncio
import base64
import logging
import re
import socket
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

import aiohappyeyeballs

from exitgate.config.settings import Endpoint
from exitgate.config.textfile import read_text
from exitgate.errors import ExitgateError
from exitgate.relay.streams import Stream, TlsStream

CONNECT_SECONDS = 10

logger = logging.getLogger(__name__)


class Rotating[T]:
    """What `parse` makes of a file, at each call. While the file is faulty, the last value holds."""

    def __init__(self, path: Path, parse: Callable[[str], T]) -> None:
        self._path, self._parse = path, parse
        self._text = read_text(path)
        self._value = self._parsed()

    def __call__(self) -> T:
        before = self._text
        try:
            self._text = ""
            self._text = read_text(self._path)
            if self._text != before:
                self._value = self._parsed()
        except ExitgateError as error:
            if self._text != before:
                logger.warning("%s; keeping what it last held", error)
        return self._value

    def _parsed(self) -> T:
        try:
            return self._parse(self._text)
        except ValueError as error:
            raise ExitgateError(f"{self._path}: {error}") from None


def credential_line(token: str) -> bytes:
    if not re.fullmatch(r"[!-~]+", token := token.strip()):
        raise ValueError("this is not one grant or token")
    return b"Proxy-Authorization: Basic %b\r\n" % base64.b64encode(f"agent:{token}".encode())


def trusting(pem: str) -> ssl.SSLContext:
    """The gate's CA alone: no public CA can vouch for a gate."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    try:
        context.load_verify_locations(cadata=pem.encode("ascii", "ignore").decode())
    except (ssl.SSLError, ValueError):
        raise ValueError("this holds no PEM certificate") from None
    return context


class Remote:
    """With `tls`, the gate's certificate must be for `name`."""

    def __init__(self, endpoint: Endpoint, tls: Callable[[], ssl.SSLContext] | None, name: str) -> None:
        self._endpoint, self._tls, self._name = endpoint, tls, name
        self._fault: str | None = None

    @asynccontextmanager
    async def dial(self) -> AsyncIterator[Stream]:
        with ExitStack() as stack:
            try:
                async with asyncio.timeout(CONNECT_SECONDS):
                    stream = await self._connect(stack)
            except OSError as error:
                if self._fault != (fault := str(error) or "it does not answer"):
                    logger.warning("cannot reach the gate at %s: %s", self._endpoint, fault)
                self._fault = fault
                raise
            self._fault = None
            yield stream

    async def _connect(self, stack: ExitStack) -> Stream:
        found = await asyncio.get_running_loop().getaddrinfo(*self._endpoint, type=socket.SOCK_STREAM)
        sock = await aiohappyeyeballs.start_connection(found, happy_eyeballs_delay=0.25)
        if self._tls is None:
            return stack.enter_context(Stream(sock))
        stream = stack.enter_context(TlsStream(sock, self._tls(), self._name))
        await stream.shake_hands()
        return stream
