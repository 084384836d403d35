import socket
import subprocess

import pytest

from exitgate.launch.issuer import Issuer
from tests.support.gate import EXITGATE, clean_environment, exitgate


@pytest.fixture
def silent():
    """A port of ours on which nothing listens."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


def probe(proxy, canary, *options, **more):
    return exitgate("probe", "--proxy", proxy, "--canary", canary, "--timeout", "1ms", *options, **more)


def test_it_passes_with_a_grant_and_writes_what_to_trust(serve, silent, tmp_path):
    gate, trust = serve({"auth": "required"}), tmp_path / "trust"
    for options, words in ((), "wants a grant"), (("--grant", "eg1.bad"), "refuses the grant"):
        done = probe(gate.url, silent, "--trust-dir", trust, *options)
        assert (done.returncode, words in done.stderr, trust.exists()) == (1, True, False)
    grant = Issuer.from_state(gate.state).grant("job").token
    assert probe(gate.url, silent, "--trust-dir", trust, env={"EXITGATE_GRANT": grant}).returncode == 0
    assert sorted(file.name for file in trust.iterdir()) == ["bundle.p12", "bundle.pem", "ca.pem"]
    assert (trust / "bundle.pem").read_text().endswith(gate.ca.read_text())


def test_it_holds_for_as_long_as_any_canary_answers(serve, silent):
    gate = serve({})
    with socket.create_server(("127.0.0.1", 0)) as canary:
        port = canary.getsockname()[1]
        done = probe(gate.port, silent, "--canary", port)
        assert (done.returncode, done.stdout) == (1, "")
        assert f"must not start: the canary at 127.0.0.1:{port} answers" in done.stderr
        command = [*EXITGATE, "probe", "--proxy", gate.url, "--canary", str(port)]
        held = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=clean_environment())
        assert held.stderr.readline().startswith("Holding: the canary")
    with held:
        assert held.wait(60) == 0


def test_a_canary_that_cannot_be_tried_is_not_a_blocked_one(serve):
    done = probe(serve({}).port, "no..name:1")
    assert done.returncode == 1
    assert "cannot be tried" in done.stderr


def test_only_exitgate_counts_as_the_proxy(origin, silent):
    for proxy, words in (silent, "does not answer"), (origin.port, "is not Exitgate"):
        done = probe(proxy, silent)
        assert done.returncode == 1
        assert words in done.stderr


def test_a_bad_option_is_a_usage_error(silent):
    done = probe(silent, "exitgate")
    assert done.returncode == 2
    assert "--canary: cannot read" in done.stderr
