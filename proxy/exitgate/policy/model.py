"""A policy in the form that decisions use. It never changes: a reload makes a new one."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from exitgate.policy.document import DEFAULT_PROFILE, Budget, Document, SecretRule
from exitgate.policy.index import HostIndex
from exitgate.policy.rules import AllowRule, DenyRule, Limits

if TYPE_CHECKING:
    from exitgate.policy.terms import Terms


@dataclass(frozen=True, slots=True)
class Allow:
    """An allow rule with its name in the log, its file and line, and the limits that result for it."""

    rule: AllowRule
    label: str
    where: str
    limits: Limits


@dataclass(frozen=True, slots=True)
class Deny:
    rule: DenyRule
    label: str
    where: str


@dataclass(frozen=True, slots=True)
class Secret:
    """`value` is None in a policy that was loaded only to be looked at."""

    rule: SecretRule
    value: bytes | None = field(repr=False)


@dataclass(frozen=True, slots=True, eq=False)
class Profile:
    """All that holds for one kind of client, with what it inherits folded in."""

    name: str
    allow: HostIndex[Allow]
    deny: HostIndex[Deny]
    limits: Limits
    budget: Budget | None
    secrets: tuple[Secret, ...]
    terms: tuple[Terms, ...]
    observe: bool


@dataclass(frozen=True, slots=True, eq=False)
class Policy:
    """`digest` is the hash in the request log. It covers rules and terms, and no secret's value."""

    document: Document
    digest: str
    profiles: dict[str, Profile]
    sources: HostIndex[Profile]
    all_terms: tuple[Terms, ...]
    """Every profile's private terms. The log shows none of them, whoever sent one."""

    @property
    def default(self) -> Profile:
        return self.profiles[DEFAULT_PROFILE]

    @property
    def auth_required(self) -> bool:
        return self.document.auth == "required" or (not self.document.auth and bool(self.document.profiles))

    @property
    def converts_pages(self) -> bool:
        rules = (allow.rule for profile in self.profiles.values() for allow in profile.allow)
        return any(rule.capture or rule.deliver != "raw" for rule in rules)
