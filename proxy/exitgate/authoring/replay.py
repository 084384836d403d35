"""Judges logged requests again under another policy."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from ipaddress import ip_address
from typing import NamedTuple

from exitgate.audit.records import OTHERS, Record
from exitgate.authoring.logged import OMISSIONS, address_of, by_the_rules, refused_hop, request_of
from exitgate.policy.codes import Code, Refusal
from exitgate.policy.decide import Verdict, after_untrusted, rehearse, tunnels
from exitgate.policy.identity import identify_source
from exitgate.policy.model import Allow, Policy, Profile
from exitgate.policy.target import INTERNAL_HOST
from exitgate.protocols.content import Content
from exitgate.protocols.endpoints import could_be
from exitgate.protocols.operation import Operation

_STRICTNESS = {"ask": 1, "deny": 2}


class Change(NamedTuple):
    """What a group of requests have in common. `doubt` is what the log cannot show about them."""

    before: str
    after: str
    host: str
    method: str
    profile: str | None
    code: str | None
    rule: str | None
    doubt: str | None

    @property
    def effect(self) -> str:
        """`would_deny` lets a request through, so between it and `allow` no client sees a difference."""
        before, after = (_STRICTNESS.get(each, 0) for each in (self.before, self.after))
        return "refused" if after > before else "allowed" if after < before else "relabelled"


@dataclass(slots=True)
class Replay:
    judged: int = 0
    changes: Counter[Change] = field(default_factory=Counter)
    examples: dict[Change, str] = field(default_factory=dict)
    skipped: Counter[str] = field(default_factory=Counter)
    """Requests that cannot be judged again, by their code."""
    incomplete: int = 0
    """Requests that were judged by a masked or clipped URL."""

    def total(self, effect: str) -> int:
        return sum(count for change, count in self.changes.items() if change.effect == effect)


def replay(records: Iterable[Record], policy: Policy) -> Replay:
    result = Replay()
    for record in records:
        if "event" in record:
            if "decisions" in record and isinstance(record.get("count"), int):
                result.skipped["only counted in a summary"] += record["count"]
            continue
        try:
            change = _compare(record, policy)
        except ValueError:
            result.skipped[record["code"] or "no valid URL"] += 1
            continue
        result.judged += 1
        result.incomplete += _is_incomplete(record)
        if change.before != change.after:
            result.changes[change] += 1
            result.examples.setdefault(change, record["url"])
    return result


def _compare(record: Record, policy: Policy) -> Change:
    """Raises ValueError if the outcome hung on something that the log does not hold."""
    hop = refused_hop(record)
    cause = hop or record
    before = "allow" if record["decision"] == "abort" else record["decision"]
    if record.get("approved_by") or record["code"] in (Code.APPROVAL_DENIED, Code.APPROVAL_TIMEOUT):
        before = "ask"
    by_address = cause["code"] == Code.BLOCKED_ADDRESS and address_of(cause) is not None
    by_mark = record["code"] == Code.READ_UNTRUSTED and _was_marked(record)
    if before == "deny" and not (by_the_rules(cause) or by_address or by_mark):
        raise ValueError
    try:
        profile = _profile(record, policy)
    except Refusal as refusal:
        verdict = Verdict(None, refusal)
    else:
        verdict = _judge(record, profile)
        if _was_marked(record):
            verdict = after_untrusted(verdict, _mark_refusal, profile.observe)
        if hop and verdict.allow and verdict.allow.rule.redirects == "check":
            verdict = _judge(hop, profile)
    request = request_of(record)
    answered_here = request.target.host.name == INTERNAL_HOST and verdict.code is not Code.AUTH_REQUIRED
    after = before if answered_here else verdict.outcome
    code = verdict.code or cause["code"]
    doubt = _doubt(cause, verdict)
    return Change(
        before, after, request.target.authority, request.method, record["profile"], code, verdict.rule, doubt
    )


def _was_marked(record: Record) -> bool:
    """The request that made the mark, and one that the mark broke off, were admitted before it."""
    broken_off = record["decision"] == "abort" and record["code"] == Code.READ_UNTRUSTED
    return record.get("untrusted_since") not in (None, record["id"]) and not broken_off


def _mark_refusal(allow: Allow) -> Refusal:
    return Refusal(Code.READ_UNTRUSTED, "The client had read untrusted content.", rule=allow.label)


def _profile(record: Record, policy: Policy) -> Profile:
    # A client with a name got its profile from a grant or from `exitgate run`, and not from its address.
    if not record["grant"] and record["client"] == record["source"]:
        return identify_source(policy, ip_address(record["source"] or "")).profile
    if record["profile"] not in policy.profiles:
        raise Refusal(Code.AUTH_REQUIRED, "The client's profile is gone.", rule="profiles")
    return policy.profiles[record["profile"]]


def _judge(record: Record, profile: Profile) -> Verdict:
    address = address_of(record)
    request, addresses = request_of(record), [address] if address else []
    if request.content is None and request.target.resource.endswith("git-receive-pack"):
        request = request._replace(content=Content.of([Operation("git", "prepare-push")]))
    verdict = rehearse(profile, request, addresses=addresses)
    reader = verdict.allow.rule.reader if verdict.allow else None
    if (
        reader
        and request.content is None
        and not could_be(reader.protocol, request.method, request.target.path)
    ):
        verdict = rehearse(profile, request._replace(content=Content({})), addresses=addresses)
    if allow := verdict.allow:
        for size, limit, code in (
            (record["bytes_up"], allow.limits.request_bytes, Code.REQUEST_TOO_LARGE),
            (record["bytes_down"], allow.limits.response_bytes, Code.RESPONSE_TOO_LARGE),
        ):
            # An exchange that a cap broke off was counted a little past it.
            if size > limit and record["code"] != code:
                return Verdict(None, Refusal(code, "Over the cap.", rule=allow.label))
        if record["kind"] == "tcp" and not allow.rule.tcp and record["decision"] != "deny":
            message = "The rule does not carry raw TCP."
            return Verdict(None, Refusal(Code.PROTOCOL_NOT_ALLOWED, message, rule=allow.label))
        if record["kind"] == "tunnel" and allow.rule.looks_inside and record["decision"] != "deny":
            message = "The rule limits requests that the tunnel hid."
            return Verdict(None, Refusal(Code.PROTOCOL_NOT_ALLOWED, message, rule=allow.label))
    return verdict


def _doubt(record: Record, verdict: Verdict) -> str | None:
    opened = record["decision"] == "deny" and verdict.allow is not None
    tunnelled = verdict.allow is not None and tunnels(verdict.allow, request_of(record).target)
    doubts = {
        "the logged URL is masked or clipped": _is_incomplete(record),
        "the requests inside were never seen": record["method"] == "CONNECT"
        and not tunnelled
        and (opened or verdict.code is Code.PROTOCOL_NOT_ALLOWED),
        "the log does not show all that it did": _hides_operations(record, verdict),
        "its address was never looked up": opened and address_of(record) is None,
        "its grant may not cover it": opened and record["grant"],
    }
    return "; ".join(doubt for doubt, holds in doubts.items() if holds) or None


def _hides_operations(record: Record, verdict: Verdict) -> bool:
    listed = record.get("operations") or ()
    if verdict.code is Code.OPERATION_NOT_ALLOWED:  # Another rule may read other values.
        return any(text.startswith("json ") for text in listed)
    if verdict.allow is None or verdict.allow.rule.reader is None:
        return False
    unread = not listed and request_of(record).content is None
    return unread or any(mark in text for text in listed for mark in (OTHERS, *OMISSIONS))


def _is_incomplete(record: Record) -> bool:
    return any(mark in record["url"] for mark in OMISSIONS)
