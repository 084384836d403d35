"""The client that `--profile` or `--grant` stands for, in commands that run no gate."""

import time

from exitgate.cli.options import say
from exitgate.config.state import State
from exitgate.errors import ExitgateError
from exitgate.policy.codes import Code, Refusal
from exitgate.policy.document import DEFAULT_PROFILE
from exitgate.policy.fields import did_you_mean
from exitgate.policy.grants import PREFIX, BadGrant, Claims, verify
from exitgate.policy.identity import BadToken, Client, identify_grant, identify_workload
from exitgate.policy.model import Policy
from exitgate.policy.providers import COMPACT_JWT
from exitgate.policy.revocations import Revocations


def claims_of(token: str | None, state: State) -> Claims | str | None:
    """Raises a Refusal, as the gate would. An identity token stays text, since only a policy can read it."""
    if token is None:
        return None
    if not (token := token.strip()).startswith(PREFIX) and COMPACT_JWT.fullmatch(token):
        return token
    from exitgate.config.keys import read_public_keys

    try:
        return verify(token, read_public_keys(state.grant_public_keys))
    except BadGrant as error:
        raise Refusal(Code.AUTH_REQUIRED, f"{str(error).capitalize()}.") from None


def client_for(policy: Policy, profile: str | None, claims: Claims | str | None) -> Client:
    if isinstance(claims, str):
        client = _holder_of(claims, policy)
        if profile not in (None, client.profile.name):
            raise ExitgateError(f"the token is for the profile {client.profile.name!r}: leave --profile out")
        return client
    if claims is not None:
        if profile not in (None, claims.profile):
            raise ExitgateError(f"the grant is for the profile {claims.profile!r}: leave --profile out")
        return identify_grant(policy, claims, time.time(), Revocations())
    name = profile or DEFAULT_PROFILE
    if name not in policy.profiles:
        raise ExitgateError(f"the policy has no profile {name!r}: {did_you_mean(name, policy.profiles)}")
    return Client(name, policy.profiles[name])


def _holder_of(token: str, policy: Policy) -> Client:
    from exitgate.policy.tokens import read_unverified  # Only a token pays for PyJWT.

    try:
        workload = read_unverified(token, policy.document.identities)
    except BadToken as error:
        reason = str(error)
        raise Refusal(Code.AUTH_REQUIRED, f"{reason[0].upper()}{reason[1:]}.") from None
    say("The token's signature is checked only by a gate.")
    return identify_workload(policy, workload, time.time(), Revocations())
