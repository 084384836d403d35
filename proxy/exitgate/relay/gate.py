"""What the relay says to the gate."""

import asyncio
import re
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress

from exitgate.relay.streams import Stream, join

MAX_HEAD_BYTES = 128 << 10
"""Above the gate's own limit, so that it is the gate that refuses a head, and logs it."""
HEAD_SECONDS = 30
FIRST_WORDS_SECONDS = 1
"""A refused client that is silent for this long is waiting for the server to speak."""

_END_OF_HEAD = re.compile(rb"\n\r?\n")
_REQUEST_LINE = re.compile(rb"[A-Z][A-Z-]* [!-~\x80-\xff]+ HTTP/1\.[01]\r?\n(?![ \t])")
_OWN_CREDENTIAL = re.compile(rb"^proxy-authorization:.*\n", re.IGNORECASE | re.MULTILINE)
_CONTENT_LENGTH = re.compile(rb"^content-length: *([0-9]{1,9})\r?$", re.IGNORECASE | re.MULTILINE)
_TLS_HANDSHAKE = b"\x16"
_ACCESS_DENIED_ALERT = bytes.fromhex("15 0303 0002 02 31")  # RFC 8446, section 6


class Gate:
    """`dial` opens a connection to it. `credential` gives the Proxy-Authorization line of the moment."""

    def __init__(
        self, dial: Callable[[], AbstractAsyncContextManager[Stream]], credential: Callable[[], bytes] = bytes
    ) -> None:
        self._dial, self._credential = dial, credential

    async def carry(self, host: str, port: int, client: Stream) -> None:
        """Serve a client that believes itself connected to `host`."""
        async with self._dial() as gate:
            await gate.send(self._head("CONNECT", f"{host}:{port}", f"{host}:{port}"))
            head, rest = await _read_head(gate)
            if head.startswith(b"HTTP/1.1 200 "):
                await client.send(rest)
                await join(client, gate)
                return
            refusal = head + await _read_body(gate, head, rest)
        await _pass_on_refusal(client, refusal)

    async def forward(self, client: Stream) -> None:
        """Serve a client that speaks to a proxy, and add the credential to its request."""
        async with asyncio.timeout(HEAD_SECONDS):
            head, rest = await _read_head(client)
        # Anywhere but on a header line of its own, the credential might be quoted in the gate's answer.
        if not (line := _REQUEST_LINE.match(head)):
            raise ConnectionError("not an HTTP/1 request")
        # So the next request comes here too, and gets the credential: also after a refused tunnel or upgrade.
        added = self._credential() + b"Connection: close\r\n"
        headers = head[line.end() :]
        async with self._dial() as gate:
            await gate.send(line[0] + added + _OWN_CREDENTIAL.sub(b"", headers) + rest)
            await join(client, gate)

    async def get(self, host: str, path: str) -> bytes:
        """Return the body of one of the gate's own pages. Raises OSError if it is refused."""
        async with self._dial() as gate:
            await gate.send(self._head("GET", f"http://{host}{path}", host))
            head, rest = await _read_head(gate)
            body = await _read_body(gate, head, rest)
        if not head.startswith(b"HTTP/1.1 200 "):
            raise ConnectionError(f"the gate answers {body[:300].decode(errors='replace').strip()}")
        return body

    def _head(self, method: str, target: str, host: str) -> bytes:
        return f"{method} {target} HTTP/1.1\r\nHost: {host}\r\n".encode() + self._credential() + b"\r\n"


async def _read_head(stream: Stream) -> tuple[bytes, bytes]:
    """Return the head, and what came after it."""
    received, searched = bytearray(), 0
    while not (end := _END_OF_HEAD.search(received, searched)):
        searched = max(len(received) - 2, 0)
        if len(received) > MAX_HEAD_BYTES or not (data := await stream.receive()):
            raise ConnectionError("no HTTP head came")
        received += data
    return bytes(received[: end.end()]), bytes(received[end.end() :])


async def _read_body(stream: Stream, head: bytes, start: bytes) -> bytes:
    """The gate declares the length of all that it writes itself."""
    declared, body = _CONTENT_LENGTH.search(head), bytearray(start)
    while declared and len(body) < int(declared[1]):
        if not (data := await stream.receive()):
            raise ConnectionError("the gate's answer was cut short")
        body += data
    return bytes(body)


async def _pass_on_refusal(client: Stream, refusal: bytes) -> None:
    """Tell the client in its own protocol, or else by a reset."""
    async with asyncio.timeout(FIRST_WORDS_SECONDS):
        first = await client.receive()
    if first.startswith(_TLS_HANDSHAKE):
        await client.send(_ACCESS_DENIED_ALERT)
    elif _REQUEST_LINE.match(first):
        await client.send(refusal.replace(b"\r\n", b"\r\nConnection: close\r\n", 1))
    else:
        raise ConnectionRefusedError
    await client.finish()
    with suppress(TimeoutError):  # Closing with an upload unread would reset the answer away.
        async with asyncio.timeout(FIRST_WORDS_SECONDS):
            while await client.receive():
                pass
