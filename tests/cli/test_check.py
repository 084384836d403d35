"""`check` refuses what the gate would for a request's headers and body."""

import gzip
import json

import pytest

from tests.support.credentials import TOKEN
from tests.support.gate import exitgate

POLICY = {
    "credentials": "refuse",
    "private_terms_file": "terms",
    "allow": [{"host": "ok.test", "methods": ["GET", "POST"]}, {"host": "other.test", "credentials": "flag"}],
}


@pytest.mark.parametrize(
    ("url", "header", "body", "code"),
    [
        (f"ok.test/?note={TOKEN}", f"Authorization: Bearer {TOKEN}", None, "CREDENTIAL_LEAK"),
        ("ok.test", f"X-Note: {TOKEN}", None, "CREDENTIAL_LEAK"),
        ("ok.test", "Content-Encoding: gzip", gzip.compress(TOKEN.encode()), "CREDENTIAL_LEAK"),
        ("ok.test", f"Authorization: Bearer {TOKEN}", b"words", None),
        ("other.test", f"X-Note: {TOKEN}", TOKEN.encode(), None),
        ("ok.test", "X-Note: Nightjar", None, "PRIVATE_TERM"),
        ("ok.test", "X-Nightjar: words", None, "PRIVATE_TERM"),
        ("ok.test", "X-Note: words", b"Nightjar", "PRIVATE_TERM"),
        ("ok.test", "X-HTTP-Method-Override: DELETE", b"words", "METHOD_NOT_ALLOWED"),
    ],
    ids=range(9),
)
def test_check_gives_the_gates_code(tmp_path, url, header, body, code):
    (tmp_path / "terms").write_text("Nightjar\n")
    (tmp_path / "policy.json").write_text(json.dumps(POLICY))
    (tmp_path / "body").write_bytes(body or b"")
    data = ["--data", "body"] if body else []
    done = exitgate(
        "check", url, "--policy", "policy.json", "--header", header, *data, "--json", cwd=tmp_path
    )
    assert (done.returncode, json.loads(done.stdout)["code"]) == (1 if code else 0, code)
    assert TOKEN not in done.stdout
