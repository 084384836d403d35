"""Searches a request for credentials: its head at once, and its body as a stream.

A stream's bytes are searched as text. Wherever a container begins among them, its contents become a
stream of their own, which is searched in the same way. Memory is a window for each level.
"""

import re
from collections.abc import Callable, Generator, Iterator

from exitgate.policy import credentials
from exitgate.policy.codes import Code, Refusal
from exitgate.policy.credentials import Fields
from exitgate.policy.leaks import containers, formats
from exitgate.policy.leaks.containers import Container
from exitgate.policy.leaks.encoded import SPAN_BYTES, kinds_in
from exitgate.text.codings import CorruptBody, Decoder, UnknownCoding

MAX_DEPTH = 8
"""Containers inside one another. Base64 counts as one."""
MAX_UNPACKED_BYTES = 32 << 20
MAX_RATIO = 100
"""A body may unpack to MAX_UNPACKED_BYTES, and beyond that to this many times its own size."""

_AT_ONCE_BYTES = 256 * 1024  # In its place, where the search does not pause for other work.
_WINDOW_BYTES = 64 * 1024
_SLICE_BYTES = 16 * 1024  # The end of a container copies the input that is left.
_OPENING_COST = 2048  # Opening a container takes as long as searching this many bytes.
_PARAMETER = re.compile(rb"(?<=[?&])[^&]+")


def in_head(method: bytes, url: bytes, fields: Fields) -> set[str]:
    """The kinds of credential in a request's head, apart from the tokens with which it logs in."""
    logins: list[bytes] = []

    def without_login(parameter: re.Match[bytes]) -> bytes:
        if not _logs_in(*credentials.read_parameter(parameter[0])):
            return parameter[0]
        logins.append(parameter[0])
        return b""

    others = [method, _PARAMETER.sub(without_login, url)]
    for name, value in fields:
        others.append(name)
        (logins if credentials.is_credential_header(name, value) else others).append(value)
    # No scheme of HTTP logs in by sending a private key.
    return in_bytes(b" ".join(others)) | in_bytes(b" ".join(logins)) & {formats.PRIVATE_KEY}


def _logs_in(name: bytes, value: bytes) -> bool:
    if name == b"key":
        return kinds_in(value) == {formats.GOOGLE_KEY}
    return credentials.is_credential_parameter(name, b"")


def in_bytes(data: bytes) -> set[str]:
    return searched(data).kinds


def searched(data: bytes) -> "Search":
    search = Search(allowance=_AT_ONCE_BYTES)
    for _ in search.feed(data):
        pass
    search.flush()
    return search


def refusal(kinds: set[str]) -> Refusal:
    message = f"The request holds a credential ({', '.join(sorted(kinds))})."
    return Refusal(Code.CREDENTIAL_LEAK, message, rule="credentials")


class Search:
    """Follows one body, and gathers `kinds`. Raises a Refusal if the body cannot be searched."""

    def __init__(self, coding: str = "", allowance: int = MAX_UNPACKED_BYTES) -> None:
        self.kinds: set[str] = set()
        self.packed = False
        """Whether any was inside a container."""
        self._allowance = allowance
        self._contents = _Stream(self, depth=0)
        self._decoder: Decoder | None = None
        # aws-chunked only frames the bytes, which stay readable.
        if coding := re.sub(r"(?i)\b(?:aws-chunked|identity)\b", "", coding).strip(", "):
            try:
                self._decoder = Decoder(coding, stepwise=True)
            except UnknownCoding:
                raise _unsearchable("has an unknown content coding") from None
        self._encoded = _Text(self, packed=False)

    def feed(self, chunk: bytes) -> Iterator[None]:
        """Each step is a bounded piece of work."""
        self._allowance += MAX_RATIO * len(chunk)
        if self._decoder is None:
            yield from self._contents.feed(chunk)
            return
        self._encoded.feed(chunk)  # A label is not believed, and a coding has room for comments.
        try:
            for piece in self._decoder.feed(chunk):
                self.charge(len(piece))
                yield from self._contents.feed(piece) if piece else [None]
        except CorruptBody:
            raise _unsearchable("does not match its content coding") from None

    def flush(self) -> None:
        """Bring `kinds` up to date with all that was fed."""
        self._encoded.flush()
        self._contents.flush()

    def charge(self, size: int) -> None:
        self._allowance -= size
        if self._allowance < 0:
            message = (
                f"The body unpacks to over {MAX_RATIO} times its size: too much to check for credentials."
            )
            raise Refusal(Code.REQUEST_TOO_LARGE, message, rule="credentials")


class _Text:
    """Searches a stream in windows that overlap."""

    def __init__(self, search: Search, *, packed: bool) -> None:
        self._search, self._packed = search, packed
        self._window = bytearray()
        self._searched = 0

    def feed(self, data: bytes) -> None:
        self._window += data
        if len(self._window) >= _WINDOW_BYTES:
            self.flush()

    def flush(self) -> None:
        if len(self._window) > self._searched:
            if kinds := kinds_in(bytes(self._window)):
                self._search.kinds |= kinds
                self._search.packed |= self._packed
            del self._window[:-SPAN_BYTES]
            self._searched = len(self._window)


class _Stream:
    def __init__(self, search: Search, depth: int) -> None:
        self._search, self._depth = search, depth
        self._text = _Text(search, packed=depth > 0)
        self._open: tuple[Container, _Stream] | None = None
        self._tail = b""  # It could be the start of a magic number.

    def feed(self, data: bytes) -> Iterator[None]:
        for start in range(0, len(data), _SLICE_BYTES):
            part = data[start : start + _SLICE_BYTES]
            self._text.feed(part)
            yield from self._unpack(part)
            yield

    def flush(self) -> None:
        self._text.flush()
        if self._open:
            self._open[1].flush()

    def _unpack(self, data: bytes) -> Iterator[None]:
        if self._open:
            rest = yield from self._continue(data, on_failure=data)
            if rest is None:
                return
            data = rest
        data, free_from = self._tail + data, 0
        self._tail = b""
        for start, opener in containers.starts(data):
            if start < free_from:
                continue
            self._begin(opener)
            rest = yield from self._continue(data[start:], on_failure=data[start + 1 :])
            if rest is None:
                return
            free_from = len(data) - len(rest)
        self._tail = data[free_from:][1 - containers.MAX_MAGIC_BYTES :]

    def _begin(self, opener: Callable[[], Container]) -> None:
        if self._depth == MAX_DEPTH:
            raise _unsearchable(f"is packed more than {MAX_DEPTH} times over")
        self._search.charge(_OPENING_COST)
        self._open = opener(), _Stream(self._search, self._depth + 1)

    def _continue(self, data: bytes, on_failure: bytes) -> Generator[None, None, bytes | None]:
        """Feed the open container. Return what follows its end, or None while it goes on."""
        assert self._open is not None
        container, contents = self._open
        try:
            for piece in container.feed(data):
                self._search.charge(len(piece))
                yield from contents.feed(piece)
            rest = container.rest
        except containers.NOT_A_CONTAINER:
            rest = on_failure
        if rest is not None:
            contents.flush()
            self._open = None
        return rest


def _unsearchable(why: str) -> Refusal:
    message = f"The body {why}, so it cannot be checked for credentials."
    return Refusal(Code.MALFORMED_REQUEST, message, rule="credentials")
