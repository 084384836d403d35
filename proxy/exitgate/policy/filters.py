"""Filters for bodies that stream: one scrubs secrets, and one stops at a private term."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol

from exitgate.policy.codes import Code, Refusal
from exitgate.policy.credentials import inside_basic
from exitgate.policy.decide import private_term_refusal
from exitgate.policy.scrub import Scrubber
from exitgate.policy.terms import TermFound, Terms
from exitgate.policy.units import format_size
from exitgate.text.codings import CorruptBody, Decoder, UnknownCoding

MAX_UNDECODED_BYTES = 4 << 20
"""Compressed input that may wait because nothing has come of it yet."""

MAX_INFLATION = 2000
"""How many times its size an upload may expand to, past `FREE_INFLATION_BYTES`. gzip stops at 1,032."""
FREE_INFLATION_BYTES = 4 << 20

_STEP_BYTES = 8 * 1024
_GZIP_START = b"\x1f"
# NUL is not among these, as UTF-16 text is full of it.
_CONTROLS = bytes([*range(0x01, 0x09), *range(0x0E, 0x1B), *range(0x1C, 0x20), 0x7F])
_BINARY = re.compile(rb"[%b](?:[^%b]{0,63}+[%b]){3,}+" % (_CONTROLS, _CONTROLS, _CONTROLS))
_AS_UNDECODABLE = bytes.maketrans(_CONTROLS, b"\xff" * len(_CONTROLS))
# These say nothing about the sender. Without this, "Post AG" on the list would refuse every POST.
_PROTOCOL_WORDS = frozenset(
    b"get head post put patch delete options accept accept-encoding accept-language authorization"
    b" cache-control close connection content-encoding content-length content-type cookie expect host"
    b" keep-alive origin range referer te trailers transfer-encoding upgrade user-agent".split()
)


class Filter(Protocol):
    def feed(self, chunk: bytes) -> Iterator[bytes]:
        """Yield what can go on. Each step is a bounded piece of work, and may yield nothing but b""."""

    def close(self) -> bytes:
        """Return what was held back, at the true end of the body."""


class ScrubFilter:
    """Gives the body without its content coding, and with each secret masked.

    `scrubber` may be a function, which is asked at each chunk, since secrets change under an open stream.
    """

    def __init__(
        self, scrubber: Scrubber | Callable[[], Scrubber], coding: str = "", cap: float = float("inf")
    ) -> None:
        try:
            self._decoder = Decoder(coding, stepwise=True)
        except UnknownCoding:
            raise unscrubbable("has an unknown content coding") from None
        self._current = scrubber if callable(scrubber) else lambda: scrubber
        self._stream = self._current().stream()
        self._cap, self._size = cap, 0

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        self._stream.switch(self._current())
        try:
            for piece in self._decoder.feed(chunk):
                self._size += len(piece)
                if self._size > self._cap:
                    message = f"The response expands to over the limit of {format_size(self._cap)}."
                    raise Refusal(Code.RESPONSE_TOO_LARGE, message)
                yield self._stream.feed(piece)
        except CorruptBody:
            raise unscrubbable("does not match its content coding") from None

    def close(self) -> bytes:
        try:
            self._decoder.close()
        except CorruptBody:
            raise unscrubbable("ends in the middle of its content coding") from None
        return self._stream.close()


def unscrubbable(why: str) -> Refusal:
    return Refusal(Code.UPSTREAM_FAILED, f"The response {why}, so it cannot be checked for secrets.")


def head_text(method: bytes, fields: Iterable[tuple[bytes, bytes]]) -> bytes:
    """What of a request's method and headers is searched for private terms."""
    lines = [method]
    for name, value in dict.fromkeys(fields):  # HTTP/2 repeats a field for one byte.
        lines += [name, value, inside_basic(value) or b""]
    return b"\n".join(line for line in lines if line.lower() not in _PROTOCOL_WORDS)


