"""Undoes Content-Encoding on a whole body, as leniently as a browser and up to a cap."""

from contextlib import suppress

from exitgate.brief.unconvertible import Unconvertible
from exitgate.text.codings import CorruptBody, CutShort, Decoder, TrailingData, UnknownCoding

MAX_BYTES = 32 * 2**20
# Some servers put these in the header of a body that is not compressed.
_MISLABELS = ("none", "utf-8")


def decompress(content: bytes, content_encoding: str | None) -> tuple[bytes, bool]:
    """Return the decoded bytes, and whether every compressed stream reached its end."""
    _check_size(content)
    coding = (content_encoding or "").strip().lower()
    if not coding or coding in _MISLABELS:
        return content, True
    output = bytearray()
    try:
        decoder = Decoder(coding)
        with suppress(TrailingData):
            for piece in decoder.feed(content):
                output += piece
                _check_size(output)
        decoder.close()
    except UnknownCoding as error:
        raise Unconvertible("UNSUPPORTED_ENCODING") from error
    except CutShort:
        return bytes(output), False
    except CorruptBody as error:
        raise Unconvertible("BAD_ENCODING") from error
    return bytes(output), True


def _check_size(output: bytes | bytearray) -> None:
    if len(output) > MAX_BYTES:
        raise Unconvertible("CONTENT_TOO_LARGE")
