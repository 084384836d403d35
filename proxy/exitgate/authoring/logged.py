"""Reads a logged request back into the values that a decision takes."""

import contextlib
import re
from collections.abc import Iterator
from ipaddress import ip_address

from exitgate.audit import records
from exitgate.audit.masking import MASK
from exitgate.audit.records import Record
from exitgate.audit.stats import summarised_decisions
from exitgate.audit.throttle import OTHERS
from exitgate.policy.addresses import Address
from exitgate.policy.codes import Code
from exitgate.policy.decide import Request
from exitgate.policy.target import Target
from exitgate.protocols.content import Content
from exitgate.protocols.endpoints import git_endpoint
from exitgate.protocols.operation import Operation

OMISSIONS = (MASK, "[private]", "…")
"""What the log puts in place of a credential, a private term and the end of a long URL."""

_MISSES = frozenset(code for code in Code if code.endswith("_NOT_ALLOWED")) - {Code.REDIRECT_NOT_ALLOWED}
_DENY_LABEL = re.compile(r"(?:\S+\.)?deny\[")
# These read the gate's own sentences in `detail`, which hold what no other field does.
_BY_A_RULE = re.compile(r" not allowed for |^A deny rule ")
_METHOD = re.compile(r"([A-Z-]+)( with a body)? is not allowed for |A deny rule covers this ([A-Z-]+) ")
_ADDRESS = re.compile(r"\. ([0-9a-f.:]+)(?: is not public| is a metadata or wildcard address)?$")
_REDIRECT = re.compile(r"\. ([A-Z_]+): ([A-Z-]+) (https?://\S+)$")


def request_of(record: Record) -> Request:
    """Raises ValueError if the record names no valid destination."""
    url, method = record["url"] or "", record["method"] or "GET"
    target = Target.parse(url if "://" in url else f"https://{url}")
    if method == "CONNECT":
        return Request(target._replace(resource=""), method)
    websocket = record["kind"] == "websocket"
    has_body = bool(record["bytes_up"]) and not websocket
    if record["code"] == Code.METHOD_NOT_ALLOWED and (said := _METHOD.match(record["detail"] or "")):
        # The method that was refused may have come in an override header, and a refused body is not counted.
        method, has_body = said[1] or said[3], has_body or bool(said[2])
    linked = bool(record.get("linked_from"))
    return Request(target, method, has_body, websocket, linked, _content_of(record, target))


def operations_of(record: Record) -> list[Operation]:
    """Those that the record lists. Raises ValueError."""
    return [
        Operation.parse(text)
        for text in record.get("operations") or ()
        if not text.startswith(records.OTHERS)
    ]


def _content_of(record: Record, target: Target) -> Content | None:
    """None if the log does not show what the request did."""
    if operations := operations_of(record):
        return Content.of(operations)
    if record["code"] == Code.OPERATION_NOT_ALLOWED:
        return Content({})
    if git_endpoint(target.path) and target.resource.endswith("git-upload-pack"):
        return Content.of([Operation("git", "read")])
    return None


def address_of(record: Record) -> Address | None:
    """The address that was dialled or refused. None if the name was not looked up, or is the gate's own."""
    text = record["address"]
    if record["code"] == Code.BLOCKED_ADDRESS and (said := _ADDRESS.search(record["detail"] or "")):
        text = said[1]
    with contextlib.suppress(ValueError):
        return ip_address(text or record["host"] or "")
    return None


def refused_hop(record: Record) -> Record | None:
    """The record that the next request would have had, if this one's redirect was refused.

    It has the key `hop`, and its URL lacks the query, which the log does not have.
    """
    said = _REDIRECT.search(record["detail"] or "") if record["code"] == Code.REDIRECT_NOT_ALLOWED else None
    if not said:
        return None
    try:
        target = Target.parse(said[3])
    except ValueError:
        return None
    asked = {"method": said[2], "url": said[3], "host": target.host.name, "port": target.port, "kind": "http"}
    outcome = {"code": said[1], "decision": "deny", "address": None, "detail": None, "hop": True}
    asked["operations"] = ()
    return record | asked | outcome | {"bytes_up": 0, "bytes_down": 0, "redirected_from": record["url"]}


def split_summary(event: Record) -> Iterator[Record]:
    """Split a `requests_summarised` event into one for each refused host and code, and one for the rest."""
    rest = summarised_decisions(event)
    common = {name: event.get(name) for name in ("event", "time", "client")}
    for code, hosts in event.get("refusals", {}).items():
        for host, count in hosts.items():
            rest["deny"] -= count
            refusal = {"host": None if host == OTHERS else host, "code": code, "decision": "deny"}
            yield common | refusal | {"decisions": {"deny": count}}
    for decision, count in (+rest).items():
        yield common | {"host": None, "code": None, "decision": decision, "decisions": {decision: count}}


def by_the_rules(record: Record) -> bool:
    """True if an allow or deny rule about where it went, or what it did, refused the request."""
    if record["code"] == Code.PROTOCOL_NOT_ALLOWED and record["detail"]:
        return bool(_BY_A_RULE.search(record["detail"]))
    return record["code"] in _MISSES


def by_a_deny_rule(record: Record) -> bool:
    return bool(_DENY_LABEL.match(record["rule"] or ""))
