"""Finds records in a log that other programs have handled: container runtimes, log shippers and jq."""

import re
from pathlib import Path

import orjson

from exitgate.audit.records import VERSION, Record
from exitgate.errors import ExitgateError

RECORD_START = b'{"v":%d,' % VERSION
BEGIN = RECORD_START + b'"type":"begin","id":"'
END = RECORD_START + b'"type":"end","id":"'
AS_WRITTEN = (BEGIN, END, RECORD_START + b'"type":"event",', RECORD_START + b'"type":"signed",')

# Where Docker, Fluent Bit, Vector, Logstash, journald, Loki, Splunk and Cloud Logging put the original line.
_WRAPPER_KEYS = ("log", "message", "MESSAGE", "line", "_raw", "textPayload", "jsonPayload")
_MAX_WRAPPERS = 3
# Container runtimes put a name or a time before each line. A prefix has no quote, so that a record
# quoted inside another message is not taken for one.
_PREFIXED = re.compile(rb"""[^"'{]{0,256}(\{.*)""", re.DOTALL)
_START = re.compile(rb'\{"v":(\d{1,9}),"type":')


def record_in(line: bytes, path: Path) -> bytes | None:
    """The record on a line, byte for byte as it was written, without any prefix or wrapper."""
    found = _unwrap(line, path)
    return found if isinstance(found, bytes) else None


def restored(line: bytes, path: Path) -> bytes | None:
    """Like `record_in`, but a record whose JSON was written anew is given its usual start again."""
    found = _unwrap(line, path)
    if isinstance(found, bytes):
        if found.startswith(AS_WRITTEN) or not (fields := _object(found)):
            return found
        found = fields
    if found is None:
        return None
    if "type" not in found:  # `exitgate log --json` prints these.
        found["type"] = "event" if "event" in found else "end" if found.get("finished") else "begin"
    return orjson.dumps({key: found[key] for key in ("v", "type", "id") if key in found} | found)


def _unwrap(line: bytes, path: Path) -> bytes | Record | None:
    for _ in range(_MAX_WRAPPERS + 1):
        if not (prefixed := _PREFIXED.match(line)):
            break
        if start := _START.match(text := prefixed[1]):
            _check_version(int(start[1]), path)
            return text
        fields = _object(text)
        if isinstance(fields.get("v"), int) and "time" in fields and ("id" in fields or "event" in fields):
            _check_version(fields["v"], path)
            return fields
        inner = next((fields[key] for key in _WRAPPER_KEYS if key in fields), "")
        line = inner.encode().removesuffix(b"\n") + b"\n" if isinstance(inner, str) else _encoded(inner)
    return None


def _object(text: bytes) -> Record:
    try:
        fields: Record = orjson.loads(text)
    except ValueError:
        return {}
    return fields if _encoded(fields) else {}


def _encoded(value: object) -> bytes:
    try:
        return orjson.dumps(value, option=orjson.OPT_APPEND_NEWLINE)
    except orjson.JSONEncodeError:  # nested too deeply
        return b""


def _check_version(version: int, path: Path) -> None:
    if version > VERSION:
        raise ExitgateError(
            f"{path} holds log format {version}, and this Exitgate reads format {VERSION}. Upgrade it."
        )
