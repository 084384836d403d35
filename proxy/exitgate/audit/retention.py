"""Chooses the log files to delete.

Files go strictly oldest first, so one signed name accounts for every deletion up to it.
"""

import contextlib
import fcntl
import time
from pathlib import Path

from exitgate.audit import bodies
from exitgate.audit.chain import log_names


def overdue(folder: Path, keep_seconds: float | None, keep_bytes: int | None) -> list[Path]:
    """The oldest files, as far as they are past their age or over the size cap."""
    files = []
    for name in log_names(folder):
        with contextlib.suppress(FileNotFoundError):  # another writer got there first
            path, status = folder / name, (folder / name).stat()
            files.append((path, status.st_mtime, status.st_size + _bodies_size(path)))
    total = sum(size for _, _, size in files)
    chosen = []
    for path, changed, size in files:
        too_old = keep_seconds is not None and changed < time.time() - keep_seconds
        if not (too_old or (keep_bytes is not None and total > keep_bytes)):
            break
        chosen.append(path)
        total -= size
    return chosen


def _bodies_size(path: Path) -> int:
    try:
        return bodies.beside(path).stat().st_size
    except FileNotFoundError:
        return 0


def is_closed(path: Path) -> bool:
    """Whether no writer has the file open."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        pass  # gone already, or a volume without locks, where a writer notices the loss and carries on
    return True
