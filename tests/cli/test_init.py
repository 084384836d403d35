import json

import pytest

from exitgate.config.load import load_policy
from tests.support.gate import exitgate
from tests.support.traffic import admits

ANSWERS = {
    "python3": "https://index.test/simple files.test",
    "pip": "global.extra-index-url='\\nhttps://me:hunter22@mirror.test:8443/simple file:///wheels'",
    "uv": "--index-url http://127.0.0.1:3141/root/\n--extra-index-url https://[broken/",
    "npm": json.dumps({"registry": "https://npm.test/?key=hunter22", "@acme:registry": "https://acme.test/"}),
}
DOWNLOADS = [
    "https://index.test/simple/a/",
    "https://files.test/a.whl",
    "https://mirror.test:8443/files/a.whl",
    "http://127.0.0.1:3141/root/a/",
    "https://npm.test/a",
    "https://acme.test/@acme%2fa",
]


@pytest.fixture
def init(tmp_path):
    def run(*options, answers=ANSWERS):
        for name, answer in answers.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n/bin/cat <<'END'\n{answer}\nEND\n")
            (tmp_path / name).chmod(0o755)
        result = exitgate("init", "--state", tmp_path / "state", *options, env={"PATH": str(tmp_path)})
        assert result.returncode == 0, result.stderr
        return result, tmp_path / "state/policy.yaml"

    return run


def test_indexes_are_offered_and_admitted_only_on_request(init):
    result, path = init()
    assert "offers read-only rules for index.test, mirror.test" in result.stderr
    assert not any(admits(load_policy(path), url) for url in DOWNLOADS)
    before = path.read_text()
    assert "host: npm.test" in init("--package-indexes")[0].stdout
    assert path.read_text() == before


def test_admitted_indexes_are_read_only_and_hold_no_password(init):
    _, path = init("--package-indexes")
    policy = load_policy(path)
    assert [url for url in DOWNLOADS if admits(policy, url)] == DOWNLOADS
    assert not any(admits(policy, f"PUT {url}") for url in DOWNLOADS)
    assert "hunter22" not in path.read_text()
    assert "PIP_EXTRA_INDEX_URL=https://mirror.test:8443/simple" in policy.default.sandbox[0].variables


def test_the_starter_policy_is_confined_without_any_tool(init):
    policy = load_policy(init(answers={})[1])
    assert (policy.default.sandbox[0].write, policy.document.allow) == ((".",), ())
