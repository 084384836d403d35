"""Decides whether a running gate may believe a file, which it may only if the sandbox cannot have written it.

The mounts that protect a file belong to its directory entry. An editor that saves by renaming a new file over
the old one removes them, and from then on nobody can tell the editor's bytes from the command's. So each
entry on the way to a file must be one that was protected from the start, or lie in a folder that the command
cannot change.
"""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from exitgate.errors import ExitgateError
from exitgate.sandbox.paths import real, steps_to


class ProtectedFiles:
    """Make it before the command starts. `writable` tells what the command can change, these files aside."""

    def __init__(self, files: Iterable[Path], writable: Callable[[Path], bool]) -> None:
        files = list(files)
        self._files = set(map(real, files))
        self._writable = writable
        self._entries: dict[Path, int] = {}
        for step in {step for file in files for step in steps_to(file)}:
            with suppress(OSError):
                self._entries[step] = os.open(step, os.O_PATH | os.O_NOFOLLOW)

    def close(self) -> None:
        while self._entries:
            os.close(self._entries.popitem()[1])

    def check(self, path: Path) -> None:
        """Raise unless only someone outside the sandbox can have written `path`."""
        target = real(path)
        sound = all(self._is_original(step) or not self.can_change(step.parent) for step in steps_to(path))
        if sound and self.can_change(target):
            sound = target in self._files and self._is_original(target)
        with suppress(OSError):
            if not (path.is_dir() or (path.is_file() and path.stat().st_nlink == 1)) and path.exists():
                raise ExitgateError(
                    f"{path} is a pipe or has a second hard link, so the command might write it"
                )
        if not sound:
            raise ExitgateError(
                f"{path} is new or was replaced, in a folder where the command can write. Read it before you "
                "use it again. To change it during a run, write it in place, or keep it in the state folder"
            )

    def _is_original(self, step: Path) -> bool:
        """The kernel names a descriptor by its entry, and adds "(deleted)" for good once that is replaced."""
        return step in self._entries and Path(f"/proc/self/fd/{self._entries[step]}").readlink() == step

    def can_change(self, path: Path) -> bool:
        try:
            return self._writable(path) and (path.stat().st_uid == os.getuid() or os.access(path, os.W_OK))
        except OSError:
            return True
