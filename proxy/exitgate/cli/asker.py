"""The client that `--profile` or `--grant` stands for, in commands that run no gate."""

import time

from exitgate.config.state import State
from exitgate.errors import ExitgateError
from exitgate.policy.codes import Code, Refusal
from exitgate.policy.document import DEFAULT_PROFILE
from exitgate.policy.fields import did_you_mean
from exitgate.policy.grants import BadGrant, Claims, verify
from exitgate.policy.identity import Client, identify_grant
from exitgate.policy.model import Policy
from exitgate.policy.revocations import Revocations


def claims_of(token: str | None, state: State) -> Claims | None:
    """Raises a Refusal, as the gate would."""
    if token is None:
        return None
    from exitgate.config.keys import read_public_keys

    try:
        return verify(token.strip(), read_public_keys(state.grant_public_keys))
    except BadGrant as error:
        raise Refusal(Code.AUTH_REQUIRED, f"{str(error).capitalize()}.") from None


def client_for(policy: Policy, profile: str | None, claims: Claims | None) -> Client:
    if claims is not None:
        if profile not in (None, claims.profile):
            raise ExitgateError(f"the grant is for the profile {claims.profile!r}: leave --profile out")
        return identify_grant(policy, claims, time.time(), Revocations())
    name = profile or DEFAULT_PROFILE
    if name not in policy.profiles:
        raise ExitgateError(f"the policy has no profile {name!r}: {did_you_mean(name, policy.profiles)}")
    return Client(name, policy.profiles[name])
