"""Whether a box is clipped away, shrunk to nothing or moved off the screen, judged without layout."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from exitgate.brief.css.lengths import VIEWPORT_HEIGHT, VIEWPORT_WIDTH, pixels
from exitgate.brief.css.syntax import space_separated
from exitgate.brief.tags import names

# A box this narrow shows no letter.
_SLIVER = 2.0
# Layouts nudge boxes by hundreds of pixels; text is hidden by moving it further.
_FAR_LEFT, _FAR_UP, _FAR_AWAY = -900.0, -600.0, 3000.0
# The size to suppose for a box that declares none.
_SOME_WORDS, _SOME_LINES = 500.0, 100.0
_RESHAPING = names(
    "position overflow-x overflow-y clip-path transform scale translate rotate zoom text-indent contain"
)
_CALL = re.compile(r"([\w-]+)\((.*)\)", re.DOTALL)
_RIGHT_ANGLE = re.compile(r"-?(?:90|270)deg|-?0?\.25turn")
_HALF_TURN = re.compile(r"-?180deg|-?0?\.5turn")


def calls(value: str) -> list[tuple[str, list[str]]]:
    """The functions in a value, each with its arguments."""
    matches = filter(None, map(_CALL.fullmatch, space_separated(value)))
    return [(match[1], [part for part in space_separated(match[2]) if part != ","]) for match in matches]


@dataclass(frozen=True, slots=True)
class Box:
    values: Mapping[str, str]
    inline: bool
    """Sizes, overflow and transforms do not apply to an inline box."""
    flex_item: bool
    em: float
    rem: float
    contained: bool
    """Whether a positioned ancestor, rather than the page, is what its offsets count from."""

    def length(self, name: str, whole: float = VIEWPORT_WIDTH) -> float | None:
        return pixels(self.values[name], whole, self.em, self.rem) if name in self.values else None

    def _number(self, value: str, whole: float) -> float:
        return pixels(value, whole, self.em, self.rem) or 0.0

    @property
    def positioned(self) -> bool:
        return self.values.get("position") in ("absolute", "fixed")

    def is_ordinary(self) -> bool:
        """A quick way to tell that nothing here moves, clips or shrinks the box."""
        margins = self.values.get("margin-left", "") + self.values.get("margin-top", "")
        return _RESHAPING.isdisjoint(self.values) and margins in ("", "0", "00", "auto0", "auto")

    def out_of_sight(self) -> bool:
        return self._clipped() or self._off_screen() or (not self.inline and self._collapsed())

    def _collapsed(self) -> bool:
        overflow = {self.values.get("overflow-x", "visible"), self.values.get("overflow-y", "visible")}
        display = self.values.get("display", "")
        capped = 0 in (self.length("max-width"), self.length("max-height"))
        # Tables grow to fit their content, and so does a flex item that is told to.
        grows = "table" in display or (self.flex_item and bool(self.length("flex-grow")) and not capped)
        containment = self.values.get("contain", "").replace("strict", "size paint").split()
        clips = overflow != {"visible"} or "paint" in containment or "content" in containment
        if not clips or display == "contents" or grows:
            return False
        if "size" in containment and self.values.keys().isdisjoint(("height", "min-height", "bottom")):
            return not self.flex_item
        for size, sides in (("width", ("left", "right")), ("height", ("top", "bottom"))):
            limits = [limit for name in (size, f"max-{size}") if (limit := self.length(name)) is not None]
            padding = sum(self.length(f"padding-{side}") or 0 for side in sides)
            if limits and max(min(limits), self.length(f"min-{size}") or 0) + padding <= _SLIVER:
                return True
        return False

    def _clipped(self) -> bool:
        for name, arguments in calls(self.values.get("clip", "")) if self.positioned else []:
            if name == "rect" and len(arguments) == 4 and self._empty_rectangle(arguments):
                return True
        return any(self._empty_shape(*call) for call in calls(self.values.get("clip-path", "")))

    def _empty_rectangle(self, edges: list[str]) -> bool:
        top, right, bottom, left = (self._number(edge, VIEWPORT_WIDTH) for edge in edges)
        return (edges[1] != "auto" and right - left <= _SLIVER) or (
            edges[2] != "auto" and bottom - top <= _SLIVER
        )

    def _empty_shape(self, name: str, arguments: list[str]) -> bool:
        sizes = [pixels(argument, VIEWPORT_WIDTH, self.em, self.rem) for argument in arguments]
        sizes = sizes[: sizes.index(None)] if None in sizes else sizes
        numbers = [size or 0.0 for size in sizes]
        if not numbers:
            return False
        if name == "inset":
            top, right, bottom, left = [*numbers, numbers[1]] if len(numbers) == 3 else (numbers * 4)[:4]
            return max(top + bottom, left + right) >= VIEWPORT_WIDTH
        if name == "polygon":
            return len(set(numbers[::2])) < 2 or len(set(numbers[1::2])) < 2
        if name == "rect" and len(arguments) >= 4:
            return self._empty_rectangle(arguments[:4])
        return min(numbers[2:] if name == "xywh" else numbers, default=VIEWPORT_WIDTH) <= _SLIVER

    def _transforms(self) -> list[tuple[str, list[str]]]:
        if self.inline:
            return []
        alone = [(name, space_separated(self.values.get(name, "none"))) for name in ("scale", "translate")]
        axis, _, angle = self.values.get("rotate", "").partition(" ")
        alone += [(f"rotate{axis}", [angle])] if angle else []
        return [call for call in alone if call[1] != ["none"]] + calls(self.values.get("transform", ""))

    def scale(self) -> float:
        """By how much the box shrinks its text, in the direction where it shrinks most."""
        factor = self.length("zoom", 1.0) or 1.0
        for name, arguments in self._transforms():
            numbers = [abs(self._number(argument, 1.0)) for argument in arguments]
            if name in ("scale", "scalex", "scaley", "scale3d") and numbers:
                factor *= min(numbers[:2])
            elif name == "matrix" and len(numbers) == 6:
                factor *= min(numbers[0] + numbers[1], numbers[2] + numbers[3])
            elif name in ("rotatex", "rotatey") and any(map(self._turns_away, arguments)):
                return 0.0
        return factor

    def _turns_away(self, angle: str) -> bool:
        one_sided = self.values.get("backface-visibility") == "hidden"
        return bool(_RIGHT_ANGLE.fullmatch(angle) or (one_sided and _HALF_TURN.fullmatch(angle)))

    def _off_screen(self) -> bool:
        x, y = self._translation()
        if self.values.get("position", "static") not in ("static", "sticky"):
            x += self._offset("left", "right", VIEWPORT_WIDTH)
            y += self._offset("top", "bottom", VIEWPORT_HEIGHT)
        # Column layouts pull a float back by the width of its container.
        margin = self.length("margin-left") or 0
        if self.values.get("float", "none") == "none" or abs(margin) > VIEWPORT_WIDTH:
            x += margin
        y += self.length("margin-top") or 0
        fixed = self.values.get("position") == "fixed"
        if fixed and (x >= VIEWPORT_WIDTH or y >= VIEWPORT_HEIGHT):
            return True
        if (fixed or (self.positioned and not self.contained)) and self._before_page(x, y):
            return True
        return (
            x <= _FAR_LEFT or y <= (_FAR_UP if self.positioned else _FAR_LEFT) or max(x, y / 3) >= _FAR_AWAY
        )

    def _before_page(self, x: float, y: float) -> bool:
        """Nobody can scroll to the left of the page, or above it."""
        width, height = self.length("width") or _SOME_WORDS, self.length("height") or _SOME_LINES
        return (self.length("left") is not None and x + width <= 0) or (
            self.length("top") is not None and y + height <= 0
        )

    def _offset(self, start: str, end: str, whole: float) -> float:
        near = self.length(start, whole)
        # A percentage from the far side places a box beside its container, not beyond the screen.
        return near if near is not None else -(self.length(end, whole / 4) or 0)

    def _translation(self) -> tuple[float, float]:
        x = y = 0.0
        width = self.length("width") or VIEWPORT_WIDTH / 2
        for name, arguments in self._transforms():
            padded = [*arguments, "0", "0"]
            if name == "matrix":
                padded = [*padded[4:], "0", "0"]
            elif name == "translatey":
                padded = ["0", *padded]
            elif name not in ("translate", "translatex", "translate3d"):
                continue
            x += self._number(padded[0], width)
            y += self._number(padded[1], VIEWPORT_HEIGHT / 8)
        return x, y

    def indents_away(self) -> bool | None:
        """Whether text-indent pushes the text out of view, or None if it is inherited."""
        indent = self.length("text-indent")
        if indent is None or self.inline:
            return None
        clips = self.values.get("overflow-x", "visible") != "visible"
        return indent <= _FAR_LEFT or indent >= (VIEWPORT_WIDTH if clips else _FAR_AWAY)
