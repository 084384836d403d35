import base64
import contextlib
import hashlib
import hmac
import json
import time

import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from hypothesis import given, settings
from hypothesis import strategies as st

from exitgate.errors import ExitgateError
from exitgate.policy.codes import Refusal
from exitgate.policy.identity import BadToken, UnknownKey, identify_workload
from exitgate.policy.providers import IdentityRule
from exitgate.policy.revocations import Revocations
from exitgate.policy.tokens import usable_keys, verify
from tests.support.policies import policy_from
from tests.support.providers import SigningKey, key_set

KEY = SigningKey()
RSA = rsa.generate_private_key(65537, 2048)
ISSUER = {"issuer": "https://issuer.test", "audience": "exitgate"}
POLICY = policy_from({"identities": [ISSUER], "profiles": {"a": {"subjects": ["job", "system:*:team-a:*"]}}})


def read(token, *keys, **rule):
    return verify(token, [(IdentityRule.model_validate(ISSUER | rule), usable_keys(key_set(*keys or [KEY])))])


def client(token):
    return identify_workload(POLICY, read(token), time.time(), Revocations())


def encode(value):
    return base64.urlsafe_b64encode(value if isinstance(value, bytes) else json.dumps(value).encode()).rstrip(
        b"="
    )


@pytest.mark.parametrize(
    ("private", "algorithm"),
    [
        (RSA, "RS256"),
        (RSA, "PS512"),
        (ec.generate_private_key(ec.SECP384R1()), "ES384"),
        (ed25519.Ed25519PrivateKey.generate(), "EdDSA"),
    ],
)
@pytest.mark.parametrize("kid", ["two", None])
def test_each_asymmetric_algorithm_works_with_or_without_a_key_id(private, algorithm, kid):
    key = SigningKey(kid, private, algorithm)
    assert read(key.token(aud=["other", "exitgate"]), KEY, key).client == "job"


def test_each_pod_is_a_client_of_its_own():
    one, two = (client(KEY.pod_token("team-a", name)) for name in ("one", "two"))

    assert (one.name, two.name, one.profile.name) == ("team-a/one", "team-a/two", "a")
    assert one.workload.labels == {"namespace": "team-a", "serviceaccount": "agent", "pod": "one"}
    assert (
        client(KEY.token(**{"kubernetes.io": {"namespace": "team-a", "pod": {"name": "one"}}})).name == "job"
    )


def test_a_prefix_and_a_claim_tell_clients_apart():
    token = read(KEY.token(run_id=17), prefix="ci:", client_claim="run_id")

    assert (token.subject, token.client) == ("ci:job", "ci:job/17")
    with pytest.raises(BadToken, match="no `run_id`"):
        read(KEY.token(), client_claim="run_id")


@pytest.mark.parametrize(
    ("claims", "reason"),
    [
        ({"aud": "other"}, "another audience"),
        ({"aud": None}, "no `aud`"),
        ({"iss": "https://issuer.test/"}, "issuer is not in the policy"),
        ({"iss": None}, "issuer is not in the policy"),
        ({"exp": None}, "no `exp`"),
        ({"exp": float("nan")}, "not a time"),
        ({"exp": "9999999999"}, "not a time"),
        ({"exp": 5}, "has expired"),
        ({"exp": time.time() + 40 * 86400}, "longer than 30d"),
        ({"nbf": time.time() + 86400}, "not valid yet"),
        ({"iat": time.time() + 86400}, "not valid yet"),
        ({"sub": None}, "no `sub`"),
        ({"sub": 5}, "malformed"),
        ({"sub": "job\x1b[2J"}, "printable"),
        ({"sub": "system:serviceaccount:team-b:agent"}, "No profile has"),
    ],
)
def test_a_signed_token_that_is_refused(claims, reason):
    with pytest.raises((BadToken, Refusal), match=reason):
        client(KEY.token(**claims))


@pytest.mark.parametrize("algorithm", ["none", "HS256", "RS256", None, ["ES256"]])
def test_a_token_cannot_choose_its_own_algorithm(algorithm):
    signed = encode({"alg": algorithm, "kid": "one"}) + b"." + KEY.token().split(".")[1].encode()
    for signature in b"", hmac.digest(json.dumps(KEY.jwk).encode(), signed, hashlib.sha256):
        with pytest.raises(BadToken):
            read((signed + b"." + encode(signature)).decode())


def test_only_an_unknown_key_is_a_reason_to_ask_the_issuer():
    with pytest.raises(BadToken, match="signature is wrong"):
        read(SigningKey("one").token())
    with pytest.raises(UnknownKey):
        read(SigningKey("two").token())


@pytest.mark.filterwarnings("ignore:.*key is")
def test_keys_that_are_unfit_for_signing_are_passed_over():
    weak = SigningKey("weak", rsa.generate_private_key(65537, 1024), "RS256").jwk
    unfit = [weak, {"kty": "oct", "k": "c2VjcmV0"}, KEY.jwk | {"use": "enc"}, KEY.jwk | {"x": "!"}, 5, {}]

    assert usable_keys({"keys": [*unfit, KEY.jwk | {"d": "private"}]}) == usable_keys(key_set(KEY))
    with pytest.raises(ValueError, match="none of its keys"):
        usable_keys({"keys": unfit})


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["pod", "name"]), inner),
    max_leaves=3,
)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.sampled_from(["iss", "aud", "sub", "exp", "nbf", "iat", "jti", "kubernetes.io"]), VALUES)
def test_any_claim_gives_a_client_or_a_clear_refusal(name, value):
    claims = {"sub": "system:serviceaccount:team-a:agent", name: value}
    with contextlib.suppress(BadToken, Refusal):
        assert client(KEY.token(**claims)).profile.name == "a"


@settings(derandomize=True, deadline=None)
@given(st.sampled_from(["alg", "kid", "crit", "b64", "typ", "jwk"]), VALUES)
def test_a_changed_header_is_refused(name, value):
    header = encode({"alg": "ES256", "kid": "one", name: value}).decode()
    with pytest.raises(BadToken):
        read(f"{header}.{KEY.token().partition('.')[2]}")


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ({"identities": [{"issuer": "https://issuer.test"}]}, "audience: this key is required"),
        ({"identities": [ISSUER | {"issuer": "http://issuer.test"}]}, "needs an https URL"),
        ({"identities": [ISSUER, ISSUER]}, "listed twice"),
        (
            {"identities": [ISSUER], "profiles": {"a": {"subjects": "x*"}, "b": {"subjects": "*y"}}},
            "overlaps",
        ),
    ],
)
def test_load_errors(policy, message):
    with pytest.raises(ExitgateError, match=message):
        policy_from(policy)
