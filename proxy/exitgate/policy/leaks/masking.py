"""Overwrites the credentials in a text or a body that is to be kept."""

import re

from ahocorasick_rs import BytesAhoCorasick

from exitgate.policy.codes import Refusal
from exitgate.policy.leaks import containers, encoded, formats
from exitgate.policy.leaks.search import in_bytes, searched
from exitgate.policy.scrub import MASK
from exitgate.text.base64 import FROM_URL_SAFE

_SIGNS = BytesAhoCorasick([*encoded.SIGNS, *containers.MAGIC_NUMBERS])
# A key runs to its last line. Where that was cut off, so is everything after it.
_REST_OF_KEY = re.compile(rb".*?(?:END[ +A-Z0-9]{1,40}KEY(?:[ +]BLOCK)?|Private-MAC|\Z)", re.DOTALL)
# Base64 or escaped text, which may be wrapped in lines.
_ENCODED = re.compile(
    rb"(?:[\w+/%\\.\0-]{16,}+=*+(?:(?:\r?\n|(?<=\\n))[ \t]*+)?)++(?:(?<=\s)[\w+/-]++=*+(?!\S))?"
)


def masked(data: bytes) -> bytes:
    """Return `data` without any credential that the search can find, and with as much else as can be.

    A credential that stands as it is becomes asterisks. One that is encoded takes its whole run of text
    with it. One inside a compressed file costs everything from the first such file on.
    """
    try:
        search = searched(data)
        if not search.kinds:
            return data
        data = _before_containers(data) if search.packed else data
    except Refusal:
        data = _before_containers(data)
    for step in (_plain_masked, _encoded_masked):
        data = step(data)
        if not _holds_credential(data):
            return data
    return b""


def masked_text(text: str) -> str:
    """Every logged URL comes here, so one without a sign of a credential is not searched."""
    data = text.encode(errors="surrogateescape")
    if not _SIGNS.find_matches_as_indexes(data + data.translate(FROM_URL_SAFE)):
        return text
    return (masked(data) or MASK).decode(errors="surrogateescape")


def _holds_credential(data: bytes) -> bool:
    try:
        return bool(in_bytes(data))
    except Refusal:
        return True


def _plain_masked(data: bytes) -> bytes:
    result, masked_to = bytearray(data), 0
    for kind, start, end in formats.find(data):
        if end <= masked_to:
            continue
        if kind == formats.PRIVATE_KEY and not data.startswith(b"AGE-", start):
            rest = _REST_OF_KEY.match(data, end)
            assert rest is not None
            end = rest.end()
        result[start:end], masked_to = MASK * (end - start), end
    return bytes(result)


def _encoded_masked(data: bytes) -> bytes:
    return _ENCODED.sub(lambda run: MASK * len(run[0]) if _holds_credential(run[0]) else run[0], data)


def _before_containers(data: bytes) -> bytes:
    return data[: next((start for start, _ in containers.starts(data)), len(data))]
