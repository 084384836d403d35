"""What the first release stored opens whole. That release is taken from git's history, and really run."""

import io
import json
import subprocess
import tarfile
from pathlib import Path

import pytest

from exitgate.brief.model import BriefInput
from exitgate.verify.mocks.origin import Reply
from tests.support import valkey
from tests.support.gate import EXITGATE, clean_environment, code, eventually, exitgate, local
from tests.support.programs import need
from tests.support.stores import store_of

pytestmark = pytest.mark.system

RELEASE = "0df3e2b"
PAGE = Reply(b"<title>Tides</title><p>The tide turns twice a day.</p>", headers={"Content-Type": "text/html"})


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    need("git")
    command = ["git", "-C", Path(__file__).parents[2], "archive", RELEASE, "proxy", "addons", "deploy"]
    archived = subprocess.run(command, capture_output=True)
    if archived.returncode:
        pytest.skip(f"this checkout lacks the commit {RELEASE}: fetch the whole history")
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(fileobj=io.BytesIO(archived.stdout)) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(params=["sqlite", "valkey"])
def store(request, release, tmp_path, monkeypatch):
    """A Valkey has the users that the release shipped, since nobody edits those for an upgrade."""
    monkeypatch.setattr(valkey, "SHIPPED", release / "deploy/helm/exitgate/files/valkey")
    with store_of(request.param, tmp_path) as store:
        yield store


def objects(*arguments, **options):
    return [json.loads(line) for line in exitgate(*arguments, check=True, **options).stdout.splitlines()]


def test_the_state_folder_log_grants_and_store_open_whole(release, store, serve, tls_origin):
    old = {"PYTHONPATH": f"{release}/proxy:{release}/addons"}
    state, shared = ("--state", store.state.path), store.options()
    policy = {"allow": [local("ok.test", tls_origin, capture=True)]}
    tls_origin.routes["*"], url = PAGE, tls_origin.url("ok.test", "/tides")

    def start(**options):
        return serve(policy, "--no-worker", *shared, state=store.state.path, **options)

    def briefs(**options):
        return objects("briefs", "--json", *shared, **options)

    def convert_until(count, **options):
        command = [*EXITGATE, "worker", "--jobs", "1", *store.options("worker")]
        with subprocess.Popen(command, env=clean_environment(**options.get("env", {}))) as worker:
            try:
                eventually(lambda: len(briefs(**options)) == count, 100)
            finally:
                worker.terminate()

    with start(env=old) as gate:
        assert gate.children("exitgate_addons"), "this is not the release's gate"
        terms = ("--ttl", "1h", "--allow", f"ok.test:{tls_origin.port}", "--max-requests", 6, "--json")
        grant, revoked = (
            objects("grant", *state, "--client", name, *terms, env=old)[0] for name in ("kept", "revoked")
        )
        exitgate("revoke", revoked["id"], *shared, env=old, check=True)
        client = gate.client(grant["grant"])
        converted = client.get(url).headers["X-Exitgate-Id"]
        convert_until(1, env=old)
        queued = [client.get(url).headers["X-Exitgate-Id"] for _ in range(3)]
        assert code(client.get(url.replace("ok.test", "other.test").replace("https", "http")))
        gate.record(host="other.test")
    old_ca, old_log, old_briefs = (
        gate.ca.read_bytes(),
        objects("log", "--json", *state, env=old),
        briefs(env=old),
    )

    assert len(old_log) >= 5
    for was, now in zip(old_log, objects("log", "--json", *state), strict=True):
        assert was.items() <= now.items()
    assert briefs() == old_briefs
    assert json.loads(BriefInput.model_validate(old_briefs[0]).model_dump_json()) == old_briefs[0]

    with start() as gate:
        assert gate.ca.read_bytes() == old_ca
        client = gate.client(grant["grant"])
        answers = [client.get(url) for _ in range(3)]
        assert [code(answer) for answer in answers] == [None, None, "BUDGET_EXHAUSTED"]
        assert "revoked" in gate.client(revoked["grant"]).get(url.replace("https", "http")).json()["message"]
        convert_until(6)
    new = [answer.headers["X-Exitgate-Id"] for answer in answers[:2]]
    assert [(each["id"], each["title"]) for each in briefs()] == [
        (n, "Tides") for n in (converted, *queued, *new)
    ]
    exitgate("log", "verify", "--strict", *state, check=True)
