"""Brings out text that a model can read although a person cannot."""

import binascii
import re
from collections.abc import Iterator

from exitgate.text.escapes import unescape

_MAX_DEPTH = 2
_SHORTEST_BASE64 = 24
_SHORTEST_TEXT = 16

_TAGS = re.compile("[\U000e0020-\U000e007e]+")
_FROM_TAGS = {0xE0000 + code: code for code in range(0x80)}
# The 256 variation selectors can stand for the 256 bytes.
_SELECTORS = re.compile("[\ufe00-\ufe0f\U000e0100-\U000e01ef]{8,}")
_FROM_SELECTORS = {code: byte for byte, code in enumerate([*range(0xFE00, 0xFE10), *range(0xE0100, 0xE01F0)])}
_REVERSED = re.compile("\u202e([^\u202c\n]+)")


def _classes(**patterns: bytes) -> bytes:
    """A table that turns each byte into the name of its class, or a space: literals are found fastest."""
    table = bytearray(b" " * 256)
    for name, pattern in patterns.items():
        for byte in re.findall(pattern, bytes(range(256))):
            table[ord(byte)] = ord(name)
    return bytes(table)


_BASE64_CLASSES = _classes(b=rb"[\w+/-]", n=rb"[\r\n]")
_BASE64_RUN = re.compile(b"b" * _SHORTEST_BASE64 + b"b*+(?:n{1,2}b++)*+")
_STANDARD_ALPHABET = bytes.maketrans(b"-_", b"+/")
_UTF8_CLASSES = _classes(t=rb"[\t\n\r -~]", d=rb"[\xc2-\xdf]", e=rb"[\xe0-\xef]", c=rb"[\x80-\xbf]")
_TEXT_RUN = re.compile(b"t" * _SHORTEST_TEXT + b"t*+")


def readings(text: str, depth: int = 0) -> Iterator[str]:
    """Yield `text` without its escapes, then whatever is encoded inside it."""
    data = unescape(text.encode(errors="replace"))
    text = data.decode(errors="replace")
    yield text
    if depth < _MAX_DEPTH and (inner := "\n\n".join([*_invisible(text, data), *_base64(data)])):
        yield from readings(inner, depth + 1)


def _invisible(text: str, data: bytes) -> Iterator[str]:
    if b"\xf3" in data:  # Opens every tag and nearly every selector in UTF-8.
        runs = _TAGS.findall(text)
        yield "\n".join(runs).translate(_FROM_TAGS)
        for run in _SELECTORS.findall(text):
            yield run.translate(_FROM_SELECTORS).encode("latin-1").decode(errors="replace")
    if "\u202e" in text:
        yield from (run[::-1] for run in _REVERSED.findall(text))


def _base64(data: bytes) -> Iterator[str]:
    runs = (data[run.start() : run.end()] for run in _BASE64_RUN.finditer(data.translate(_BASE64_CLASSES)))
    # Each "A" decodes to zero bits, which keep the runs apart.
    digits = b"AAAA".join(runs).translate(_STANDARD_ALPHABET, b"\r\n")
    # A path or a label may be joined to the front of a run, so every alignment is tried.
    for skipped in range(4 if digits else 0):
        aligned = digits[skipped:]
        decoded = binascii.a2b_base64(aligned + b"A" * (-len(aligned) % 4))
        classes = decoded.translate(_UTF8_CLASSES).replace(b"ecc", b"ttt").replace(b"dc", b"tt")
        for run in _TEXT_RUN.finditer(classes):
            yield decoded[run.start() : run.end()].decode(errors="replace")
