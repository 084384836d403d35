"""Finds log files and reads their lines: folders, single files, gzip archives and captured stdout."""

import codecs
import contextlib
import gzip
import io
import sys
import zlib
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

from exitgate.audit.records import FILE_NAME
from exitgate.audit.reshaped import AS_WRITTEN, restored
from exitgate.errors import ExitgateError

STDIN = Path("-")
# Longer lines are not ours, and are read in pieces.
LINE_LIMIT = 1 << 16
BLOCK_BYTES = 1 << 16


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


class Tail:
    """Reads what was appended since the last call, in any file, old or new."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = paths
        self._offsets: dict[Path, int] = {}
        self._read_whole: set[Path] = set()
        self.has_records = False
        self.other_lines = 0
        """How many lines so far were neither a record nor blank."""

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
                file.seek(offset - 1)
                offset += len(file.readline(LINE_LIMIT)) - 1  # `skip` may have cut a line in two.
            unfinished = b""
            while not unfinished and (block := file.read(BLOCK_BYTES) + file.readline(LINE_LIMIT)):
                if not offset and block.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                    raise ExitgateError(f"{path} is UTF-16 text: save it as UTF-8")
                lines = block.split(b"\n")
                if len(lines[-1]) < LINE_LIMIT and not _is_whole(lines[-1], path):
                    unfinished = lines.pop()  # still being written, or torn by a crash
                self._offsets[path] = offset = offset + len(block) - len(unfinished)
                found = [x if x.startswith(AS_WRITTEN) else restored(x, path) for x in lines if x.strip()]
                self.other_lines += found.count(None)
                self.has_records |= any(found)
                yield filter(None, found)


def _is_whole(line: bytes, path: Path) -> bool:
    """Whether a line without a line end is complete. A writer's record ends with its hash or signature."""
    return line.endswith(b'"}') if written_name(path) else line.rstrip().endswith((b"}", b"]"))
