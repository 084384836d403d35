"""Unpacks compressed files, zip entries, git packs and base64 as they stream by, wherever they begin."""

import binascii
import bz2
import lzma
import re
import struct
import sys
import zlib
from collections.abc import Callable, Iterator
from typing import Protocol

from ahocorasick_rs import BytesAhoCorasick

from exitgate.text.base64 import FROM_URL_SAFE
from exitgate.text.codings import PIECE_BYTES
from exitgate.text.escapes import JSON, PERCENT

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_WINDOW_LOG = 27
"""A decompressor may hold 128 MiB, which is enough for `xz -9` and `zstd --long`."""
NOT_A_CONTAINER = (zlib.error, lzma.LZMAError, zstd.ZstdError, OSError, ValueError)
"""What `feed` raises when the magic number was there by chance, or the rest is damaged."""

_GAP = b"\0"


class Container(Protocol):
    rest: bytes | None
    """Once the container has ended, what followed it in the last data."""

    def feed(self, data: bytes) -> Iterator[bytes]:
        """Yield the contents, in pieces of bounded size."""


class _Deflated:
    def __init__(self, wbits: int) -> None:
        self.rest: bytes | None = None
        self._stream = zlib.decompressobj(wbits)

    def feed(self, data: bytes) -> Iterator[bytes]:
        while not self._stream.eof and (piece := self._stream.decompress(data, PIECE_BYTES)):
            yield piece
            data = self._stream.unconsumed_tail
        if self._stream.eof:
            self.rest = self._stream.unused_data


class _Compressed:
    def __init__(self, stream: bz2.BZ2Decompressor | lzma.LZMADecompressor | zstd.ZstdDecompressor) -> None:
        self.rest: bytes | None = None
        self._stream = stream

    def feed(self, data: bytes) -> Iterator[bytes]:
        yield self._stream.decompress(data, PIECE_BYTES)
        while not (self._stream.eof or self._stream.needs_input):
            yield self._stream.decompress(b"", PIECE_BYTES)
        if self._stream.eof:
            self.rest = self._stream.unused_data


class _ZipEntry(_Deflated):
    """An entry that is stored needs no unpacking, and fails here."""

    _HEADER = struct.Struct("<8xH16xHH")

    def __init__(self) -> None:
        super().__init__(-zlib.MAX_WBITS)
        self._head: bytes | None = b""

    def feed(self, data: bytes) -> Iterator[bytes]:
        if self._head is not None:
            self._head += data
            if len(self._head) < self._HEADER.size:
                return
            method, name, extra = self._HEADER.unpack_from(self._head)
            if method != zlib.DEFLATED:
                raise ValueError("the entry is not deflated")
            if len(self._head) < (size := self._HEADER.size + name + extra):
                return
            data, self._head = self._head[size:], None
        yield from super().feed(data)


class _Pack:
    """Gives each object of a git pack (gitformat-pack). Of a delta, it gives the text that is new."""

    _HEADER_BYTES = 12
    _SIZE = re.compile(rb"[\x80-\xff]{0,9}[\0-\x7f]")
    _MAX_OBJECT_HEADER_BYTES = 48
    _OFFSET_DELTA, _REF_DELTA = 6, 7

    def __init__(self) -> None:
        self.rest: bytes | None = None
        self._unread = b""
        self._left: int | None = None
        self._object: _Deflated | None = None
        self._delta: _Delta | None = None

    def feed(self, data: bytes) -> Iterator[bytes]:
        data, self._unread = self._unread + data, b""
        if self._left is None and len(data) >= self._HEADER_BYTES:
            self._left, data = int.from_bytes(data[8 : self._HEADER_BYTES]), data[self._HEADER_BYTES :]
        while self._left:
            if self._object is None:
                if (size := self._read_header(data)) is None:
                    break
                self._object, data = _Deflated(zlib.MAX_WBITS), data[size:]
            for piece in self._object.feed(data):
                yield self._delta.inserted(piece) if self._delta else piece
            if self._object.rest is None:
                return
            data, self._object, self._left = self._object.rest, None, self._left - 1
            yield _GAP
        if self._left == 0:
            self.rest = data
        else:
            self._unread = data

    def _read_header(self, data: bytes) -> int | None:
        """Return the length of an object's header, or None if more data is needed to tell."""
        if size := self._SIZE.match(data):
            kind = data[0] >> 4 & 7
            self._delta = _Delta() if kind >= self._OFFSET_DELTA else None
            if kind < self._OFFSET_DELTA:
                return size.end()
            if kind == self._OFFSET_DELTA and (offset := self._SIZE.match(data, size.end())):
                return offset.end()
            # The base's id has 20 bytes, or 32 under SHA-256. The zlib header after it tells which.
            for end in (size.end() + 20, size.end() + 32) if kind == self._REF_DELTA else ():
                if (
                    len(head := data[end : end + 2]) == 2
                    and head[0] & 0x8F == 8
                    and not int.from_bytes(head) % 31
                ):
                    return end
        if len(data) > self._MAX_OBJECT_HEADER_BYTES:
            raise ValueError("not an object of a pack")
        return None


