"""Chooses the log files to delete.

Files go strictly oldest first, so one signed name accounts for every deletion up to it.
"""

import contextlib
import fcntl
import time
from pathlib import Path

from exitgate.audit.chain import log_names


def overdue(folder: Path, keep_seconds: float | None, keep_bytes: int | None) -> list[Path]:
    """The oldest files, as far as they are past their age or over the size cap."""
    files = []
    for name in log_names(folder):
        with contextlib.suppress(FileNotFoundError):  # another writer got there first
            files.append((folder / name, (folder / name).stat()))
    total = sum(status.st_size for _, status in files)
    chosen = []
    for path, status in files:
        too_old = keep_seconds is not None and status.st_mtime < time.time() - keep_seconds
        if not (too_old or (keep_bytes is not None and total > keep_bytes)):
            break
        chosen.append(path)
        total -= status.st_size
    return chosen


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
