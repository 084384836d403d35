"""Says what would admit a group of refused requests, or why nothing should."""

import shlex
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from exitgate.audit.records import Record
from exitgate.authoring.logged import by_a_deny_rule, by_the_rules, request_of
from exitgate.authoring.spelling import Fields, origin_fields, spell
from exitgate.config.load import parse_rule
from exitgate.errors import ExitgateError
from exitgate.policy.addresses import Address, Reach, reach
from exitgate.policy.codes import Code
from exitgate.policy.decide import Request, decide
from exitgate.policy.model import Policy
from exitgate.policy.paths import query_names
from exitgate.policy.rules import AllowRule
from exitgate.policy.target import Target

MAX_ITEMS = 5
# SSH, mail, LDAP, SQL Server, Oracle, MySQL, PostgreSQL, AMQP, Redis, Kafka, git and MongoDB.
_NOT_HTTP = frozenset({22, 465, 587, 993, 636, 1433, 1521, 3306, 5432, 5671, 5672, 6379, 9092, 9418, 27017})
_NOTES: dict[str, str] = {
    Code.BLOCKED_ADDRESS: "Leads to an address that is not public. No rule is proposed for that.",
    Code.HOST_MISMATCH: "The client named two different hosts. No rule admits that.",
    Code.REDIRECT_NOT_ALLOWED: "Redirected from https to http, or to no valid URL.",
    Code.OUT_OF_SCOPE: "Outside the client's grant. It needs a wider grant, not a rule.",
    Code.AUTH_REQUIRED: "The client had no valid grant.",
    Code.BUDGET_EXHAUSTED: "The client has used up its budget.",
    Code.REQUEST_TOO_LARGE: "Over the cap on uploads, which is `request_bytes` under `limits`.",
    Code.RESPONSE_TOO_LARGE: "Over the cap on downloads, which is `response_bytes` under `limits`.",
    Code.PRIVATE_TERM: "The request held a private term.",
    Code.SECRET_MISUSE: "The request held a credential that does not belong there.",
}


class Advice(NamedTuple):
    """`rule` is an item for the profile's `allow` list."""

    rule: str | None = None
    note: str | None = None


def advise(group: Sequence[Record], policy: Policy | None) -> Advice:
    """`group` holds refusals with one host, port, code and profile, newest first."""
    newest = group[0]
    if not by_the_rules(newest):
        return Advice(note=_NOTES.get(newest["code"], "Not a matter for the allowlist."))
    if by_a_deny_rule(newest):
        return Advice(note=f"Refused by {newest['rule']}. A deny rule always wins.")
    try:
        requests = [request_of(record) for record in group[:200]]
        profile = policy.profiles.get(newest["profile"]) if policy else None
        if profile and all(decide(profile, request).decision == "allow" for request in requests):
            return Advice(note="The allowlist admits this destination now.")
        address = requests[0].target.host.address
        if address is not None and reach(address) is not Reach.PUBLIC:
            return Advice(note=_NOTES[Code.BLOCKED_ADDRESS])
        rule = spell(_fields(requests, newest["code"]))
        parse_rule(rule, AllowRule)
    except (ValueError, ExitgateError):
        return Advice(note="No simple rule describes these requests.")
    blind = any(request.method == "CONNECT" for request in requests)
    return Advice(rule, "Refused before its method was seen, so this admits every method." if blind else None)


def allow_option(target: Target, addresses: Iterable[Address] = (), **settings: object) -> str | None:
    """The option that opens this origin at these addresses, for a shell. None if nothing can open it."""
    kinds = {str(address): reach(address) for address in addresses}
    if Reach.FORBIDDEN in kinds.values():
        return None
    if private := sorted(address for address, kind in kinds.items() if kind is Reach.PRIVATE):
        settings["private_addresses"] = private
    return f"--allow {shlex.quote(spell(origin_fields(target) | settings))}"


def _fields(requests: Sequence[Request], code: str) -> Fields:
    target = requests[0].target
    if target.port in _NOT_HTTP and all(request.method == "CONNECT" for request in requests):
        return {"host": target.host.name, "ports": [target.port], "tcp": True}
    fields = origin_fields(target)
    fields["schemes"] = sorted({request.target.scheme for request in requests})
    methods = {request.method for request in requests}
    if "CONNECT" not in methods:  # a refused CONNECT never showed what it would carry
        fields["methods"] = sorted(methods)[:MAX_ITEMS]
    if any(request.websocket for request in requests):
        fields["websocket"] = True
    # A host that already has a rule is limited on purpose, so a second rule adds only these paths.
    if code in (Code.METHOD_NOT_ALLOWED, Code.PATH_NOT_ALLOWED, Code.QUERY_NOT_ALLOWED):
        paths = sorted({request.target.path for request in requests})[:MAX_ITEMS]
        if any("*" in path for path in paths):
            raise ValueError("a rule would read the client's * as a wildcard")
        fields["paths"] = paths
    if code == Code.QUERY_NOT_ALLOWED:
        fields["query"] = sorted({name for r in requests for name in query_names(r.target.query)})[:20]
    return fields
