"""Reads a text file however an editor saved it."""

import json
from pathlib import Path

from exitgate.errors import ExitgateError
from exitgate.policy.units import format_size

MAX_FILE_BYTES = 32 << 20


def read_text(path: Path, limit: int = MAX_FILE_BYTES) -> str:
    """Return the file's text with `\\n` line ends. It may be UTF-8 or UTF-16, with or without a BOM."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise ExitgateError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > limit:
        raise ExitgateError(f"{path} is larger than the limit of {format_size(limit)}")
    try:
        text = data.decode(json.detect_encoding(data))  # By its BOM or its zero bytes, so never a guess.
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ExitgateError(
            f"{path}:{line}: this is not UTF-8 or UTF-16 text: save the file as UTF-8"
        ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")
