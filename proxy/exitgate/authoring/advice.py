"""Says what would admit a group of refused requests, or why nothing should."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

from exitgate.audit.records import Record
from exitgate.config.load import parse_rule
from exitgate.errors import ExitgateError
from exitgate.policy.addresses import Reach, reach
from exitgate.policy.codes import Code
from exitgate.policy.decide import Request, decide
from exitgate.policy.model import Policy
from exitgate.policy.paths import query_names
from exitgate.policy.rules import AllowRule
from exitgate.policy.target import DEFAULT_PORTS, Target

MAX_ITEMS = 5
_MISSES = frozenset(code for code in Code if code.endswith("_NOT_ALLOWED")) - {Code.REDIRECT_NOT_ALLOWED}
_DENY_LABEL = re.compile(r"(?:\S+\.)?deny\[")
_BARE = re.compile(r"[A-Za-z/][\w./-]*", re.ASCII)
_NOTES: dict[str, str] = {
    Code.BLOCKED_ADDRESS: "Leads to an address that is not public. No rule is proposed for that.",
    Code.HOST_MISMATCH: "The client named two different hosts. No rule admits that.",
    Code.REDIRECT_NOT_ALLOWED: "Redirected to a place that the policy refuses. See the request's detail.",
    Code.OUT_OF_SCOPE: "Outside the client's grant. It needs a wider grant, not a rule.",
    Code.AUTH_REQUIRED: "The client had no valid grant.",
    Code.BUDGET_EXHAUSTED: "The client has used up its budget.",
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
    if newest["code"] not in _MISSES:
        return Advice(note=_NOTES.get(newest["code"], "Not a matter for the allowlist."))
    if _DENY_LABEL.match(newest["rule"] or ""):
        return Advice(note=f"Refused by {newest['rule']}. A deny rule always wins.")
    try:
        requests = [_request(record) for record in group[:200]]
        profile = policy.profiles.get(newest["profile"]) if policy else None
        if profile and all(decide(profile, request).decision == "allow" for request in requests):
            return Advice(note="The allowlist admits this destination now.")
        address = requests[0].target.host.address
        if address is not None and reach(address) is not Reach.PUBLIC:
            return Advice(note=_NOTES[Code.BLOCKED_ADDRESS])
        rule = _spell(_fields(requests, newest["code"]))
        parse_rule(rule, AllowRule)
    except (ValueError, ExitgateError):
        return Advice(note="No simple rule describes these requests.")
    blind = any(request.method == "CONNECT" for request in requests)
    return Advice(rule, "Refused before its method was seen, so this admits every method." if blind else None)


def _request(record: Record) -> Request:
    url = record["url"] or ""
    target = Target.parse(url if "://" in url else f"https://{url}")
    return Request(target, record["method"] or "GET", websocket=record["kind"] == "websocket")


def _fields(requests: Sequence[Request], code: str) -> dict[str, object]:
    target = requests[0].target
    fields: dict[str, object] = {
        "host": str(target.host),
        "schemes": sorted({r.target.scheme for r in requests}),
    }
    if target.port != DEFAULT_PORTS[target.scheme]:
        fields["ports"] = [target.port]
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


def _spell(value: object) -> str:
    """Flow-style YAML. Whatever a client chose is quoted unless it is plainly a word."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_spell(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_spell, value)) + "]"
    return value if isinstance(value, str) and _BARE.fullmatch(value) else json.dumps(value)
