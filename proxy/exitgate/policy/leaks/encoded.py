"""Finds credentials in a piece of text, through escapes, UTF-16 and base64."""

from collections.abc import Iterator

from ahocorasick_rs import BytesAhoCorasick

from exitgate.policy.leaks import formats
from exitgate.text import base64
from exitgate.text.escapes import unescape

BASE64_DEPTH = 2
"""A kubeconfig holds its key in base64, and a Kubernetes Secret holds the kubeconfig so."""
SPAN_BYTES = 8 * formats.MAX_MATCH_BYTES
"""Room for a credential in any of these encodings. Pieces of a stream must overlap by this much."""

# Any other byte counts as the digit for zero, so that it neither shifts what follows nor looks like a letter.
_AS_DIGITS = bytes(byte if byte in base64.DIGITS else ord("A") for byte in base64.FROM_URL_SAFE)
_CONTEXT_DIGITS = 32


def _hints() -> list[bytes]:
    once = {form for prefix in formats.PREFIXES for form in base64.encodings(prefix)}
    twice = {form for hint in once for form in base64.encodings(hint)}
    return sorted(once | twice)


_HINTS = BytesAhoCorasick(_hints())
SIGNS = [*formats.PREFIXES, *_hints(), b"%", b"\\", b"&#", b";", b"\0", b"\n"]
"""A text with none of these, in either alphabet of base64, holds no credential."""


def kinds_in(data: bytes, depth: int = BASE64_DEPTH) -> set[str]:
    kinds = {found.kind for found in formats.find(data)}
    if data.count(0) > len(data) // 4:
        kinds.update(found.kind for found in formats.find(data.replace(b"\0", b"")))
    if (text := unescape(data)) != data:
        kinds.update(found.kind for found in formats.find(text))
    if depth:
        for decoded in _decodings(text):
            kinds |= kinds_in(decoded, depth - 1)
    return kinds


def _decodings(text: bytes) -> Iterator[bytes]:
    """Decode the places where a prefix could stand in base64. Lines may be wrapped and indented."""
    digits = b"".join(map(bytes.strip, text.split(b"\n"))).translate(_AS_DIGITS)
    places: list[bytes] = []
    end = 0
    for _, hint, _ in _HINTS.find_matches_as_indexes(digits):
        if hint + 2 * formats.MAX_MATCH_BYTES > end:
            start, end = max(end, hint - _CONTEXT_DIGITS), hint + 3 * formats.MAX_MATCH_BYTES
            places.append(digits[start:end])
    if places:
        yield from base64.decodings(b"".join(places))
