"""Checks the log's chains and signatures, with public keys alone, and says where they break."""

import base64
import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import orjson
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from exitgate.audit import records
from exitgate.audit.findings import MAX_FINDINGS, Finding, Head, Kind, Report
from exitgate.audit.records import Record
from exitgate.audit.reshaped import RECORD_START, record_in
from exitgate.audit.sources import (
    LINE_LIMIT,
    lines_of,
    log_files,
    opening,
    written_name,
)

_LINK = re.compile(
    rb',"writer":"([0-9a-f]{12})","seq":(\d{1,18})(),"hash":"([0-9a-f]{64})"'
    rb'(?:,"sig":"([A-Za-z0-9+/]{85}[AQgw]==)")?\}\r?\n?'
)
_HEADERS = ("writer_started", "file_opened")


@dataclass(slots=True)
class _Writer:
    """How far one chain has been followed."""

    id: str
    seq: int = 0
    hash: bytes = records.GENESIS
    file: str = ""
    place: tuple[Path, int] = (Path(), 0)
    signed_seq: int = 0
    unsigned: int = 0
    bad_signature: bool = False
    last_event: str | None = None
    gaps: list[tuple[range, Finding]] = field(default_factory=list)


def verify(paths: Sequence[Path], keys: Sequence[bytes], heads: Sequence[Head] = ()) -> Report:
    """Check every file under `paths` against raw Ed25519 public keys.

    `heads`, from an earlier report, must still be in their chains.
    """
    return _Verifier(paths, keys, heads).run()


