"""What the log says of a request's body: its hash, and under `record: true` a masked copy."""

import asyncio
from collections.abc import AsyncIterable
from contextlib import suppress
from hashlib import sha256
from typing import Self

from exitgate.audit.bodies import MAX_BYTES
from exitgate.policy.leaks.encoded import SPAN_BYTES
from exitgate.policy.leaks.masking import masked
from exitgate.policy.model import Policy
from exitgate.policy.scrub import Scrubber
from exitgate.text.codings import PIECE_BYTES, CorruptBody, Decoder, UnknownCoding
from exitgate_addons.content import Content
from exitgate_addons.exchange import Exchange, Metered
from exitgate_addons.message import as_text
from exitgate_addons.plan import Decision


class Hashed:
    """The client's body. Once all of it has come, its hash is in the log's entry."""

    __slots__ = ("_body", "_entry", "_hash")

    def __init__(self, exchange: Exchange) -> None:
        self._body = Metered(exchange, exchange.stream, exchange.up)
        self._entry, self._hash = exchange.entry, sha256()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        try:
            data = await anext(self._body)
        except StopAsyncIteration:
            self._entry.body_sha256 = self._hash.hexdigest()
            raise
        self._hash.update(data)
        return data


async def copy_of(decision: Decision, body: AsyncIterable[bytes]) -> bytes:
    """The start of the body, without its content coding, and with all that the log must not hold masked."""
    assert isinstance(body, Content)
    try:
        decoder = Decoder(decision.head.headers.text(b"content-encoding"))
    except UnknownCoding:
        decoder = Decoder("")
    return await asyncio.to_thread(lambda: _masked(_start_of(body, decoder), decision.policy)[:MAX_BYTES])


def _start_of(body: Content, decoder: Decoder) -> bytes:
    """A little more than is kept, so that a credential across the cut is still recognised."""
    start = bytearray()
    body.file.seek(0)
    with suppress(CorruptBody):
        while chunk := body.file.read(PIECE_BYTES):
            for piece in decoder.feed(chunk):
                start += piece
                if len(start) >= MAX_BYTES + SPAN_BYTES:
                    return bytes(start)
    return bytes(start)


def _masked(data: bytes, policy: Policy) -> bytes:
    if values := {value for secret in policy.secrets for value in secret.known_values}:
        data = Scrubber(values).scrub(data)
    data = masked(data)
    for terms in policy.all_terms:
        # Masking takes far more memory than its text, so the pieces go first, and then the seams.
        pieces = (as_text(data[start : start + PIECE_BYTES]) for start in range(0, len(data), PIECE_BYTES))
        data = terms.mask("".join(map(terms.mask, pieces))).encode(errors="surrogateescape")
    return data
