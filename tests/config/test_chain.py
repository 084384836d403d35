"""A CA that is an intermediate of the operator's own, and the leaves that it signs."""

import time
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec

from exitgate.config import keys
from exitgate.config.certificates import pem
from exitgate.config.chain import check_chain, read_chain
from exitgate.config.leaves import Leaves
from exitgate.config.state import State
from exitgate.errors import ExitgateError
from exitgate.policy.names import parse_host
from tests.support.gate import exitgate, local


def authority(name, issuer=None, *, ca=True, below=None, signs=True, days=30):
    key, subject = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string(f"CN={name}")
    issuer_name, issuer_key = (issuer[0].subject, issuer[1]) if issuer else (subject, key)
    now = datetime.now(UTC)
    builder = (
        x509.CertificateBuilder(issuer_name, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=9))
        .not_valid_after(now + timedelta(days=days))
        .add_extension(x509.BasicConstraints(ca, below), critical=True)
        .add_extension(x509.KeyUsage(True, False, False, False, False, signs, True, False, False), True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer_key.public_key()), False)
    )
    return builder.sign(issuer_key, hashes.SHA256()), key


def state_with(folder, own, *others):
    state = State(folder / "state")
    state.path.mkdir(exist_ok=True)
    keys.write_private_key(state.ca_key, own[1])
    state.ca_cert.write_bytes(b"".join(pem(each[0]) for each in (*others, own)))
    return state


def test_a_client_needs_only_the_root(serve, tls_origin, tmp_path):
    middle = authority("middle", root := authority("root"))
    state = state_with(tmp_path, authority("gate", middle), root, authority("middle"), middle)
    (tmp_path / "root.pem").write_bytes(pem(root[0]))
    gate = serve({"allow": [local("ok.test", tls_origin)]}, state=state.path)
    for trust in (tmp_path / "root.pem", state.ca_bundle):
        assert gate.client(trust=trust).get(tls_origin.url("ok.test")).text == "ok"
    assert "chain" not in gate.stderr


@pytest.mark.parametrize("root_days", [None, -1])
def test_a_chain_without_a_current_root_is_named(tmp_path, caplog, root_days):
    root = authority("root", days=root_days or 30)
    check_chain(state_with(tmp_path, authority("gate", root), *[root] * bool(root_days)))
    assert "issuer CN=root" in caplog.text


def test_a_root_that_the_system_trusts_need_not_be_added(tmp_path, caplog, monkeypatch):
    root = authority("root")
    monkeypatch.setattr("exitgate.config.trust.system_roots", lambda: pem(root[0]))
    check_chain(state_with(tmp_path, authority("gate", root)))
    assert caplog.text == ""


@pytest.mark.parametrize(
    ("of_root", "of_own", "fault"),
    [
        ({}, {"ca": False}, "not a CA"),
        ({}, {"signs": False}, "may not sign"),
        ({"below": 0}, {}, "only 0 CAs"),
    ],
)
def test_a_chain_that_no_client_would_accept_is_an_error(tmp_path, of_root, of_own, fault):
    root = authority("root", **of_root)
    with pytest.raises(ExitgateError, match=fault):
        check_chain(state_with(tmp_path, authority("gate", root, **of_own), root))


def test_start_up_checks_the_chain(tmp_path):
    state = state_with(tmp_path, authority("gate", ca=False))
    listeners = ("--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0")
    done = exitgate("serve", "--state", state.path, "--allow", "ok.test", *listeners, timeout=60)
    assert (done.returncode, "is not a CA" in done.stderr) == (2, True)


@pytest.mark.parametrize("step", [2 * 86400, -2 * 86400])
def test_leaves_are_kept_but_not_past_their_renewal_or_before_their_making(tmp_path, monkeypatch, step):
    keys.initialise(State(tmp_path))
    leaves, host = Leaves(*read_chain(State(tmp_path))), parse_host("ok.test")
    first, now = leaves.context(host), time.time()
    assert leaves.context(host) is first
    monkeypatch.setattr(time, "time", lambda: now + step)
    assert leaves.context(host) is not first
