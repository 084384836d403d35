"""The files in which each process keeps its metrics, named by prometheus-client after the process's id.

They are sparse and mapped into memory, so on a full volume a process dies of the first page that it adds.
Each process therefore has its room set aside, and leaves it to its successor.
"""

import contextlib
import os
import sys
import threading
from pathlib import Path

lock = threading.Lock()
"""Held while the files are read or renamed, so that a scrape counts each of them once."""


def reserve(folder: Path, pid: int) -> None:
    for path in folder.glob(f"*_{pid}.db"):
        with contextlib.suppress(OSError), path.open("r+b") as file:
            if sys.platform == "linux":
                os.posix_fallocate(file.fileno(), 0, path.stat().st_size)


def hand_over(folder: Path, dead: int, successor: int) -> None:
    """Call this as the successor starts. Counters go on from where they were, and live gauges from zero."""
    with lock:
        for path in folder.glob(f"*_{dead}.db"):
            inherited = path.with_name(path.name.replace(f"_{dead}.db", f"_{successor}.db"))
            with contextlib.suppress(OSError):
                if path.name.startswith("gauge_live"):
                    with path.open("r+b") as file:
                        file.write(bytes(path.stat().st_size))
                if not inherited.exists():
                    path.rename(inherited)
