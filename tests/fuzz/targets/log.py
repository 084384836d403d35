"""The log's reader and verifier: damage is survived, stays inert on a terminal, and never verifies."""

import contextlib
import tempfile
from pathlib import Path

from exitgate.audit.display import csv_cell, report_text, stats_text, table_row
from exitgate.audit.reader import read_requests
from exitgate.audit.stats import add_up
from exitgate.audit.verifier import verify
from exitgate.audit.writer import RequestLog
from exitgate.errors import ExitgateError
from tests.support import audit

_FOLDER = tempfile.TemporaryDirectory()
FOLDER = Path(_FOLDER.name)


def write_a_log():
    log = RequestLog(FOLDER, audit.KEY)
    audit.allowed(log)
    audit.refused(log, path=f"/{audit.HOSTILE}")
    log.close()
    return audit.files(FOLDER)[0]


FILE = write_a_log()
WRITTEN = list(read_requests([FOLDER]))
SUMMARY = (
    b'{"v":1,"type":"event","event":"requests_summarised","time":"2026-01-01T00:00:00.000Z","client":"a",'
    b'"count":2,"first":"2026","last":"2026","decisions":{"deny":2},"codes":{"X":2},"hosts":{"h":2}}\n'
)
SEEDS = [FILE.read_bytes(), *FILE.read_bytes().splitlines(keepends=True), SUMMARY]
WORDS = ["null", "[]", "{}", "true", "-1", "1e999", "9" * 400, '"\\u001b"', '"\\ud800"', '"event":', "\n"]


def check(data):
    FILE.write_bytes(data)
    with contextlib.suppress(ExitgateError):
        records = list(read_requests([FOLDER], events=True))
        shown = [table_row(record, colour=False) for record in records]
        requests = [record for record in records if "event" not in record]
        shown += [csv_cell(value) for record in requests for value in record.values()]
        report = verify([FOLDER], [audit.PUBLIC_KEY])
        shown += (stats_text(add_up(records, top=5)) + report_text(report)).split("\n")
        assert not any(control in line for line in shown for control in "\x1b\x9b\r\n\u202e")
        assert report.problems or report.notes or not data or requests == WRITTEN
