"""What an animation leaves of an element's opacity and visibility."""

from functools import cached_property

from exitgate.brief.css.properties import expand
from exitgate.brief.css.syntax import comma_separated, items

_WATCHED = ("opacity", "visibility")


class Animation:
    def __init__(self, keyframes: str) -> None:
        self._keyframes = keyframes

    @cached_property
    def _frames(self) -> dict[str, dict[str, str]]:
        frames: dict[str, dict[str, str]] = {}
        for head, block in items(self._keyframes.lower(), declarations=False):
            values: dict[str, str] = {}
            for text, _ in items(block or "", declarations=True):
                name, _, value = text.partition(":")
                if name.strip() in _WATCHED:
                    values |= expand(name.strip(), value, False)
            for offset in comma_separated(head):
                frames.setdefault({"from": "0%", "to": "100%"}.get(offset, offset), {}).update(values)
        return frames

    @cached_property
    def final(self) -> dict[str, str]:
        """The values that stay if the animation fills forwards."""
        return self._frames.get("100%", {})

    @cached_property
    def constant(self) -> dict[str, str]:
        """The values that hold from its start to its end."""
        frames = [self._frames.get("0%", {}), *self._frames.values()]
        return {
            name: value for name, value in self.final.items() if all(f.get(name) == value for f in frames)
        }