class _Verifier:
    def __init__(self, paths: Sequence[Path], keys: Sequence[bytes], heads: Sequence[Head]) -> None:
        self._paths = paths
        self._keys = [Ed25519PublicKey.from_public_bytes(key) for key in keys]
        self._awaited = {(head.writer, head.seq): head for head in heads}
        self._report = Report()
        self._writers: dict[str, _Writer] = {}
        self._read: set[Path] = set()
        self._present: set[str] = set()
        self._witnessed: dict[str, tuple[Path, int]] = {}
        self._deleted_through = ""
        self._place = Path(), 0
        self._damaged = False

    def run(self) -> Report:
        for path in log_files(self._paths):
            self._check_file(path)
        # A gate may be running: what it created or deleted during the check is not missing.
        late = set()
        for path in set(log_files(self._paths)) - self._read:
            with opening(path):
                if path.stat().st_size:
                    late.add(written_name(path) or "")
        for writer in self._writers.values():
            self._check_end(writer, late)
        for name, place in self._witnessed.items():
            self._place = place
            if name not in self._present and name not in late and name > self._deleted_through:
                self._find("missing", f"{name} is missing or empty, and retention did not delete it")
        for head in self._awaited.values():
            if head.file > self._deleted_through:
                self._place = Path(head.file), 0
                self._find("cut", f"writer {head.writer} once reached record {head.seq}, which is gone")
        return self._report

    def _find(self, kind: Kind, message: str) -> Finding:
        path, line = self._place
        return self._report.add(Finding(kind=kind, file=str(path), line=line, message=message))

    def _in_folder(self) -> bool:
        """Whether the current file came from a folder, which should be complete, or was named alone."""
        return self._place[0] not in self._paths

    def _check_file(self, path: Path) -> None:
        self._report.files += 1
        name = written_name(path)
        for number, raw in enumerate(lines_of(path), 1):
            self._read.add(path)
            self._place = path, number
            # A capture also holds other output. A writer's own file holds nothing but records.
            line = raw if name else record_in(raw, path)
            if line is None:
                continue
            link = _LINK.fullmatch(line, max(0, line.rfind(b',"writer":"')))
            if link and line.startswith(RECORD_START):
                self._check_record(line, link, name)
                self._damaged = False
            elif len(line) < LINE_LIMIT and not line.endswith(b"\n"):
                self._find("torn", "the last line is incomplete, as a crash or a write in progress leaves it")
            else:
                if number == 1:
                    record_in(raw, path)  # refuses a newer format
                self._find("edited", "this line is not a record")
                self._damaged = True
        if name and not path.exists():
            self._deleted_through = max(self._deleted_through, name)

    def _check_record(self, line: bytes, link: re.Match[bytes], name: str | None) -> None:
        self._report.records += 1
        writer_id, seq, digest = link[1].decode(), int(link[2]), link[4]
        if name and f"-{writer_id}-" not in name:
            self._find("inserted", f"this record is from another writer, {writer_id}")
            return
        writer = self._writers.get(writer_id) or self._writers.setdefault(writer_id, _Writer(writer_id))
        signed = line.startswith(records.SIGNED_START)
        event = _fields(line) if signed else {}
        if seq <= writer.seq:
            self._out_of_place(writer, seq, digest)
            return
        previous = self._predecessor(writer, seq, event)
        intact = previous is not None and records.link(previous, line[: link.start(3)]) == digest
        if previous is not None and not intact:
            self._find("edited", f"record {seq}, or the hash before it, is not what was written")
        writer.seq, writer.hash, writer.place, writer.last_event = seq, digest, self._place, None
        if signed or link[5]:
            if self._check_signature(writer, link[5] if signed else None) and intact:
                self._believe(writer, event)
        else:
            writer.unsigned += 1
            if writer.unsigned == records.MAX_UNSIGNED + 1:
                self._find("forged", f"over {records.MAX_UNSIGNED} records in a row have no signature")
        if (
            self._awaited
            and (head := self._awaited.pop((writer_id, seq), None))
            and head.hash != digest.decode()
        ):
            self._find("forged", f"record {seq} differs from the chain head that was kept")

    def _out_of_place(self, writer: _Writer, seq: int, digest: bytes) -> None:
        for missing, finding in writer.gaps:
            if seq in missing:
                if finding.kind == "removed":
                    finding.kind = "reordered"
                    finding.message = (
                        f"record {seq} belongs before this line, and is on line {self._place[1]}"
                    )
                return
        self._find("inserted", f"record {seq} appears a second time")
        if seq == writer.seq:
            writer.hash = digest

    def _predecessor(self, writer: _Writer, seq: int, event: Record) -> bytes | None:
        """The hash that record `seq` must build on, or None, with a finding, if records are absent."""
        header = event.get("event") in _HEADERS
        if writer.last_event == "writer_stopped" or (writer.last_event == "file_closed" and not header):
            self._find("inserted", f"record {seq} follows the signed end of its file")
        if seq == writer.seq + 1:
            return writer.hash
        missing = range(writer.seq + 1, seq)
        span = (
            f"record {missing[0]} is" if len(missing) == 1 else f"records {missing[0]} to {missing[-1]} are"
        )
        if header and (after := str(event.get("after"))) not in self._present:
            if self._in_folder() or writer.seq:
                self._witnessed.setdefault(after, self._place)  # fine if retention turns out to cover it
            else:
                self._find("partial", f"{span} in files that were not given")
        elif not writer.seq and not self._in_folder() and not written_name(self._place[0]):
            self._find("partial", f"{span} from before this capture began")
        elif not (self._damaged and len(missing) == 1):
            finding = self._find("removed", f"{span} missing before this line")
            if len(writer.gaps) < MAX_FINDINGS:
                writer.gaps.append((missing, finding))
        return str(event.get("prev")).encode() if header else None

    def _check_signature(self, writer: _Writer, signature: bytes | None) -> bool:
        writer.unsigned = 0
        for key in self._keys if signature else ():
            with contextlib.suppress(InvalidSignature):
                key.verify(base64.b64decode(signature or b""), records.signed_message(writer.hash))
                writer.signed_seq = writer.seq
                return True
        if not writer.bad_signature:  # every later signature of a rewritten chain fails too
            writer.bad_signature = True
            self._find(
                "forged",
                f"the signature fails: something after record {writer.signed_seq} was rewritten"
                if writer.signed_seq
                else "the signature fails: the file was rewritten, or this is not its writer's public key",
            )
        return False

    def _believe(self, writer: _Writer, event: Record) -> None:
        """Take in what a correctly signed record says."""
        writer.last_event = event["event"]
        if event["event"] in _HEADERS:
            writer.file = event["file"]
            self._present.add(event["file"])
        elif event["event"] == "files_deleted":
            self._deleted_through = max(self._deleted_through, event["through"])
        if self._in_folder():
            for name in event.get("saw", ()):
                self._witnessed.setdefault(name, self._place)

    def _check_end(self, writer: _Writer, late: set[str]) -> None:
        self._place = writer.place
        if writer.bad_signature:
            self._present.update(filter(None, (written_name(p) for p in self._read if writer.id in p.name)))
        elif not writer.signed_seq:
            self._find("forged", f"no record of writer {writer.id} is signed")
        elif writer.last_event == "file_closed":
            if not self._in_folder():
                self._find("partial", "the chain goes on in a file that was not given")
            elif not any(writer.id in name for name in late) and writer.file > self._deleted_through:
                self._find("missing", "the file that follows this one is missing or empty")
        elif writer.last_event != "writer_stopped":
            unsigned = f", and its last {writer.unsigned} records are not signed" if writer.unsigned else ""
            self._find("open", f"writer {writer.id} is running, was killed or was cut off here{unsigned}")
        self._report.heads.append(
            Head(
                writer=writer.id,
                file=writer.file or self._place[0].name,
                seq=writer.seq,
                hash=writer.hash.decode(),
            )
        )


def _fields(line: bytes) -> Record:
    try:
        fields: Record = orjson.loads(line)
    except ValueError:
        return {}  # its hash cannot match either, which is what gets reported
    return fields
