"""Identity tokens: JWTs in which a platform, such as Kubernetes or a CI service, names a workload."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import jwt
from jwt.algorithms import get_default_algorithms

from exitgate.policy.grants import MAX_TOKEN_LENGTH
from exitgate.policy.identity import BadToken, UnknownKey, Workload
from exitgate.policy.providers import COMPACT_JWT, SUBJECT, IdentityRule, Keys

MAX_KEYS = 200
MIN_RSA_BITS = 2048
# The key decides which of these a token may name. None is symmetric, and none is `none`.
_ALGORITHMS = {
    ("RSA", None): ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512"),
    ("EC", "P-256"): ("ES256",),
    ("EC", "P-384"): ("ES384",),
    ("EC", "P-521"): ("ES512",),
    ("OKP", "Ed25519"): ("EdDSA",),
    ("OKP", "Ed448"): ("EdDSA",),
}
_PUBLIC_MEMBERS = ("kty", "crv", "kid", "alg", "n", "e", "x", "y")
# The core has no clock, and a token is verified once for many requests: `identify_workload` reads its times.
_OPTIONS: Any = {
    "require": ["iss", "aud", "exp", "sub"],
    "verify_exp": False,
    "verify_nbf": False,
    "verify_iat": False,
}
_UNSIGNED = _OPTIONS | {"verify_signature": False, "verify_aud": True, "verify_sub": True}


def usable_keys(key_set: object) -> Keys:
    """Return the signing keys in a JWK Set. Others are passed over (RFC 7517, section 5)."""
    listed = key_set.get("keys") if isinstance(key_set, dict) else None
    if not isinstance(listed, list) or len(listed) > MAX_KEYS:
        raise ValueError(f'expected a JWK Set, {{"keys": [...]}}, of at most {MAX_KEYS} keys')
    texts = [
        json.dumps({name: key[name] for name in _PUBLIC_MEMBERS if isinstance(key.get(name), str)})
        for key in listed
        if isinstance(key, dict) and key.get("use", "sig") == "sig"
    ]
    keys = tuple(sorted(filter(_parsed, texts)))
    if listed and not keys:
        raise ValueError(f"none of its keys is for signing with RSA ({MIN_RSA_BITS} bits up), ECDSA or EdDSA")
    return keys


@dataclass(frozen=True, slots=True)
class _Key:
    id: str | None
    algorithms: tuple[str, ...]
    public: Any


@lru_cache(maxsize=1024)
def _parsed(text: str) -> _Key | None:
    members = json.loads(text)
    fitting = _ALGORITHMS.get((members.get("kty"), members.get("crv")), ())
    algorithms = tuple(each for each in fitting if members.get("alg", each) == each)
    with suppress(jwt.PyJWTError, ValueError, IndexError):
        public = get_default_algorithms()[algorithms[0]].from_jwk(members)
        if members["kty"] != "RSA" or public.key_size >= MIN_RSA_BITS:
            return _Key(members.get("kid"), algorithms, public)
    return None


def verify(token: str, issuers: Sequence[tuple[IdentityRule, Keys]]) -> Workload:
    """Return whom a token names. Whether it has expired or been revoked is the caller's question."""
    header, rule, keys = _issuer_of(token, issuers)
    for key in _candidates(keys, header.get("kid")):
        if workload := _decode(token, rule, key):
            return workload
        if key.id is not None and key.id == header.get("kid"):
            raise BadToken("the token's signature is wrong")
    reason = (
        "the token's key is not among its issuer's" if keys else "the gate has no keys of the token's issuer"
    )
    raise BadToken(reason) if rule.keys_file else UnknownKey(rule.issuer, reason)


def read_unverified(token: str, rules: Sequence[IdentityRule]) -> Workload:
    """Return whom a token would name if its signature were right. It is for explaining, never admitting."""
    workload = _decode(token, _issuer_of(token, [(rule, ()) for rule in rules])[1], None)
    assert workload is not None
    return workload


def _issuer_of(
    token: str, issuers: Sequence[tuple[IdentityRule, Keys]]
) -> tuple[dict[str, Any], IdentityRule, Keys]:
    try:
        if len(token) > MAX_TOKEN_LENGTH or not COMPACT_JWT.fullmatch(token):
            raise ValueError
        unverified = jwt.decode_complete(token, options={"verify_signature": False})
    except (jwt.PyJWTError, ValueError, RecursionError):
        raise BadToken("the proxy password is neither a grant nor a JWT") from None
    header, issuer = unverified["header"], unverified["payload"].get("iss")
    rule, keys = next((each for each in issuers if each[0].issuer == issuer), (None, ()))
    if rule is None:
        raise BadToken("the token's issuer is not in the policy")
    if not any(header.get("alg") in each for each in _ALGORITHMS.values()):
        raise BadToken("the token's algorithm is not one of RSA, ECDSA or EdDSA")
    return header, rule, keys


def _decode(token: str, rule: IdentityRule, key: _Key | None) -> Workload | None:
    """Return None if `key` did not sign the token."""
    public, algorithms, options = (key.public, key.algorithms, _OPTIONS) if key else ("", None, _UNSIGNED)
    try:
        claims = jwt.decode(token, public, algorithms, options, audience=rule.audience, issuer=rule.issuer)
    except (jwt.InvalidSignatureError, jwt.InvalidAlgorithmError):
        return None
    except jwt.InvalidAudienceError:
        raise BadToken("the token is for another audience") from None
    except jwt.MissingRequiredClaimError as error:
        raise BadToken(f"the token has no `{error.claim}` claim") from None
    except jwt.PyJWTError:
        raise BadToken("the token is malformed") from None
    return _workload(rule, claims)


def _candidates(keys: Keys, wanted: object) -> Iterator[_Key]:
    return (key for key in map(_parsed, keys) if key and (key.id == wanted or None in (key.id, wanted)))


def _workload(rule: IdentityRule, claims: Mapping[str, Any]) -> Workload:
    subject, prefix = claims["sub"], rule.prefix or ""
    labels = _kubernetes_labels(claims)
    client = f"{labels['namespace']}/{labels['pod']}" if "pod" in labels else subject
    if rule.client_claim:
        if not isinstance(claims.get(rule.client_claim), str | int):
            raise BadToken(f"the token has no `{rule.client_claim}` claim")
        client += f"/{claims[rule.client_claim]}"
    if not all(map(SUBJECT.fullmatch, (subject, prefix + client, *labels.values()))):
        raise BadToken("the token's subject or client is too long, or is not printable ASCII")
    expires, issued = _time(claims, "exp"), _time(claims, "iat") if "iat" in claims else None
    starts = max(issued or 0, _time(claims, "nbf") if "nbf" in claims else 0)
    return Workload(prefix + client, prefix + subject, labels, issued, starts, expires)


def _time(claims: Mapping[str, Any], name: str) -> float:
    value = claims[name]
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 1e12:
        raise BadToken(f"the token's `{name}` is not a time")
    return float(value)


def _kubernetes_labels(claims: Mapping[str, Any]) -> dict[str, str]:
    """What a ServiceAccount token says of its holder. The namespace is taken from the subject."""
    match claims["sub"].split(":"), claims.get("kubernetes.io"):
        case ["system", "serviceaccount", namespace, account], {"pod": {"name": str(pod)}}:
            return {"namespace": namespace, "serviceaccount": account, "pod": pod}
        case ["system", "serviceaccount", namespace, account], _:
            return {"namespace": namespace, "serviceaccount": account}
    return {}
