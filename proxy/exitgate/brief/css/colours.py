"""Colours in sRGB, and whether one can be read on another."""

import math
import re
from functools import lru_cache
from typing import NamedTuple

from tinycss2 import color4

from exitgate.brief.css.budget import check_nesting
from exitgate.brief.css.lengths import pixels
from exitgate.brief.css.syntax import comma_separated, space_separated

# As a WCAG contrast ratio. #f3f3f3 on white is just below it; pale but legible #ccc has 1.6.
MIN_CONTRAST = 1.12

_FUNCTION = re.compile(r"(light-dark|color-mix)\((.*)\)", re.DOTALL)
# A relative colour that changes at most its alpha.
_COPIED = re.compile(r"\w+\(from (.{1,100}?) [rhl] [gswac] [blch] ?(?:/ ?(\S+))?\)")
_SYSTEM = {"canvas": "white", "field": "white", "window": "white", "canvastext": "black"}


class Colour(NamedTuple):
    red: float
    green: float
    blue: float
    alpha: float = 1.0

    def over(self, backdrop: "Colour", opacity: float = 1.0) -> "Colour":
        share = self.alpha * opacity
        red, green, blue, _ = (a * share + b * (1 - share) for a, b in zip(self, backdrop, strict=True))
        return Colour(red, green, blue)

    def luminance(self) -> float:
        red, green, blue = (c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in self[:3])
        return 0.2126 * red + 0.7152 * green + 0.0722 * blue


WHITE = Colour(1, 1, 1)
BLACK = Colour(0, 0, 0)


@lru_cache(maxsize=1024)
def legible(ink: Colour, backdrop: Colour, opacity: float) -> bool:
    darker, lighter = sorted((ink.over(backdrop, opacity).luminance(), backdrop.luminance()))
    return (lighter + 0.05) / (darker + 0.05) >= MIN_CONTRAST


@lru_cache(maxsize=1024)
def colour(value: str) -> Colour | None:
    """Read any colour but `currentcolor`."""
    check_nesting(value.count("("))
    if match := _FUNCTION.fullmatch(value):
        arguments = comma_separated(match[2])
        return colour(arguments[0]) if match[1] == "light-dark" else _mix(arguments[-2:])
    if match := _COPIED.fullmatch(value):
        origin, alpha = colour(match[1]), pixels(match[2] or "", 1.0)
        return origin if origin is None or alpha is None else origin._replace(alpha=min(1.0, max(0.0, alpha)))
    try:
        parsed = color4.parse_color(_SYSTEM.get(value, value))
    except (ValueError, ArithmeticError):
        return None
    if parsed is None or isinstance(parsed, str):
        return None
    if parsed.space in ("hsl", "hwb"):
        parsed = parsed.to("srgb")
    channels = [channel or 0.0 for channel in parsed.coordinates]
    if parsed.space in ("lab", "lch", "oklab", "oklch"):
        channels = [_grey(parsed.space, channels[0])] * 3
    red, green, blue = (min(1.0, max(0.0, channel)) for channel in channels)
    return Colour(red, green, blue, parsed.alpha or 0.0)


def _grey(space: str, lightness: float) -> float:
    """The sRGB grey as light as a perceptual colour. Contrast depends on nothing else."""
    root = min(1.0, max(0.0, lightness if space.startswith("ok") else (lightness + 16) / 116))
    return 1.055 * math.pow(root, 3 / 2.4) - 0.055


def _mix(arguments: list[str]) -> Colour | None:
    parts = [space_separated(argument) or [""] for argument in arguments]
    first, second = colour(parts[0][0]), colour(parts[-1][0])
    if first is None or second is None:
        return None
    given, other = (pixels(part[-1], 1.0) for part in (parts[0], parts[-1]))
    share = min(1.0, max(0.0, given if given is not None else 0.5 if other is None else 1 - other))
    alpha = first.alpha * share + second.alpha * (1 - share)
    return first.over(second, share / alpha if alpha else 0)._replace(alpha=alpha)
