"""Evaluates @media, @container and @supports for a desktop screen with a light theme."""

import operator
import re
from collections.abc import Callable
from functools import lru_cache
from itertools import pairwise

from exitgate.brief.css.budget import check_nesting
from exitgate.brief.css.lengths import VIEWPORT_HEIGHT, VIEWPORT_WIDTH, pixels
from exitgate.brief.css.properties import LONGHANDS, expand
from exitgate.brief.css.syntax import comma_separated, space_separated, unescape

_RANGES = {
    **dict.fromkeys(("width", "device-width", "inline-size"), VIEWPORT_WIDTH),
    **dict.fromkeys(("height", "device-height", "block-size"), VIEWPORT_HEIGHT),
    **dict.fromkeys(("aspect-ratio", "device-aspect-ratio"), VIEWPORT_WIDTH / VIEWPORT_HEIGHT),
    **dict.fromkeys(("resolution", "device-pixel-ratio"), 1.0),
    "color": 8.0,
    "monochrome": 0.0,
}
_DISCRETE = {
    **dict.fromkeys(("hover", "any-hover"), "hover"),
    **dict.fromkeys(("pointer", "any-pointer"), "fine"),
    **dict.fromkeys(("prefers-reduced-motion", "prefers-contrast"), "no-preference"),
    "prefers-color-scheme": "light",
    "orientation": "landscape",
    "scripting": "enabled",
    "forced-colors": "none",
    "display-mode": "browser",
    "color-gamut": "srgb",
    "update": "fast",
}
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "=": operator.eq}
_COMPARISON = re.compile(r"([<>]=?|=)")
_RESOLUTION = re.compile(r"(\d*\.\d+|\d+)(dpi|dppx|x)")


@lru_cache(maxsize=1024)
def media_matches(queries: str) -> bool:
    queries = unescape(queries).lower()
    return not queries.strip() or any(_holds(query, _feature) for query in comma_separated(queries))


def container_matches(query: str) -> bool:
    """Without layout, every container is taken to be as large as the screen."""
    return media_matches(re.sub(r"^\s*(?!not\b)[\w-]+\s", "", query))


def supported(condition: str) -> bool:
    return _holds(condition.lower(), _declaration)


def _holds(condition: str, test: Callable[[str], bool], depth: int = 0) -> bool:
    check_nesting(depth)
    parts = [part for part in space_separated(condition) if part != "only"]
    negated = parts[:1] == ["not"]
    results = [_operand(part, test, depth) for part in parts[negated:] if part not in ("and", "or")]
    return bool(results) and negated != (any(results) if "or" in parts else all(results))


def _operand(part: str, test: Callable[[str], bool], depth: int) -> bool:
    if not part.startswith("("):
        return part in ("all", "screen") or part.startswith("selector(")
    inner = part[1:-1].strip()
    return _holds(inner, test, depth + 1) if inner.startswith(("(", "not ")) else test(inner)


def _declaration(text: str) -> bool:
    name, _, value = (part.strip() for part in text.partition(":"))
    if name in LONGHANDS:
        return "var(" in value or bool(expand(name, value, False))
    return not name.startswith(("-moz-", "-ms-", "-o-", "-webkit-touch-"))


def _feature(text: str) -> bool:
    name, colon, value = (part.strip() for part in text.replace("-webkit-", "").partition(":"))
    if name in _DISCRETE:
        return _DISCRETE[name] == value if colon else _DISCRETE[name] not in ("none", "no-preference")
    if colon:
        sign = {"min-": ">=", "max-": "<="}.get(name[:4])
        name = f"{name[4:]}{sign}{value}" if sign else f"{name}={value}"
    parts = _COMPARISON.split(name)
    numbers = [_quantity(part.strip()) for part in parts[::2]]
    if len(numbers) == 1:
        return bool(numbers[0])
    return all(
        left is not None and right is not None and _COMPARISONS[sign](left, right)
        for sign, (left, right) in zip(parts[1::2], pairwise(numbers), strict=True)
    )


def _quantity(text: str) -> float | None:
    if match := _RESOLUTION.fullmatch(text):
        return float(match[1]) / (96 if match[2] == "dpi" else 1)
    return _RANGES[text] if text in _RANGES else pixels(f"calc({text})")
