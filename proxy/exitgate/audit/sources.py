"""Finds log files and reads their lines: folders, single files, gzip archives and captured stdout."""

import contextlib
import gzip
import io
import re
import sys
import zlib
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

from exitgate.audit.records import FILE_NAME, VERSION
from exitgate.errors import ExitgateError

STDIN = Path("-")
RECORD_START = b'{"v":%d,' % VERSION
# Longer lines are not ours, and are read in pieces.
LINE_LIMIT = 1 << 16
BLOCK_BYTES = 1 << 16

# Container runtimes put a name or a time before each line. A prefix has no quote, so that a record
# quoted inside another message is not taken for one.
_RECORD = re.compile(rb'[^"\'{]{0,256}(\{"v":(\d{1,9}),"type":.*)', re.DOTALL)


def written_name(path: Path) -> str | None:
    """The name that a writer gave this file, or None if it is a capture."""
    name = path.name.removesuffix(".gz")
    return name if FILE_NAME.fullmatch(name) else None


def log_files(paths: Sequence[Path]) -> list[Path]:
    """Every file under `paths`, once: captures in the order given, then writers' files, oldest first."""
    found: dict[Path, Path] = {}
    for path in paths:
        if path.is_dir():
            root = path.resolve()
            with opening(path):
                next(path.iterdir(), None)  # `rglob` takes an unreadable folder for an empty one
            for file in sorted(path.rglob("*.jsonl*")):
                if file.name.endswith((".jsonl", ".jsonl.gz")) and file.is_file():
                    found.setdefault(root / file.relative_to(path), file)
        else:
            found.setdefault(path.resolve(), path)
    return sorted(found.values(), key=lambda file: written_name(file) or "")


@contextlib.contextmanager
def opening(path: Path) -> Iterator[None]:
    """Turn a failure to read `path` into a message. A file that retention just took is no failure."""
    try:
        yield
    except FileNotFoundError:
        pass
    except (OSError, EOFError, zlib.error) as error:
        raise ExitgateError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error


def lines_of(path: Path) -> Iterator[bytes]:
    with opening(path), _open(path) as file:
        yield from iter(partial(file.readline, LINE_LIMIT), b"")


def _open(path: Path) -> io.BufferedIOBase:
    if path == STDIN:
        return open(sys.stdin.fileno(), "rb", closefd=False)
    return gzip.open(path) if path.suffix == ".gz" else path.open("rb")


def record_in(line: bytes, path: Path) -> bytes | None:
    """The record on a line, without what a container runtime put before it."""
    if line.startswith(RECORD_START):
        return line
    match = _RECORD.match(line)
    if match and int(match[2]) > VERSION:
        raise ExitgateError(
            f"{path} holds log format {int(match[2])}, and this Exitgate reads format {VERSION}. Upgrade it."
        )
    return match[1] if match else None


class Tail:
    """Reads what was appended since the last call, in any file, old or new."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = paths
        self._offsets: dict[Path, int] = {}
        self._read_whole: set[Path] = set()

    def skip(self, *, before: float = 0.0, keep_bytes: int = sys.maxsize) -> bool:
        """Pass over writers' files last changed `before`, and all but their newest `keep_bytes`.

        Return whether the byte limit left anything out.
        """
        files = []
        for path in log_files(self._paths):
            with opening(path):
                if FILE_NAME.fullmatch(path.name):
                    files.append((path, path.stat()))
        wanted = [(path, status) for path, status in files if status.st_mtime >= before]
        self._offsets = {path: status.st_size for path, status in files}
        cut = sum(status.st_size for _, status in wanted) > keep_bytes
        # Writers run side by side, so those that wrote within the same minute share what is left.
        minutes: dict[float, list[Path]] = {}
        for path, status in wanted:
            minutes.setdefault(status.st_mtime // 60, []).append(path)
        for _, group in sorted(minutes.items(), reverse=True):
            for index, path in enumerate(sorted(group, key=self._offsets.__getitem__)):
                share = min(self._offsets[path], keep_bytes // (len(group) - index))
                self._offsets[path] -= share
                keep_bytes -= share
        return cut

    def records(self) -> Iterator[bytes]:
        return chain.from_iterable(self._blocks())

    def _blocks(self) -> Iterator[Iterable[bytes]]:
        files = log_files(self._paths)
        self._offsets = {path: self._offsets.get(path, 0) for path in files}
        for path in files:
            if path == STDIN or path.suffix == ".gz" or path.is_fifo():
                if path not in self._read_whole:
                    self._read_whole.add(path)
                    yield from self._read(path, 0)
                continue
            size = offset = self._offsets[path]
            with opening(path):
                size = path.stat().st_size
            if size != offset:
                yield from self._read(path, offset if size > offset else 0)

    def _read(self, path: Path, offset: int) -> Iterator[Iterable[bytes]]:
        with opening(path), _open(path) as file:
            if offset:
                file.seek(offset)
            unfinished = b""
            while not unfinished and (block := file.read(BLOCK_BYTES) + file.readline(LINE_LIMIT)):
                lines = block.split(b"\n")
                if not lines[-1].endswith(b'"}') and len(lines[-1]) < LINE_LIMIT:
                    unfinished = lines.pop()  # still being written, or torn by a crash
                self._offsets[path] = offset = offset + len(block) - len(unfinished)
                yield filter(None, [x if x.startswith(RECORD_START) else record_in(x, path) for x in lines])
