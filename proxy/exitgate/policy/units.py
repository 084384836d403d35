"""Sizes, durations, counts and rates as people write them. `unlimited` is infinity."""

import math
import re
from typing import NamedTuple

_LARGEST = 1 << 53  # Up to here a float holds every whole number.
_QUANTITY = re.compile(r"([0-9]{1,18}(?:\.[0-9]{1,9})?)\s*([a-z]*)")
_BYTES = {"": 1, "b": 1, "byte": 1, "bytes": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in (("b", 1000), ("ib", 1024), ("i", 1024))
}
_SECONDS = {
    name: seconds
    for seconds, names in (
        (0.001, ("ms",)),
        (1, ("", "s", "sec", "secs", "second", "seconds")),
        (60, ("m", "min", "mins", "minute", "minutes")),
        (3600, ("h", "hr", "hour", "hours")),
        (86400, ("d", "day", "days")),
    )
    for name in names
}


class Rate(NamedTuple):
    requests: int
    seconds: float

    def __str__(self) -> str:
        return f"{self.requests}/{_in_seconds(self.seconds)}"


def _quantity(value: object, units: dict[str, int] | dict[str, float], example: str) -> float:
    text = " ".join(str(value).lower().split())
    if text == "unlimited":
        return math.inf
    match = _QUANTITY.fullmatch(text)
    if not match or match[2] not in units:
        raise ValueError(f"cannot read {value!r}: write {example}")
    if (quantity := float(match[1]) * units[match[2]]) > _LARGEST:
        raise ValueError(f"{value!r} is too large: write `unlimited`")
    return quantity


def parse_size(value: object) -> float:
    size = _quantity(value, _BYTES, "a size such as 500kB, 10MiB or 2GB, or `unlimited`")
    return size if size == math.inf else round(size)


def parse_duration(value: object) -> float:
    parts = re.split(r"(?<=[a-z])\s*(?=[0-9])", str(value).lower())  # 1h30m
    example = "a duration such as 500ms, 30s, 10m or 1h, or `unlimited`"
    seconds = round(sum(_quantity(part, _SECONDS, example) for part in parts), 3)
    if seconds == 0:
        raise ValueError("a duration must be above zero, 1ms at least; for no limit, write `unlimited`")
    return seconds


def parse_count(value: object) -> float:
    example = "a whole number without separators, or `unlimited`"
    if "." in str(value):
        raise ValueError(f"cannot read {value!r}: write {example}")
    count = _quantity(value, {"": 1}, example)
    return count if count == math.inf else int(count)


def parse_rate(value: object) -> Rate:
    match = re.fullmatch(r"\s*([1-9][0-9]{0,8})\s*/\s*(\w.*?)\s*", str(value))
    if not match or "unlimited" in match[2].lower():
        raise ValueError(f"cannot read {value!r}: write a rate such as 10/s or 600/m")
    period = match[2]
    return Rate(int(match[1]), parse_duration(period if period[0].isdigit() else f"1{period}"))


def format_size(size: float) -> str:
    """Spell a size exactly, in the largest unit that divides it."""
    if size == math.inf:
        return "unlimited"
    for unit in ("TiB", "TB", "GiB", "GB", "MiB", "MB", "KiB", "kB"):
        if size and size % _BYTES[unit.lower()] == 0:
            return f"{size // _BYTES[unit.lower()]:.0f}{unit}"
    return f"{size:.0f}B"


def format_duration(seconds: float) -> str:
    if seconds == math.inf:
        return "unlimited"
    for unit in ("d", "h", "m"):
        if seconds % _SECONDS[unit] == 0:
            return f"{seconds // _SECONDS[unit]:.0f}{unit}"
    return _in_seconds(seconds)


def _in_seconds(seconds: float) -> str:
    return f"{seconds:.3f}".rstrip("0").rstrip(".") + "s"


def format_count(count: float) -> int | str:
    return "unlimited" if count == math.inf else int(count)
