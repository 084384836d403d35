"""Patterns in which `*` stands for any text, and nothing else is special."""

from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase
from itertools import product


def matches(glob: str, text: str) -> bool:
    """Given another glob as `text`, this says whether `glob` matches all that the other does."""
    if "*" not in glob:
        return glob == text
    return fnmatchcase(text, glob.replace("[", "[[]").replace("?", "[?]"))


def overlap(one: str, other: str) -> bool:
    """True if some text matches both."""
    if "*" not in one or "*" not in other:
        return matches(one, other) or matches(other, one)
    # A star of each can take up the other's middle, so only the ends can disagree.
    (a, *_, y), (b, *_, z) = one.split("*"), other.split("*")
    return (a.startswith(b) or b.startswith(a)) and (y.endswith(z) or z.endswith(y))


class GlobIndex[T]:
    """Items filed under the text before their glob's first star, so that a look-up tries few of them."""

    def __init__(self, items: Iterable[tuple[str, T]]) -> None:
        self._filed: dict[str, list[tuple[str, T]]] = {}
        for glob, item in items:
            self._filed.setdefault(glob.partition("*")[0], []).append((glob, item))
        self._lengths = sorted(set(map(len, self._filed)))

    def __bool__(self) -> bool:
        return bool(self._filed)

    def matching(self, text: str) -> Iterator[T]:
        return (item for glob, item in self._beginning(text) if matches(glob, text))

    def overlapping(self, owner: Callable[[T], object]) -> Iterator[tuple[T, T]]:
        """Yield each pair of items whose owners differ and whose globs overlap, in one order or in both."""
        for start, entries in self._filed.items():
            for (one, first), (other, second) in product(entries, self._beginning(start)):
                if owner(first) != owner(second) and overlap(one, other):
                    yield first, second

    def _beginning(self, text: str) -> Iterator[tuple[str, T]]:
        for length in self._lengths:
            if length <= len(text):
                yield from self._filed.get(text[:length], ())
