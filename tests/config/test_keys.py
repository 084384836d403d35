from concurrent.futures import ThreadPoolExecutor

import pytest

from exitgate.config import keys
from exitgate.config.state import State
from exitgate.errors import ExitgateError


def test_replicas_that_start_together_make_one_ca(tmp_path):
    state = State(tmp_path / "state")

    with ThreadPoolExecutor(6) as pool:
        made = list(pool.map(keys.initialise, [state] * 6))

    assert made.count(True) == 1
    assert keys.read_ca(state)[0].subject.rfc4514_string().startswith("CN=Exitgate CA")
    assert state.ca_bundle.read_text().endswith(state.ca_cert.read_text())


def test_a_gate_can_hold_the_issuers_public_key_alone(tmp_path):
    state = State(tmp_path)
    keys.initialise(state)
    trusted = keys.read_public_keys(state.grant_public_keys)
    state.grant_key.unlink()

    keys.initialise(state)

    assert (state.grant_key.exists(), keys.read_public_keys(state.grant_public_keys)) == (False, trusted)


def test_the_ca_is_found_among_several_and_must_match_its_key(tmp_path):
    ours, theirs = State(tmp_path / "a"), State(tmp_path / "b")
    keys.initialise(ours)
    keys.initialise(theirs)
    certificate = keys.read_ca(ours)[0]

    ours.ca_cert.write_bytes(theirs.ca_cert.read_bytes() + ours.ca_cert.read_bytes())
    assert keys.read_ca(ours)[0] == certificate
    ours.ca_cert.write_bytes(theirs.ca_cert.read_bytes())
    with pytest.raises(ExitgateError, match="no current certificate"):
        keys.read_ca(ours)


def test_a_newer_state_folder_is_left_alone(tmp_path):
    (tmp_path / "VERSION").write_text("2\n")

    with pytest.raises(ExitgateError, match="newer Exitgate"):
        keys.initialise(State(tmp_path))
    assert [path.name for path in tmp_path.iterdir()] == ["VERSION"]


def test_a_key_in_the_certificates_file_is_not_handed_to_clients(tmp_path):
    state = State(tmp_path)
    keys.initialise(state)
    state.ca_cert.write_bytes(state.ca_key.read_bytes() + state.ca_cert.read_bytes())

    with pytest.raises(ExitgateError, match="holds a private key"):
        keys.initialise(state)
    assert "PRIVATE KEY" not in state.ca_bundle.read_text()
