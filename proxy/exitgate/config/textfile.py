"""Reads a text file however an editor saved it."""

import codecs
from pathlib import Path

from exitgate.errors import ExitgateError
from exitgate.policy.units import format_size

MAX_FILE_BYTES = 32 << 20

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: Path) -> str:
    """Return the file's text with `\\n` line ends. It may be UTF-8 or UTF-16, with or without a BOM."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ExitgateError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise ExitgateError(f"{path} is larger than the limit of {format_size(MAX_FILE_BYTES)}")
    encoding = _encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ExitgateError(
            f"{path}:{line}: this is not UTF-8 or UTF-16 text: save the file as UTF-8"
        ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def _encoding(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    return "utf-16-be" if data[:1] == b"\0" else "utf-16-le" if data[1:2] == b"\0" else "utf-8-sig"