class _Text:
    """Runs several lists of terms over one stream, and counts the bytes that all of them have cleared."""

    def __init__(self, lists: Sequence[Terms]) -> None:
        self._scanners = [terms.scanner() for terms in lists]
        self.size = 0

    @property
    def cleared(self) -> int:
        return self.size - max(scanner.held for scanner in self._scanners)

    def feed(self, data: bytes, *, ends_word: bool = False) -> None:
        self.size += len(data)
        # Where control bytes are dense they are data, and must not pass for the gaps between words.
        data = _BINARY.sub(lambda run: run[0].translate(_AS_UNDECODABLE), data)
        try:
            for scanner in self._scanners:
                scanner.feed(data)
                if ends_word:
                    scanner.flush()
        except TermFound as found:
            raise private_term_refusal(found.line) from None

    def close(self) -> None:
        try:
            for scanner in self._scanners:
                scanner.close()
        except TermFound as found:
            raise private_term_refusal(found.line) from None


class TermFilter:
    """Gives the body unchanged, and raises a Refusal before the whole of any term has gone.

    No label is believed: every body is searched as it is, and again decoded if it is declared to be
    compressed or starts as gzip does. With `eager`, the end of a chunk is not held back for the next.
    """

    def __init__(
        self, lists: Sequence[Terms], coding: str = "", cap: float = float("inf"), *, eager: bool = False
    ) -> None:
        self._lists, self._cap, self._eager = lists, cap, eager
        self._sent = _Text(lists)
        self._held = bytearray()
        self._inflated: _Inflated | None = None
        # aws-chunked only frames the bytes, which stay readable.
        coding = re.sub(r"(?i)\b(?:aws-chunked|identity)\b", "", coding).strip(", ")
        self._declared = bool(coding)
        if coding:
            try:
                self._inflated = _Inflated(lists, Decoder(coding, stepwise=True), cap)
            except UnknownCoding:
                raise _unsearchable("has an unknown content coding") from None

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        if not (self._sent.size or self._declared) and chunk.startswith(_GZIP_START):
            self._inflated = _Inflated(self._lists, Decoder("gzip"), self._cap)
        self._held += chunk
        self._sent.feed(chunk, ends_word=self._eager)
        if self._inflated:
            try:
                for _ in self._inflated.feed(chunk, self._sent.size):
                    yield b""
            except CorruptBody:
                if self._declared:
                    raise _unsearchable("does not match its content coding") from None
                self._inflated.text.close()
                self._inflated = None
        cleared = min(self._sent.cleared, self._inflated.cleared if self._inflated else self._sent.size)
        size = max(0, len(self._held) - (self._sent.size - cleared))
        released = bytes(self._held[:size])
        del self._held[:size]
        if len(self._held) > MAX_UNDECODED_BYTES:
            raise _unsearchable("holds too much that decodes to nothing")
        yield released

    def close(self) -> bytes:
        self._sent.close()
        if self._inflated:
            self._inflated.text.close()
            try:
                self._inflated.decoder.close()
            except CorruptBody:
                if self._declared:  # Otherwise it may be the first part of a file that is sent in parts.
                    raise _unsearchable("ends in the middle of its content coding") from None
        return bytes(self._held)


class _Inflated:
    """The decoded side of a compressed body. `cleared` counts compressed bytes."""

    def __init__(self, lists: Sequence[Terms], decoder: Decoder, cap: float) -> None:
        self.text, self.decoder, self._cap = _Text(lists), decoder, cap
        self.cleared = 0
        self._marks: deque[tuple[int, int]] = deque()  # the decoded and the compressed size after a chunk

    def feed(self, chunk: bytes, compressed_size: int) -> Iterator[None]:
        for piece in self.decoder.feed(chunk):
            if self.text.size + len(piece) > self._cap:
                message = f"The upload expands to over the limit of {format_size(self._cap)}."
                raise Refusal(Code.REQUEST_TOO_LARGE, message)
            if self.text.size > FREE_INFLATION_BYTES + MAX_INFLATION * compressed_size:
                message = f"The upload expands to over {MAX_INFLATION} times its size: compress it less."
                raise Refusal(Code.REQUEST_TOO_LARGE, message)
            for start in range(0, len(piece) or 1, _STEP_BYTES):
                self.text.feed(piece[start : start + _STEP_BYTES])
                yield
        if self._marks and self._marks[-1][0] == self.text.size:
            self._marks.pop()
        self._marks.append((self.text.size, compressed_size))
        # A decoder may sit on a chunk's end, so the chunk is cleared only when later output is.
        while self._marks[0][0] < self.text.cleared:
            self.cleared = self._marks.popleft()[1]


def _unsearchable(why: str) -> Refusal:
    return Refusal(Code.MALFORMED_REQUEST, f"The body {why}, so it cannot be checked for private terms.")
