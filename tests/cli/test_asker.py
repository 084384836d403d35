"""An identity token goes wherever a grant does."""

import json

import pytest

from exitgate.cli.asker import claims_of, client_for
from exitgate.config.state import State
from exitgate.policy.codes import Refusal
from tests.support.gate import exitgate
from tests.support.policies import policy_from
from tests.support.providers import SigningKey

KEY = SigningKey()
SECRET = {"name": "key", "from_env": "KEY", "hosts": ["ok.test"], "header": "X-Key"}
POLICY = {
    "identities": [{"issuer": "https://issuer.test", "audience": "exitgate"}],
    "profiles": {"builder": {"subjects": ["job"], "allow": ["ok.test"], "secrets": [SECRET]}},
}


@pytest.mark.system
def test_env_and_check_take_a_token(tmp_path):
    (tmp_path / "policy").write_text(json.dumps(POLICY))
    token = KEY.token()
    given = "--state", tmp_path / "state", "--grant", f"{token}\n", "--policy", tmp_path / "policy"

    variables, checked = (
        json.loads(exitgate("env", "--json", *given).stdout),
        exitgate("check", "ok.test", *given),
    )

    assert variables["HTTPS_PROXY"] == f"http://agent:{token}@127.0.0.1:3128"
    assert variables["KEY"] == "exitgate-placeholder-key"
    assert checked.returncode == 0
    assert "signature is checked only by a gate" in checked.stderr


@pytest.mark.parametrize(
    ("claims", "words"),
    [
        ({"aud": "other"}, "another audience"),
        ({"iss": "https://other.test"}, "issuer is not in the policy"),
        ({"sub": "other"}, "No profile"),
        ({"sub": 7}, "malformed"),
        ({"exp": 5}, "expired"),
        ({"exp": None}, "no `exp`"),
    ],
)
def test_a_tokens_claims_are_judged_as_a_gate_would(tmp_path, claims, words):
    with pytest.raises(Refusal, match=words):
        client_for(policy_from(POLICY), None, claims_of(KEY.token(**claims), State(tmp_path)))
