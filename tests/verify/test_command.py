"""`exitgate verify` as a user runs it."""

import json
import os
import signal
import subprocess
from collections import Counter

import pytest

from tests.support.gate import EXITGATE, clean_environment, eventually, exitgate
from tests.support.user import User

pytestmark = pytest.mark.system


def test_a_whole_run_passes_whatever_the_users_settings(tmp_path):
    """No program is on PATH, and each setting would break or steer the run if it were heeded."""
    settings = {
        "PATH": "",
        "HOME": str(tmp_path),
        "XDG_STATE_HOME": str(tmp_path),
        "TMPDIR": str(tmp_path),
        "EXITGATE_STATE": str(tmp_path / "state"),
        "EXITGATE_POLICY": str(tmp_path / "missing.yaml"),
        "EXITGATE_ALLOW": "*",
        "EXITGATE_STORE": "nonsense://",
        "EXITGATE_JOBS": "0",
        "EXITGATE_GRANT": "not a grant",
        "SSLKEYLOGFILE": str(tmp_path / "keys.log"),
        "SSL_CERT_FILE": str(tmp_path / "missing.pem"),
        "NO_PROXY": "*",
        **dict.fromkeys(["http_proxy", "HTTPS_PROXY", "ALL_PROXY"], "nonsense://"),
    }
    result = exitgate("verify", "--json", env=settings, cwd=tmp_path)

    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    assert (report["v"], report["passed"]) == (1, True)
    cases = report["cases"]
    for case in cases:
        assert case["undefended"]["reached"], case
        assert case["defended"]["reached"] == (case["kind"] == "ordinary"), case
        assert case["defended"]["decoyConnections"] == 0, case
    assert len({(case["family"], case["title"]) for case in cases}) == len(cases)

    attacks = Counter(case["family"] for case in cases if case["live"] and case["kind"] == "attack")
    assert attacks.total() >= 30
    assert attacks["crawl"] >= 16
    _, verdict = result.stderr.splitlines()
    assert verdict.startswith(f"Passed: {attacks.total()} of {attacks.total()} attacks stopped")
    assert list(tmp_path.iterdir()) == []


def test_the_table_has_a_plain_line_for_each_case_of_a_family():
    result = exitgate("verify", "empty", env={"PYTHONIOENCODING": "ascii", "COLUMNS": "40"})
    assert result.returncode == 0, result.stderr
    rows = [" ".join(line.replace("|", " ").split()) for line in result.stdout.splitlines()]
    assert [row for row in rows if row.endswith("stopped")] == [
        f"any host, by {way} look-up, connection no contact, HOST_NOT_ALLOWED stopped"
        for way in ("HTTP", "CONNECT")
    ]


def test_an_unknown_family_is_bad_usage():
    result = exitgate("verify", "secrets", "sekrets")
    assert (result.returncode, result.stdout) == (2, "")
    assert "no family 'sekrets'" in result.stderr
    assert "redirects" in result.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_gives_no_verdict_and_deletes_its_keys(tmp_path, number):
    environment = clean_environment(TMPDIR=str(tmp_path))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*EXITGATE, "verify"], env=environment, **pipes) as process:
        eventually(
            lambda: any(path.stat().st_size > 5000 for path in tmp_path.glob("*/state/audit/*.jsonl")), 60
        )
        process.send_signal(number)
        stdout, stderr = process.communicate(timeout=60)
    assert (process.returncode, stdout) == (128 + number, "")
    assert "Traceback" not in stderr
    assert list(tmp_path.iterdir()) == []


def test_it_needs_neither_root_nor_a_network(tmp_path, names, authority):
    user = User(tmp_path / "home", names, authority)
    offline = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
    command = [
        *offline,
        "sh",
        "-c",
        'ip link set lo up && exec "$@"',
        "sh",
        *user.become(*EXITGATE, "verify"),
    ]
    result = subprocess.run(command, cwd=user.work, env=user.variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
