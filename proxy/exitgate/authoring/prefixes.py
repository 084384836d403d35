"""Finds the few path prefixes that cover many requests, and would cover tomorrow's too."""

import contextlib
import re
from collections import defaultdict
from urllib.parse import unquote

from exitgate.authoring.logged import OMISSIONS
from exitgate.policy.paths import Segments, parse_prefix, read_path

MAX_PREFIXES = 12
MAX_HELD = 1000
MAX_DEPTH = 12
ALIKE = 3
"""So many paths that differ only in the middle show that the middle is a name."""

# Numbers, versions, hashes and tokens. `v1` and `oauth2` are words.
_CHANGING = re.compile(
    r"^[0-9]+$|[0-9]{5}|[0-9]+\.[0-9]+\.[0-9]|^[0-9a-f-]{12,}$|^(?=(?:.*?[0-9]){3}).{16}|^.{41}"
)


class Prefixes:
    """Collects paths in bounded memory."""

    def __init__(self) -> None:
        self._held: set[Segments] = set()

    def add(self, path: str) -> None:
        self._held.add(_stable(path))
        if len(self._held) > MAX_HELD:
            self._held = _condensed(self._held, MAX_HELD // 2)

    def spelled(self) -> tuple[str, ...]:
        """Empty if only the root covers them all."""
        found = _condensed(self._held, MAX_PREFIXES)
        return () if () in found else tuple(sorted(map(_text, found)))


def _text(segments: Segments) -> str:
    return "/" + "/".join(segments)


def _stable(path: str) -> Segments:
    """The longest prefix that admits `path`, with `*` for each segment that looks like an identifier."""
    readings = read_path(path)
    segments = tuple("*" if _changes(part) else part for part in readings.sent[:MAX_DEPTH])
    while segments:
        with contextlib.suppress(ValueError):
            if parse_prefix(_text(segments)).admits(readings):
                break
        segments = segments[:-1]
    return segments


def _changes(segment: str) -> bool:
    return any(mark in unquote(segment) for mark in ("*", *OMISSIONS)) or bool(_CHANGING.search(segment[:64]))


def _condensed(paths: set[Segments], limit: int) -> set[Segments]:
    """The last segment often names the action, so it is given up last."""
    families: dict[object, list[Segments]] = defaultdict(list)
    for path in paths:
        # An escaped slash is one segment as sent and two when decoded, which no `*` covers.
        families[path if "%" in _text(path) else (len(path), path[-1:])].append(path)
    paths = set()
    for family in families.values():
        if len(family) >= ALIKE:
            paths.add(tuple(parts[0] if len(set(parts)) == 1 else "*" for parts in zip(*family, strict=True)))
        else:
            paths.update(family)
    depth = MAX_DEPTH
    while len(paths) > limit:
        depth -= 1
        paths = {path[:depth] for path in paths}
    return {path for path in paths if not any(path[:end] in paths for end in range(len(path)))}
