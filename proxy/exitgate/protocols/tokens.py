"""Counts the tokens of a call to a model from its answer, which it only watches.

The vendor's own figures are taken where there are any. The rest is estimated, so that no call is free.
"""

import json
import re
from contextlib import suppress
from typing import Any, NamedTuple

import orjson

from exitgate.protocols.events import Events, data_of

BYTES_PER_TOKEN = 4
DEFAULT_MAX_OUTPUT = 4096
"""What an answer that was never seen is charged, if its request set no limit."""
MAX_PARSED_BYTES = 4 << 20
"""Of a longer answer or event only the end is kept, which is where every vendor puts the usage."""

_MAX_COUNT = 1 << 40
_USAGE_KEY = re.compile(rb'"usage(?:Metadata)?"\s*:\s*(?=\{)')
_INPUT = (
    *("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"),
    *("prompt_tokens", "promptTokenCount", "toolUsePromptTokenCount"),
)
_OUTPUT = ("output_tokens", "completion_tokens", "candidatesTokenCount", "thoughtsTokenCount")
_GENERATED = {
    *("text", "thinking", "partial_json", "content", "delta", "arguments", "refusal"),
    *("reasoning", "reasoning_content"),
}


class Usage(NamedTuple):
    tokens_in: int
    tokens_out: int


class TokenCounter:
    """Takes one decoded answer. `request_bytes` and `max_output` are from the request."""

    def __init__(self, request_bytes: int, max_output: int | None, *, event_stream: bool = False) -> None:
        self._request_bytes = request_bytes
        self._max_output = min(max_output or DEFAULT_MAX_OUTPUT, _MAX_COUNT)
        self._events = Events(MAX_PARSED_BYTES) if event_stream else None
        self._tail = bytearray()
        self._size = 0
        self._counts: dict[str, int] = {}
        self._unreported = 0  # tokens that were seen after the last report of output
        self._in_background = False

    @property
    def reported(self) -> Usage:
        """What the vendor has said so far."""
        return Usage(*(sum(self._counts.get(name, 0) for name in names) for names in (_INPUT, _OUTPUT)))

    def feed(self, chunk: bytes) -> None:
        self._size += len(chunk)
        if self._events:
            for event in self._events.feed(chunk):
                self._read(data_of(event) or event)
        else:
            self._tail += chunk
            del self._tail[:-MAX_PARSED_BYTES]

    def finish(self, *, whole: bool) -> Usage:
        """`whole` is false if the answer was cut off, or never began."""
        self._read(data_of(self._events.finish()) if self._events else bytes(self._tail))
        tokens_in, tokens_out = self.reported
        # Where the vendor goes on unseen, it may write all that it is allowed to.
        unseen = self._in_background or not (whole or self._events)
        tokens_out = self._max_output if unseen and not tokens_out else tokens_out + self._unreported
        if not tokens_out and not (whole and tokens_in):
            tokens_out = _estimate(self._size)
        return Usage(tokens_in or max(1, _estimate(self._request_bytes)), tokens_out)

    def _read(self, data: bytes) -> None:
        try:
            body = orjson.loads(data)
        except orjson.JSONDecodeError:
            if starts := [match.end() for match in _USAGE_KEY.finditer(data)]:
                with suppress(ValueError, RecursionError):
                    self._report(json.JSONDecoder().raw_decode(data[starts[-1] :].decode("latin-1"))[0])
            return
        for part in body if isinstance(body, list) else [body]:
            if isinstance(part, dict):
                self._read_part(part)

    def _read_part(self, part: dict[str, Any]) -> None:
        # OpenAI's responses repeat each text when it is done.
        if not str(part.get("type")).endswith((".done", ".completed")):
            self._unreported += _estimate(_generated(part))
        for holder in (part, part.get("message"), part.get("response")):
            if isinstance(holder, dict):
                self._in_background |= holder.get("background") is True
                self._report(holder.get("usage") or holder.get("usageMetadata"))

    def _report(self, usage: object) -> None:
        """Streams report running totals, and a later report may leave out what has not changed."""
        if not isinstance(usage, dict):
            return
        # Anthropic lists the work of advisors and of compaction apart from the totals.
        steps = usage.get("iterations")
        steps = [step for step in steps if isinstance(step, dict)] if isinstance(steps, list) else []
        # Some gateways give each figure under both of OpenAI's names.
        repeated = ("input_tokens", "output_tokens") if "prompt_tokens" in usage else ()
        for name in (*_INPUT, *_OUTPUT):
            count = max(_count(usage.get(name)), sum(_count(step.get(name)) for step in steps))
            if count and name not in repeated:
                self._counts[name] = max(self._counts.get(name, 0), count)
                self._unreported = 0 if name in _OUTPUT else self._unreported


def _count(value: object) -> int:
    return min(value, _MAX_COUNT) if type(value) is int and value > 0 else 0


def _estimate(size: int) -> int:
    return -(-size // BYTES_PER_TOKEN)


def _generated(part: dict[str, Any]) -> int:
    """Return the bytes of text that the model wrote."""
    size, waiting = 0, list(part.items())
    while waiting:
        key, value = waiting.pop()
        if isinstance(value, dict):
            waiting += value.items()
        elif isinstance(value, list):
            waiting += ((key, item) for item in value)
        elif isinstance(value, str) and key in _GENERATED:
            size += len(value.encode())
    return size
