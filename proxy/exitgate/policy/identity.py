"""Who is asking, and under which profile."""

from collections.abc import Container
from typing import NamedTuple

from exitgate.policy.addresses import Address
from exitgate.policy.codes import Code, Refusal
from exitgate.policy.decide import Space
from exitgate.policy.grants import Claims
from exitgate.policy.model import Policy, Profile, Secret


class Client(NamedTuple):
    """`name` is the grant's client, or else the source address."""

    name: str
    profile: Profile
    grant: Claims | None = None

    @property
    def space(self) -> Space:
        return self.grant.space if self.grant else None

    @property
    def secrets(self) -> tuple[Secret, ...]:
        """The secrets that the gate uses for this client. A grant has only those that it names."""
        if self.grant is None:
            return self.profile.secrets
        return tuple(secret for secret in self.profile.secrets if secret.rule.name in self.grant.secrets)


def identify_source(policy: Policy, source: Address) -> Client:
    if names := policy.sources.containing(source):
        return Client(str(source), policy.profiles[names[0]])
    if policy.auth_required:
        raise Refusal(Code.AUTH_REQUIRED, "This gate needs a grant as the proxy password.")
    return Client(str(source), policy.default)


def identify_grant(policy: Policy, grant: Claims, now: float, revoked: Container[str]) -> Client:
    if now >= grant.expires:
        raise Refusal(Code.AUTH_REQUIRED, "The grant has expired.")
    if grant.id in revoked:
        raise Refusal(Code.AUTH_REQUIRED, "The grant was revoked.")
    if grant.profile not in policy.profiles:
        raise Refusal(Code.AUTH_REQUIRED, f"The grant's profile, {grant.profile!r}, is not in the policy.")
    return Client(grant.client, policy.profiles[grant.profile], grant)
