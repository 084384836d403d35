"""Undoes Content-Encoding. No decoder is ever asked for much more than the cap."""

import sys
import zlib
from collections.abc import Callable, Iterator
from typing import Protocol

import brotli

from exitgate.brief.unconvertible import Unconvertible

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_BYTES = 32 * 2**20
MAX_CODINGS = 4
# Input goes in by slices, because each new member of a stream copies the input that is left.
_SLICE = 2**14
_GZIP_MAGIC = b"\x1f\x8b"


class _Member(Protocol):
    """What the decoders of zlib and zstd have in common."""

    @property
    def eof(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: bytes, /, max_length: int) -> bytes: ...


def decompress(content: bytes, content_encoding: str | None) -> tuple[bytes, bool]:
    """Return the decoded bytes, and whether every compressed stream reached its end."""
    names = (name.strip() for name in (content_encoding or "").lower().split(","))
    codings = [name for name in names if name not in ("", "identity", "none", "utf-8")]
    if len(codings) > MAX_CODINGS or not _DECODERS.keys() >= set(codings):
        raise Unconvertible("UNSUPPORTED_ENCODING")
    _check_size(content)
    complete = True
    for coding in reversed(codings if content else []):
        try:
            content, ended = _DECODERS[coding](content)
        except (zlib.error, brotli.error, zstd.ZstdError) as error:
            raise Unconvertible("BAD_ENCODING") from error
        complete = complete and ended
    return content, complete


def _check_size(output: bytes | bytearray) -> None:
    if len(output) > MAX_BYTES:
        raise Unconvertible("CONTENT_TOO_LARGE")


def _slices(content: bytes) -> Iterator[bytes]:
    return (content[start : start + _SLICE] for start in range(0, len(content), _SLICE))


def _members(content: bytes, begin: Callable[[], _Member], magic: bytes | None) -> tuple[bytes, bool]:
    """Decode a stream of one or more members. Like a browser, ignore what follows the last one."""
    output, member = bytearray(), begin()
    for piece in _slices(content):
        while piece:
            if member.eof:
                if magic is None or not magic.startswith(piece[: len(magic)]):
                    return bytes(output), True
                member = begin()
            output += member.decompress(piece, MAX_BYTES + 1 - len(output))
            _check_size(output)
            piece = member.unused_data
    return bytes(output), member.eof


def _gzip(content: bytes) -> tuple[bytes, bool]:
    return _members(content, lambda: zlib.decompressobj(16 + zlib.MAX_WBITS), _GZIP_MAGIC)


def _deflate(content: bytes) -> tuple[bytes, bool]:
    # Servers disagree on whether "deflate" has a zlib header, and browsers take both.
    has_header = content[:1] and content[0] & 0x0F == 8 and int.from_bytes(content[:2]) % 31 == 0
    return _members(content, lambda: zlib.decompressobj(zlib.MAX_WBITS * (1 if has_header else -1)), None)


def _zstd(content: bytes) -> tuple[bytes, bool]:
    return _members(content, zstd.ZstdDecompressor, b"")


def _brotli(content: bytes) -> tuple[bytes, bool]:
    output, decoder = bytearray(), brotli.Decompressor()
    while piece := decoder.process(content, output_buffer_limit=2**20):
        output += piece
        _check_size(output)
        content = b""
    return bytes(output), decoder.is_finished()


_DECODERS = {"gzip": _gzip, "x-gzip": _gzip, "deflate": _deflate, "br": _brotli, "zstd": _zstd}
