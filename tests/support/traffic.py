"""Requests written as `[METHOD] URL`, to ask a policy about or to stand for a line of the log."""

from ipaddress import ip_address

from exitgate.audit.entry import Entry
from exitgate.audit.reader import parse
from exitgate.audit.records import request_body
from exitgate.policy.decide import Request, readers, rehearse
from exitgate.policy.target import Target
from exitgate.protocols.content import read
from tests.support.messages import message

PUBLIC = "93.184.216.34"


def _request(line, **fields):
    method, _, url = line.rpartition(" ")
    return Request(Target.parse(url), method or "GET", **fields)


def admits(policy, line, profile="default", address=PUBLIC, body=b"", **fields):
    request, profile = _request(line, **fields), policy.profiles[profile]
    if needed := readers(profile, request):
        media_type = "application/vnd.git-lfs+json" if "/lfs/" in line else "application/json"
        request = request._replace(
            content=read(message(body, request.target.resource, request.method, media_type), needed)
        )
    verdict = rehearse(profile, request, addresses=[ip_address(address)])
    return verdict.decision == "allow"


def logged(line, decision="would_deny", **fields):
    """The record as a reader gets it, so masked and clipped. By default an observing gate let it through."""
    method, _, url = line.rpartition(" ")
    entry = {"method": method or "GET", "url": url, "kind": "connect" if method == "CONNECT" else "http"}
    entry |= {"client": "127.0.0.1", "source": "127.0.0.1", "profile": "default", "decision": decision}
    entry["code"] = None if decision == "allow" else "HOST_NOT_ALLOWED"
    entry["address"] = None if decision == "deny" else PUBLIC
    return parse(request_body("end", Entry(**entry | fields)) + b',"writer":"w"}', events=False)
