import contextlib
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from exitgate.audit import records, throttle, writer
from exitgate.audit.reader import read_requests
from exitgate.audit.stats import add_up
from exitgate.audit.verifier import verify
from exitgate.audit.writer import RequestLog
from exitgate.config.keys import private_pem
from exitgate.policy.codes import Code, Refusal
from tests.support.audit import HOSTILE, KEY, PUBLIC_KEY, allowed, entry, files, raw_records, refused

CHILD = """
import os, sys, pathlib
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from exitgate.audit.entry import Entry
from exitgate.audit.writer import RequestLog
key = load_pem_private_key(sys.argv[2].encode(), None)
log = RequestLog(pathlib.Path(sys.argv[1]), key, stdout=True, rotate_bytes=50_000)
"""


def child(folder, script, stdout=subprocess.DEVNULL):
    command = [sys.executable, "-c", CHILD + script, folder, private_pem(KEY)]
    return subprocess.Popen(command, stdout=stdout)


@contextlib.contextmanager
def disk_full_at(size):
    """The kernel writes what fits and then fails, as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def age(paths, days):
    for path in paths:
        os.utime(path, (time.time() - days * 86_400,) * 2)


def events(folder, name):
    return [record for record in raw_records(folder) if record.get("event") == name]


def test_a_killed_process_hides_no_request(tmp_path):
    process = child(tmp_path, "log.begin(Entry(url='https://ok.test/')); os.kill(os.getpid(), 9)")
    assert process.wait() == -signal.SIGKILL
    [request] = read_requests([tmp_path])
    assert (request["url"], request["decision"], request["finished"]) == ("https://ok.test/", "allow", False)
    assert verify([tmp_path], [PUBLIC_KEY]).ok


def test_processes_share_a_folder_and_a_stdout(tmp_path):
    script = "for _ in range(200):\n e = Entry(url='é' * 3000); log.begin(e); log.finish(e)\nlog.close()"
    read_end, write_end = os.pipe()
    children = [child(tmp_path / "log", script, write_end) for _ in range(3)]
    os.close(write_end)
    with os.fdopen(read_end, "rb") as pipe:
        (tmp_path / "stdout").write_bytes(pipe.read())
    assert [process.wait() for process in children] == [0, 0, 0]
    for source in (tmp_path / "log", tmp_path / "stdout"):
        report = verify([source], [PUBLIC_KEY])
        assert (report.problems, report.notes, len(report.heads)) == ([], [], 3)
        assert len(list(read_requests([source]))) == 600


def test_a_closed_stdout_refuses_requests(tmp_path):
    script = "r, w = os.pipe(); os.close(r); os.dup2(w, 1)\ntry: log.begin(Entry())\n"
    assert child(tmp_path, script + "except Exception as e: sys.exit(e.code.status - 500)").wait() == 3


@pytest.mark.parametrize("room", [0, 1, 300])
def test_a_full_disk_refuses_and_then_recovers(tmp_path, room):
    log = RequestLog(tmp_path, KEY)
    in_flight, turned_away = entry(), entry()
    log.begin(in_flight)
    with disk_full_at(files(tmp_path)[0].stat().st_size + room):
        for request in (turned_away, entry()):
            with pytest.raises(Refusal) as refusal:
                log.begin(request)
            request.code = refusal.value.code
            log.finish(request)
        in_flight.status = 200
        log.finish(in_flight)
        log.event("policy_loaded")
        log.tick()
        assert not log.healthy
    allowed(log)
    assert log.healthy
    log.close()
    outcomes = [request["code"] or request["status"] for request in read_requests([tmp_path])]
    assert outcomes == [200, Code.AUDIT_UNAVAILABLE, Code.AUDIT_UNAVAILABLE, 200]
    report = verify([tmp_path], [PUBLIC_KEY])
    assert (report.problems, report.notes) == ([], [])


def test_a_long_outage_holds_bounded_memory_and_counts_the_rest(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "MAX_WAITING", 5)
    log = RequestLog(tmp_path, KEY)
    with disk_full_at(1):
        for _ in range(20):
            refused(log)
        log.event("policy_loaded")
    log.close()
    assert len(list(read_requests([tmp_path]))) == 5
    assert events(tmp_path, "requests_summarised")[0]["count"] == 15
    assert events(tmp_path, "events_lost")[0]["count"] == 1


def test_a_folder_that_cannot_be_made_refuses_until_it_can(tmp_path):
    (tmp_path / "audit").touch()
    log = RequestLog(tmp_path / "audit", KEY)
    with pytest.raises(Refusal):
        log.begin(entry())
    (tmp_path / "audit").unlink()
    log.tick()
    assert log.healthy


@pytest.mark.parametrize(
    "lose", [shutil.rmtree, lambda folder: files(folder)[0].unlink(), lambda f: files(f)[0].write_text("")]
)
def test_a_lost_file_is_replaced_before_the_next_request_and_the_loss_shows(tmp_path, lose):
    folder = tmp_path / "audit"
    log = RequestLog(folder, KEY)
    allowed(log)
    lose(folder)
    request = entry()
    log.begin(request)
    assert [found["id"] for found in read_requests([folder])] == [request.id]
    assert [problem.kind for problem in verify([folder], [PUBLIC_KEY]).problems] == ["missing"]


@pytest.mark.parametrize("text", ["x" * 100_000, "😀" * 9000, "\0" * 9000, "\ud800" * 9000, HOSTILE], ids=len)
def test_any_text_makes_one_bounded_ascii_line(tmp_path, text):
    log = RequestLog(tmp_path, KEY)
    names = ("client", "source", "method", "url", "address", "rule", "profile", "redirected_from", "detail")
    request = allowed(log, text, secrets=[text] * 100, **dict.fromkeys(names, text))
    log.event("odd", seq=text, hash=object(), nested={text: [[text]]}, huge=10**30)
    log.close()
    for line in files(tmp_path)[0].read_text("ascii").splitlines():
        assert len(line) < records.MAX_LINE
        assert line.isprintable()
    assert [found["id"] for found in read_requests([tmp_path])] == [request.id]
    assert verify([tmp_path], [PUBLIC_KEY]).ok


def test_credentials_never_reach_the_file(tmp_path):
    log = RequestLog(tmp_path, KEY)
    url = "https://u:hunter2@ok.test/?page=2&api_key=hunter2"
    allowed(log, url=url, redirected_from=url, detail=f"led to {url}")
    log.event("shell", url=url)
    text = files(tmp_path)[0].read_text()
    assert "hunter2" not in text
    assert "page=2" in text


def test_a_flood_of_refusals_is_counted_and_spares_other_clients(tmp_path):
    log = RequestLog(tmp_path, KEY)
    for number in range(3000):
        log.finish(entry(f"{number}.test", code=Code.HOST_NOT_ALLOWED, client="noisy"))
    refused(log, client="quiet")
    allowed(log, client="noisy")
    log.close()
    found = list(read_requests([tmp_path]))
    [summary] = events(tmp_path, "requests_summarised")
    assert throttle.BURST <= len(found) < 1000
    assert len(found) + summary["count"] == 3002
    assert summary["codes"] == {"HOST_NOT_ALLOWED": summary["count"]}
    assert len(summary["hosts"]) == throttle.MAX_HOSTS + 1
    assert [(r["client"], r["decision"]) for r in found[-2:]] == [("quiet", "deny"), ("noisy", "allow")]


def test_polling_the_gate_is_not_counted_as_refused_and_hides_no_refusal(tmp_path):
    log = RequestLog(tmp_path, KEY)
    for _ in range(1000):
        log.finish(entry("exitgate.internal", decision="allow"))
    request = refused(log)
    log.close()
    assert list(read_requests([tmp_path]))[-1]["id"] == request.id
    assert add_up(read_requests([tmp_path], events=True), 1)["decisions"] == {"allow": 1000, "deny": 1}


def test_on_a_nearly_full_disk_only_the_busy_client_is_held_back(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1 << 20, total=1 << 30))
    log = RequestLog(tmp_path, KEY)
    log.tick()
    with pytest.raises(Refusal, match="AUDIT_UNAVAILABLE"):
        [allowed(log, client="noisy") for _ in range(3000)]
    assert allowed(log, client="quiet").begun


def test_allowed_traffic_rotates_no_history_away_by_default(tmp_path):
    log = RequestLog(tmp_path, KEY, rotate_bytes=5000)
    for _ in range(100):
        allowed(log)
        log.tick()
    assert len(files(tmp_path)) > 10
    assert len(list(read_requests([tmp_path]))) == 100


def test_retention_deletes_old_files_and_says_so(tmp_path):
    old = RequestLog(tmp_path, KEY, rotate_bytes=3000)
    for _ in range(10):
        allowed(old)
    old.close()
    before = files(tmp_path)
    age(before[:2], 91)
    (tmp_path / "notes.jsonl").write_text("{}\n")
    age([tmp_path / "notes.jsonl"], 91)
    RequestLog(tmp_path, KEY).tick()
    assert [path.exists() for path in before[:3]] == [False, False, True]
    assert (tmp_path / "notes.jsonl").exists()
    assert [event["through"] for event in events(tmp_path, "files_deleted")] == [before[1].name]
    assert verify([tmp_path], [PUBLIC_KEY]).ok
    before[2].unlink()
    assert not verify([tmp_path], [PUBLIC_KEY]).ok


def test_retention_leaves_a_file_that_another_writer_has_open(tmp_path):
    idle = RequestLog(tmp_path, KEY)
    [file] = files(tmp_path)
    age([file], 91)
    RequestLog(tmp_path, KEY).tick()
    assert file.exists()
    idle.close()


def test_a_size_cap_holds_with_two_writers_and_the_rest_verifies(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "RETENTION_SECONDS", 0)
    idle, busy = (RequestLog(tmp_path, KEY, rotate_bytes=4000, keep_bytes=30_000) for _ in range(2))
    for _ in range(150):
        allowed(busy)
        busy.tick()
        idle.tick()
    assert 20_000 < sum(file.stat().st_size for file in files(tmp_path)) < 40_000
    assert verify([tmp_path], [PUBLIC_KEY]).problems == []


def test_a_tick_signs_what_is_new_and_only_that(tmp_path):
    log = RequestLog(tmp_path, KEY)
    allowed(log)
    log.tick()
    log.tick()
    lines = files(tmp_path)[0].read_text().splitlines()
    assert [json.loads(line)["type"] for line in lines] == ["signed", "begin", "end", "signed"]