class _Delta:
    """Two sizes, then instructions that either copy from the base or insert up to 127 bytes."""

    def __init__(self) -> None:
        self._sizes = 2
        self._to_skip = self._to_insert = 0

    def inserted(self, data: bytes) -> bytes:
        text, at = bytearray(), 0
        while at < len(data):
            if self._to_insert:
                text += (part := data[at : at + self._to_insert])
                self._to_insert -= len(part)
                at += len(part)
                continue
            byte, at = data[at], at + 1
            if self._sizes:
                self._sizes -= byte < 0x80
            elif self._to_skip:
                self._to_skip -= 1
            elif byte < 0x80:
                self._to_insert = byte
            else:
                self._to_skip = (byte & 0x7F).bit_count()
                text += _GAP
        return bytes(text)


class _Base64:
    """A run of digits, which may be wrapped in lines, and escaped for JSON or a URL."""

    _RUN = re.compile(
        rb"(?:[\w+/-]++|(?:\r|\n|\\r|\\n|%0[AaDd])[ \t]*+|\\/|\\u002[BbFf]|%2[BbFf])*+", re.ASCII
    )
    _LONGEST_ESCAPE = 6

    def __init__(self) -> None:
        self.rest: bytes | None = None
        self._unread = self._digits = b""

    def feed(self, data: bytes) -> Iterator[bytes]:
        data = self._unread + data
        data = data.lstrip(b" \t")  # An indent that the last chunk cut.
        run = self._RUN.match(data)
        assert run is not None
        self._unread = data[run.end() :]
        self._digits += JSON.apply(PERCENT.apply(run[0])).translate(FROM_URL_SAFE, b" \t\r\n")
        if self._unread[:1] not in (b"", b"\\", b"%") or len(self._unread) >= self._LONGEST_ESCAPE:
            self.rest, self._digits = self._unread, self._digits + b"AAA"
        whole = len(self._digits) // 4 * 4
        digits, self._digits = self._digits[:whole], self._digits[whole:]
        yield binascii.a2b_base64(digits)


_BY_MAGIC: dict[bytes, Callable[[], Container]] = {
    b"\x1f\x8b\x08": lambda: _Deflated(16 + zlib.MAX_WBITS),
    b"PK\x03\x04": _ZipEntry,
    b"PACK\0\0\0": _Pack,
    b"\xfd7zXZ\0": lambda: _Compressed(lzma.LZMADecompressor(memlimit=1 << MAX_WINDOW_LOG)),
    b"\x28\xb5\x2f\xfd": lambda: _Compressed(
        zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: MAX_WINDOW_LOG})
    ),
    **dict.fromkeys(
        (b"BZh%d1AY" % level for level in range(1, 10)), lambda: _Compressed(bz2.BZ2Decompressor())
    ),
}
# How each of those begins in base64.
_IN_BASE64 = (b"H4sI", b"UEsDB", b"UEFDSw", b"/Td6WFo", b"KLUv", b"Qlpo")
_BY_MAGIC |= dict.fromkeys(_IN_BASE64, _Base64)
_OPENERS = list(_BY_MAGIC.values())
MAGIC_NUMBERS = list(_BY_MAGIC)
_MAGIC = BytesAhoCorasick(MAGIC_NUMBERS)
MAX_MAGIC_BYTES = max(map(len, _BY_MAGIC))


def starts(data: bytes) -> Iterator[tuple[int, Callable[[], Container]]]:
    """Yield each place where a container could begin, and what would read it."""
    for index, start, _ in _MAGIC.find_matches_as_indexes(data):
        yield start, _OPENERS[index]
