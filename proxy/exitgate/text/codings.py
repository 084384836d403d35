"""Undoes HTTP content codings as a stream, in pieces of bounded size."""

import sys
import zlib
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Protocol

import brotli

from exitgate.text.printable import printable

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

PIECE_BYTES = 64 * 1024
MAX_CODINGS = 4
# The end of a member copies the input that is left, so input goes in by short slices.
_INPUT_BYTES = 16 * 1024
# Inner layers that take this much and give nothing burn time on empty blocks, which no output cap sees.
_MAX_IDLE_BYTES = 1024 * 1024
_GZIP_MAGIC = b"\x1f\x8b"
_ZSTD_WINDOW_LOG = 23  # RFC 9659: 8 MiB
_STEP_SECONDS = 0.0005
_THREADS = ThreadPoolExecutor(2, "brotli")


class UnknownCoding(ValueError):
    """The Content-Encoding header names a coding that cannot be undone, or too many."""


class CorruptBody(ValueError):
    """The body is not what its Content-Encoding says."""


class CutShort(CorruptBody):
    """The body ends before its compressed stream does."""


class TrailingData(CorruptBody):
    """The compressed stream is whole, but something else follows it."""


class _Layer(Protocol):
    @property
    def finished(self) -> bool: ...

    def decode(self, data: bytes) -> Iterator[bytes]: ...


class _Gzip:
    def __init__(self) -> None:
        self._member = zlib.decompressobj(16 + zlib.MAX_WBITS)

    @property
    def finished(self) -> bool:
        return self._member.eof

    def decode(self, data: bytes) -> Iterator[bytes]:
        while data:
            if self._member.eof:
                # Zeros may pad the space after a member.
                if not (data := data.lstrip(b"\0")):
                    return
                if not _GZIP_MAGIC.startswith(data[:2]):
                    raise TrailingData("data follows the end of the gzip stream")
                self._member = zlib.decompressobj(16 + zlib.MAX_WBITS)
            yield from _inflate(self._member, data)
            data = self._member.unused_data


class _Deflate:
    """RFC 9110 asks for a zlib wrapper, but some servers send bare deflate."""

    def __init__(self) -> None:
        self._head = b""
        self._stream: zlib._Decompress | None = None

    @property
    def finished(self) -> bool:
        return self._stream is not None and self._stream.eof

    def decode(self, data: bytes) -> Iterator[bytes]:
        if self._stream is None:
            data = self._head = self._head + data
            if len(data) < 2:
                return
            wrapped = data[0] & 0x8F == 8 and int.from_bytes(data[:2]) % 31 == 0
            self._stream = zlib.decompressobj(zlib.MAX_WBITS if wrapped else -zlib.MAX_WBITS)
        yield from _inflate(self._stream, data)
        if self._stream.unused_data:
            raise TrailingData("data follows the end of the deflate stream")


def _inflate(stream: "zlib._Decompress", data: bytes) -> Iterator[bytes]:
    while piece := stream.decompress(data, PIECE_BYTES):
        yield piece
        if stream.eof:
            return
        data = stream.unconsumed_tail


class _Brotli:
    def __init__(self) -> None:
        self._stream = brotli.Decompressor()

    @property
    def finished(self) -> bool:
        return bool(self._stream.is_finished())

    def decode(self, data: bytes) -> Iterator[bytes]:
        while output := self._process(data):
            yield from _slices(output, PIECE_BYTES)
            data = b""

    def _process(self, data: bytes) -> bytes:
        # The library's limit is where its buffer stops doubling, so the output can be twice as long.
        return bytes(self._stream.process(data, output_buffer_limit=PIECE_BYTES // 2))


class _StepwiseBrotli(_Brotli):
    """The library fills a window of up to 16 MiB in one call, so a thread makes the calls."""

    def decode(self, data: bytes) -> Iterator[bytes]:
        while output := (yield from self._wait_for(data)):
            yield from _slices(output, PIECE_BYTES)
            data = b""

    def _wait_for(self, data: bytes) -> Generator[bytes, None, bytes]:
        """The wait is short but does block, so that the time is charged to the caller like any work."""
        call = _THREADS.submit(self._process, data)
        try:
            while not wait([call], _STEP_SECONDS).done:
                yield b""
        finally:
            call.cancel()
        return call.result()


class _Zstd:
    def __init__(self) -> None:
        self._frame = self._new_frame()

    @staticmethod
    def _new_frame() -> zstd.ZstdDecompressor:
        return zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: _ZSTD_WINDOW_LOG})

    @property
    def finished(self) -> bool:
        return self._frame.eof

    def decode(self, data: bytes) -> Iterator[bytes]:
        while data or not (self._frame.eof or self._frame.needs_input):
            if self._frame.eof:
                self._frame = self._new_frame()
            if piece := self._frame.decompress(data, PIECE_BYTES):
                yield piece
            data = self._frame.unused_data


_LAYERS: dict[str, Callable[[], _Layer]] = {
    "gzip": _Gzip,
    "x-gzip": _Gzip,
    "deflate": _Deflate,
    "br": _Brotli,
    "zstd": _Zstd,
}


class Decoder:
    """Decodes one body. The caller caps the total, by no longer asking for pieces.

    `stepwise` is for an event loop: no piece then takes long to come, but some are empty.
    """

    def __init__(self, content_encoding: str, *, stepwise: bool = False) -> None:
        names = [name.strip().lower() for name in content_encoding.split(",")]
        names = [name for name in names if name not in ("", "identity")]
        if len(names) > MAX_CODINGS:
            raise UnknownCoding(f"more than {MAX_CODINGS} content codings")
        for name in names:
            if name not in _LAYERS:
                raise UnknownCoding(f"unknown content coding '{printable(name, 40)}'")
        layers = _LAYERS | {"br": _StepwiseBrotli} if stepwise else _LAYERS
        self._layers = [layers[name]() for name in reversed(names)]
        self._started = False
        self._idle_bytes = 0

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        """Yield all that `chunk` decodes to, lazily. Exhaust the iterator before feeding again."""
        self._started |= bool(chunk)
        try:
            yield from self._decode(chunk, 0)
        except (zlib.error, brotli.error, zstd.ZstdError) as error:
            raise CorruptBody(f"the body cannot be decoded: {error}") from error

    def close(self) -> None:
        """Raise CutShort unless every stream has ended. An empty body, as for HEAD, is whole."""
        if self._started and not all(layer.finished for layer in self._layers):
            raise CutShort("the compressed body was cut short")

    def _decode(self, data: bytes, depth: int) -> Iterator[bytes]:
        if depth == len(self._layers):
            # Output earns back what it cost, so a trickle cannot keep a flood of empty blocks going.
            self._idle_bytes = max(0, self._idle_bytes - 64 * len(data))
            yield from _slices(data, PIECE_BYTES)
            return
        for part in _slices(data, _INPUT_BYTES):
            # The outermost layer reads only what was really sent, which the caller can count.
            self._idle_bytes += len(part) if depth else 0
            if self._idle_bytes > _MAX_IDLE_BYTES:
                raise CorruptBody("the stacked codings expand to data that holds no content")
            for piece in self._layers[depth].decode(part):
                yield from self._decode(piece, depth + 1) if piece else [b""]


def _slices(data: bytes, size: int) -> Iterator[bytes]:
    return (data[start : start + size] for start in range(0, len(data), size))
