"""The colours and fonts that style sheets use most."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from tinycss2 import color4

from exitgate.brief.brand.model import FONT_NAME, MAX_COLOURS, MAX_FONTS
from exitgate.brief.css.syntax import comma_separated, space_separated, without_comments

MAX_VALUE_LENGTH = 500
BRAND_VARIABLE_WEIGHT = 20
MIN_CHROMA = 0.08
"""Below this, a colour is a grey, and comes after all that are not."""

_FONT_FACE = re.compile(r"@font-face\s*\{[^{}]*\}", re.IGNORECASE)
_DECLARATION = re.compile(r"[{;]\s*+([\w-]++)\s*+:([^;{}]*+)(?=[;}])")
_VARIABLE = re.compile(r"var\(\s*(--[\w-]+)\s*(?:,([^()]*))?\)")
_PAINTS = re.compile(r"(?:color|background|background-color|border|border-color|fill)$")
_BRAND_VARIABLE = re.compile(r"--.*(?:brand|primary|accent|secondary|theme)")
_AFTER_FONT_SIZE = re.compile(r"[\d.](?:px|r?em|pt|%)(?:\s*/\s*\S+)?\s+(.+)")
_NOT_A_CHOICE = re.compile(
    r"(?:sans-)?serif|monospace|cursive|fantasy|system-ui|ui-.*|BlinkMacSystemFont|inherit|initial|unset|"
    r"revert|.*(?:icon|awesome|fontello|emoji|symbol).*",
    re.IGNORECASE,
)


class Palette:
    def __init__(self, sheets: Iterable[str]) -> None:
        declared = [
            (name if name.startswith("--") else name.lower(), value.partition("!")[0].strip())
            for css in sheets
            for name, value in _DECLARATION.findall(_FONT_FACE.sub("", without_comments(css)))
            if len(value) <= MAX_VALUE_LENGTH
        ]
        self._uses = Counter(declared)
        # The first value is the default theme's. Dark modes and variants come later.
        self._variables = {name: value for name, value in reversed(declared) if name.startswith("--")}

    def colours(self, *stated: str) -> tuple[str, ...]:
        """The colours that the page states as its own, and then those that its styles use."""
        counts: Counter[str] = Counter()
        for (name, value), uses in self._uses.items():
            weight = (
                BRAND_VARIABLE_WEIGHT if _BRAND_VARIABLE.match(name) else uses * bool(_PAINTS.match(name))
            )
            for found in self._colours_in(value) if weight else ():
                counts[found] += weight
        ranked = sorted(counts, key=lambda found: (_is_grey(found), -counts[found]))
        first = [found for value in stated for found in self._colours_in(value[:MAX_VALUE_LENGTH])]
        return tuple(dict.fromkeys(first + ranked))[:MAX_COLOURS]

    def fonts(self, hosted: Iterable[str]) -> tuple[str, ...]:
        """The first family of each stack, since the rest are fallbacks."""
        counts = Counter(hosted)
        for (name, value), uses in self._uses.items():
            if name == "font-family":
                stack = self._resolved(value)
            elif name == "font" and (match := _AFTER_FONT_SIZE.search(self._resolved(value))):
                stack = match[1]
            else:
                continue
            counts[comma_separated(stack)[0].strip("\"' ")] += uses
        ranked = (family for family, _ in counts.most_common())
        chosen = [name for name in ranked if re.fullmatch(FONT_NAME, name, re.ASCII)]
        return tuple(name for name in chosen if not _NOT_A_CHOICE.fullmatch(name))[:MAX_FONTS]

    def _resolved(self, value: str) -> str:
        for _ in range(4):
            value = _VARIABLE.sub(lambda var: self._variables.get(var[1]) or var[2] or "", value)
            value = value[:MAX_VALUE_LENGTH]
        return value

    def _colours_in(self, value: str) -> Iterator[str]:
        return filter(None, map(_hexadecimal, space_separated(self._resolved(value))))


def _hexadecimal(text: str) -> str | None:
    """An opaque colour as #rrggbb."""
    try:
        parsed = color4.parse_color(text)
        if parsed is None or isinstance(parsed, str) or parsed.alpha != 1:
            return None
        if parsed.space == "oklch":
            channels = _from_oklch(*(value or 0.0 for value in parsed.coordinates))
        else:
            channels = parsed.to("srgb").coordinates
        return "#" + "".join(f"{round(min(1, max(0, channel or 0)) * 255):02x}" for channel in channels)
    except (ValueError, ArithmeticError, NotImplementedError, RecursionError):
        return None


def _from_oklch(lightness: float, chroma: float, hue: float) -> list[float]:
    """To sRGB, with the matrices of Björn Ottosson's definition of Oklab."""
    a, b = chroma * math.cos(math.radians(hue)), chroma * math.sin(math.radians(hue))
    to_cones = ((0.3963377774, 0.2158037573), (-0.1055613458, -0.0638541728), (-0.0894841775, -1.291485548))
    to_light = (
        (4.0767416621, -3.3077115913, 0.2309699292),
        (-1.2684380046, 2.6097574011, -0.3413193965),
        (-0.0041960863, -0.7034186147, 1.707614701),
    )
    cones = [(lightness + p * a + q * b) ** 3 for p, q in to_cones]
    linear = [math.sumprod(row, cones) for row in to_light]
    return [12.92 * c if c <= 0.0031308 else 1.055 * c ** (1 / 2.4) - 0.055 for c in linear]


def _is_grey(colour: str) -> bool:
    channels = bytes.fromhex(colour[1:])
    return (max(channels) - min(channels)) / 255 < MIN_CHROMA
