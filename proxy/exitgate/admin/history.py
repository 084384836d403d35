"""Finds requests anywhere in the log, for what the page does not hold in memory."""

from collections.abc import Callable, Iterable
from operator import itemgetter
from pathlib import Path

import orjson

from exitgate.admin.recent import visible
from exitgate.audit.reader import parse
from exitgate.audit.records import Record, timestamp
from exitgate.audit.reshaped import BEGIN, END
from exitgate.audit.sources import Tail, log_files, opening

_TIME = b'"time":"'
_TIME_LENGTH = len(timestamp(0))


def newest(
    folder: Path,
    count: int,
    wanted: Callable[[Record], bool],
    *,
    before: str = "~",
    holds: Iterable[str] = (),
) -> list[Record]:
    """Return the newest `count` wanted requests that arrived before a time, newest first.

    Lines that lack one of the words in `holds` are passed over without being parsed.
    """
    # Only words that the log spells as they are can be looked for in its bytes.
    words = [w.lower().encode() for w in holds if w.isascii() and orjson.dumps(w)[1:-1] == w.encode()]
    found: dict[str, Record] = {}
    floor = ""  # Once `found` is full, the time of its oldest request.
    for changed, path in _newest_first(folder):
        if changed < floor:
            break
        taken = set()
        for line in _lines(path, floor.encode(), before.encode(), words):
            try:
                record = visible(parse(line, events=False))
            except ValueError:
                continue
            if wanted(record):
                if record["finished"] or record["id"] not in found:
                    found[record["id"]] = record
                taken.add(record["id"])
                if len(taken) > count:
                    break
        kept = sorted(found.values(), key=itemgetter("time"), reverse=True)[:count]
        found = {record["id"]: record for record in kept}
        floor = kept[-1]["time"] if len(kept) == count else ""
    return list(found.values())


def _newest_first(folder: Path) -> list[tuple[str, Path]]:
    """Each file, with a time that none of its requests is later than. A file server's clock may be behind."""
    files = []
    for path in log_files([folder]) if folder.is_dir() else ():
        with opening(path):
            files.append((timestamp(path.stat().st_mtime + 60), path))
    return sorted(files, reverse=True)


def _lines(path: Path, since: bytes, before: bytes, words: list[bytes]) -> list[bytes]:
    timed = []
    for line in Tail([path]).records():
        if line.startswith((BEGIN, END)):
            start = line.find(_TIME) + len(_TIME)
            moment = line[start : start + _TIME_LENGTH]
            if since <= moment < before and all(word in line.lower() for word in words):
                timed.append((moment, line))
    return [line for _, line in sorted(timed, reverse=True)]
