"""Holds the place of protected files that do not exist, since only what exists can have a mount on it.

A placeholder is a real file on the host. Removing it would also remove another run's mount on it, so each run
keeps a shared lock, and the last one to leave removes it. The sticky bit marks it, from the moment that it is
made, which lets a later run clear up after one that was killed.
"""

# ruff: noqa: PTH110, PTH114 (Path raises on a closed folder or an unknown user)
import fcntl
import os
import resource
import stat
from contextlib import suppress
from enum import Enum
from pathlib import Path

from exitgate.errors import ExitgateError


class Absent(Enum):
    FOLDER = "an empty folder, which git does not list"
    LEAVE = "nothing, since the file runs only once its tool has been set up"


type Filler = bytes | Absent
"""What holds a missing file's place. It must mean the same as no file."""


class Placeholders:
    def __init__(self) -> None:
        self._held: dict[Path, tuple[int, Filler]] = {}

    def hold(self, path: Path, filler: Filler) -> bool:
        """Return whether `path` exists now. It is made if it is needed and the command could make it."""
        if filler is Absent.LEAVE or os.path.islink(path):  # A real path ends in a link only in a loop.
            return os.path.exists(path)
        try:
            while not self._try_to_hold(path, filler):
                pass  # Another run has just removed it.
        except OSError as error:
            nearest = next(filter(os.path.exists, path.parents))
            ours = nearest.stat().st_uid == os.getuid() and not os.statvfs(nearest).f_flag & os.ST_RDONLY
            if ours or os.access(nearest, os.W_OK):
                raise ExitgateError(
                    f"cannot keep the command from writing {path}: {error.strerror}"
                ) from None
            return os.path.exists(path)
        return True

    def is_empty_folder(self, path: Path) -> bool:
        return path in self._held and path.is_dir() and not any(path.iterdir())

    def close(self) -> None:
        """Call this once nothing runs in the sandbox. What the user has put in a placeholder stays."""
        while self._held:
            path, (descriptor, filler) = self._held.popitem()
            with suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if _is_at(descriptor, path):
                    if path.is_dir():
                        path.rmdir()
                    elif path.read_bytes() == filler:
                        path.unlink()
            os.close(descriptor)

    def _try_to_hold(self, path: Path, filler: Filler) -> bool:
        if not os.path.lexists(path):
            _make(path, filler)
        try:
            if not path.lstat().st_mode & stat.S_ISVTX:
                return True
            descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        except FileNotFoundError:
            return False
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        if not _is_at(descriptor, path):
            os.close(descriptor)
            return False
        if not self._held:  # A folder of many repositories needs more than the usual 1,024.
            resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
        self._held[path] = descriptor, filler
        return True


def _make(path: Path, filler: Filler) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        if isinstance(filler, bytes):
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with os.fdopen(os.open(path, flags, stat.S_ISVTX | 0o644), "wb") as file:
                file.write(filler)
        else:
            path.mkdir(stat.S_ISVTX | 0o755)


def _is_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.lstat())
    except FileNotFoundError:
        return False
