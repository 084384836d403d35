"""Notices when the files that something was read from have changed."""

from collections.abc import Callable
from pathlib import Path

type _Stamps = dict[Path, tuple[int, ...] | None]


class WatchedFiles:
    """`vet` raises ExitgateError for a file that must not be believed, which is then no longer watched."""

    def __init__(self, vet: Callable[[Path], None]) -> None:
        self._vet = vet
        self.loaded: _Stamps = {}
        self._last_seen: _Stamps = {}
        self.changed = False

    def add(self, path: Path) -> None:
        """Call this before reading, so that a write during the read counts as a change."""
        self._vet(path)
        self.loaded[path] = self._last_seen[path] = _stamp(path)

    def expect(self, path: Path) -> None:
        """Watch a file that is new, and has yet to be read."""
        self.loaded[path] = self._last_seen[path] = None

    def vetted[T](self, content: T) -> T:
        """Call this after reading, since a file can be replaced between `add` and the read."""
        for path in self.loaded:
            self._vet(path)
        return content

    def look(self) -> None:
        """A change counts once it has held still between two calls: half a policy may allow more than all."""
        before, self._last_seen = self._last_seen, {path: _stamp(path) for path in self.loaded}
        self.changed = self._last_seen == before != self.loaded


def _stamp(path: Path) -> tuple[int, ...] | None:
    """Follows links, since Kubernetes updates a mounted file by swapping one."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
