"""JSON that every parser reads alike, and the reader behind the `json` key."""

import codecs
import json
import math
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote, unquote

import jiter

from exitgate.protocols.message import Message, fold
from exitgate.protocols.operation import MAX_NAME_LENGTH, Operation, Unreadable

MAX_BYTES = 64 << 20
MAX_VALUES = 1_000_000
"""A parsed value takes many times the bytes that spell it. The parser itself limits nesting, to 200."""

_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_WORD = re.compile(r"(?!(?:true|false|null)\Z)[A-Za-z#@/][!-~]*")
_INDEX = re.compile(r"0|[1-9][0-9]{0,8}")


def parse(data: bytes) -> Any:
    """Accept RFC 8259 in UTF-8, less repeated keys, lone surrogates and a byte order mark."""
    if data.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise Unreadable("its JSON starts with a byte order mark, and must be plain UTF-8")
    if _marks(data) > MAX_VALUES and _marks(_STRING.sub(b"", data, count=2 * MAX_VALUES)) > MAX_VALUES:
        raise Unreadable(f"its JSON has over {MAX_VALUES:,} values")
    try:
        return jiter.from_json(data, allow_inf_nan=False, catch_duplicate_keys=True, cache_mode="keys")
    except ValueError as error:
        reason = "a key is repeated" if "duplicate key" in str(error) else error
        raise Unreadable(f"its JSON is not valid ({reason})") from None


def _marks(data: bytes) -> int:
    return data.count(b",") + data.count(b"[") + data.count(b"{")


def body_of(message: Message, *media_types: str) -> Any:
    message.expect_type(*media_types or ["application/json"])
    return parse(message.read(MAX_BYTES))


def members(value: object, *read: str) -> dict[str, Any]:
    """Return an object in which no key can pass for another, or for one of those that the caller will `read`.

    Go's and .NET's parsers match keys in any letter case, and C's end a key at a NUL.
    """
    if not isinstance(value, dict):
        raise Unreadable("its JSON lacks an object where one belongs")
    spellings = {_any_case(name): name for name in read}
    for key in value:
        if "\0" in key or spellings.setdefault(_any_case(key), key) != key:
            raise Unreadable(f"the key {key[:40]!r} could be taken for another")
    separated = {fold(name) for name in read}
    for key in value.keys() - read if read else ():
        if fold(key) in separated and not key.startswith("_"):
            raise Unreadable(f"the key {key[:40]!r} could be taken for another")
    return value


def _any_case(key: str) -> str:
    return key.upper().casefold()


def read(message: Message, pointers: Iterable[str]) -> list[Operation]:
    """Give the value at each JSON Pointer (RFC 6901)."""
    message.expect("POST", "PUT", "PATCH")
    declared = message.header("content-type").lower().partition(";")[0].strip()
    document = body_of(message, declared if declared.endswith("+json") else "application/json")
    found = []
    for pointer in pointers:
        keys = [key.replace("~1", "/").replace("~0", "~") for key in pointer.split("/")[1:]]
        message.refuse_parameters([keys[0], ".".join(keys)])
        value = document
        for key in keys:
            if isinstance(value, list) and _INDEX.fullmatch(key) and int(key) < len(value):
                value = value[int(key)]
            elif isinstance(value, dict) and key in members(value, key):
                value = value[key]
            else:
                raise Unreadable(f"it has no value at {pointer}")
        if isinstance(value, dict | list) or len(str(value)) > MAX_NAME_LENGTH:
            raise Unreadable(f"it has a list, an object or a very long text at {pointer}")
        if value in (math.inf, -math.inf):
            raise Unreadable(f"its number at {pointer} is too large")
        found.append(operation_for(pointer, value))
    return found


def operation_for(pointer: str, value: object) -> Operation:
    """Equal only for values of one type: `1`, `1.0`, `"1"` and `true` all differ."""
    text = value if isinstance(value, str) and _WORD.fullmatch(value) else json.dumps(value)
    return Operation("json", quote(pointer, safe="/~$@:"), text)


def pointer_and_value(operation: Operation) -> tuple[str, object]:
    """The inverse of `operation_for`. Raises ValueError."""
    text = operation.name
    return unquote(operation.action), text if _WORD.fullmatch(text) else json.loads(text)
