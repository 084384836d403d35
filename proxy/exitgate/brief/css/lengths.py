"""CSS numbers and lengths, in pixels on a desktop screen."""

import math
import re
from functools import lru_cache

from exitgate.brief.css.budget import check_nesting
from exitgate.brief.css.syntax import comma_separated, space_separated

VIEWPORT_WIDTH = 1280.0
VIEWPORT_HEIGHT = 800.0
DEFAULT_FONT_SIZE = 16.0

_NUMBER = re.compile(r"([+-]?(?:\d*\.\d+|\d+)(?:e[+-]?\d+)?)([a-z]*|%)")
_FUNCTION = re.compile(r"(?:-webkit-)?(calc|min|max|clamp|)\((.*)\)", re.DOTALL)
_VIEWPORT = {
    **dict.fromkeys(("w", "i", "max"), VIEWPORT_WIDTH / 100),
    **dict.fromkeys(("h", "b", "min"), VIEWPORT_HEIGHT / 100),
}
_PIXELS = {"": 1, "px": 1, "pt": 4 / 3, "pc": 16, "in": 96, "cm": 37.8, "mm": 3.78, "q": 0.945} | {
    kind + axis: size for kind in ("v", "dv", "sv", "lv", "cq") for axis, size in _VIEWPORT.items()
}
_EMS = {"em": 1, "ex": 0.5, "ch": 0.5, "lh": 1.2, "cap": 0.7, "ic": 1}


@lru_cache(maxsize=4096)
def pixels(
    value: str, whole: float = VIEWPORT_WIDTH, em: float = DEFAULT_FONT_SIZE, rem: float = DEFAULT_FONT_SIZE
) -> float | None:
    """Evaluate a length or a number, with `whole` as 100%. A keyword gives None."""
    match = _NUMBER.fullmatch(value)
    if not match:
        return _calculate(value, whole, em, rem)
    number, unit = float(match[1]), match[2]
    if unit in _PIXELS:
        return number * _PIXELS[unit]
    if unit in _EMS:
        return number * _EMS[unit] * em
    if unit[0] == "r" and unit[1:] in _EMS:
        return number * _EMS[unit[1:]] * rem
    return number * whole / 100 if unit == "%" else None


def is_length(value: str, *, quirks: bool) -> bool:
    match = _NUMBER.fullmatch(value)
    if match and not match[2]:
        return quirks or float(match[1]) == 0
    return pixels(value) is not None


def _calculate(value: str, *scales: float) -> float | None:
    match = _FUNCTION.fullmatch(value)
    if not match:
        return None
    check_nesting(value.count("(") // 4)
    results = [_sum(argument, *scales) for argument in comma_separated(match[2])]
    numbers = [result for result in results if result is not None]
    if len(numbers) < len(results):
        return None
    if match[1] == "clamp":
        return max(numbers[0], min(numbers[1:])) if len(numbers) == 3 else None
    return min(numbers) if match[1] == "min" else max(numbers)


def _sum(expression: str, *scales: float) -> float | None:
    parts = ["+", *space_separated(expression.replace("*", " * "))]
    if len(parts) % 2:
        return None
    terms: list[float] = []
    for operator, operand in zip(parts[::2], parts[1::2], strict=True):
        number = pixels(operand, *scales)
        if number is None or operator not in ("+", "-", "*", "/"):
            return None
        if operator == "*":
            terms[-1] *= number
        elif operator == "/":
            terms[-1] *= 1 / number if number else math.inf
        else:
            terms.append(number if operator == "+" else -number)
    return sum(terms)
