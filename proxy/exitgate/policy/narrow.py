"""The narrowest rule that admits a request, and the settings that it takes from the host's other rules.

Such a rule is meant to go first in its list. It then decides for all that it matches, also for requests that
a later rule used to admit, so it must be as strict as each rule that it overlaps.
"""

from collections.abc import Sequence
from typing import Any

from exitgate.policy.decide import Request, miss
from exitgate.policy.model import Allow, Profile
from exitgate.policy.paths import PathPrefix, query_names
from exitgate.policy.rules import AllowRule, Scope
from exitgate.policy.target import DEFAULT_PORTS, Target

type Fields = dict[str, Any]

MAX_QUERY_NAMES = 32
SCOPE_KEYS = frozenset({*Scope.model_fields, "tcp", "urls"})
"""The keys that say which requests a rule is about. All others say how to treat them."""

_STRICTEST_FIRST: dict[str, tuple[object, ...]] = {
    "deliver": ("text", "json", "raw"),
    "redirects": ("check", "pass"),
    "private_terms": ("refuse", "ignore"),
    "quarantine": ("withhold", "flag"),
    "tls": ("inspect", "tunnel"),
}


def origin_fields(target: Target) -> Fields:
    """The part of a rule that names one scheme, host and port."""
    fields: Fields = {"host": target.host.name, "schemes": [target.scheme]}
    if target.port != DEFAULT_PORTS[target.scheme]:
        fields["ports"] = [target.port]
    return fields


def scope_fields(request: Request) -> Fields:
    """The narrowest scope around a request. Raises ValueError if a rule would read it as something else."""
    target, fields = request.target, origin_fields(request.target)
    if request.method == "CONNECT":
        return fields
    names = sorted(query_names(target.query))
    if "*" in target.path or len(names) > MAX_QUERY_NAMES:
        raise ValueError("no rule can name this path and query")
    if request.has_body and request.method in ("GET", "HEAD"):
        fields["websocket"] = False  # A rule that lists methods admits no GET with a body.
    else:
        fields["methods"] = [request.method]
    if target.path != "/":
        fields["paths"] = [target.path]
    return fields | {"query": names or "none"} | ({"websocket": True} if request.websocket else {})


def with_settings(profile: Profile, request: Request, scope: Fields) -> Fields:
    """Complete a scope to a rule. Raises ValueError if that rule would not load, or not admit the request."""
    about = profile.allow.about(request.target.host)
    own = Scope.model_validate({key: value for key, value in scope.items() if key in Scope.model_fields})
    overlapped = [allow for allow in about if _overlap(allow.rule, own, request.target)]
    fields = scope | strictest([*nearest(about, request), *overlapped], request)
    if miss(AllowRule.model_validate(fields), request):
        raise ValueError("the rule would not admit the request")
    return fields


def nearest(allows: Sequence[Allow], request: Request) -> list[Allow]:
    """Of the rules about a request's host, those that come closest to admitting it. `*` comes last."""

    def closeness(allow: Allow) -> tuple[bool, float]:
        found = miss(allow.rule, request)
        return allow.rule.host.text != "*", found.depth if found else float("inf")

    best = max(map(closeness, allows), default=None)
    return [allow for allow in allows if closeness(allow) == best]


def strictest(allows: Sequence[Allow], request: Request) -> Fields:
    """The settings that give a request every protection that one of these rules would."""
    spelled = [allow.rule.spelled() for allow in allows]
    settings: Fields = {}
    for key in dict.fromkeys(key for fields in spelled for key in fields if key not in SCOPE_KEYS):
        values = [getattr(allow.rule, key) for allow in allows]
        if key == "limits":
            settings[key] = _lowest_limits(allows)
        elif key == "private_addresses":
            settings[key] = list(dict.fromkeys(each for fields in spelled for each in fields.get(key, ())))
        else:
            settings[key] = min(values, key=_STRICTEST_FIRST.get(key, (True, False)).index)
    if request.method != "CONNECT":
        settings.pop("tls", None)  # A request that was seen is not in a tunnel.
    return settings


def breadth(rule: Fields) -> list[str]:
    """What a rule admits besides the requests that it was made for, and the paths below theirs."""
    if rule.get("tls") == "tunnel" or rule.get("tcp"):
        return ["everything on this port, unread"]
    unlimited = {
        "every method": "methods" not in rule,
        "every path": "paths" not in rule,
        "every query": "query" not in rule,
    }
    return [words for words, holds in unlimited.items() if holds]


def warning(rules: Sequence[Fields]) -> str | None:
    wide = dict.fromkeys(words for rule in rules for words in breadth(rule))
    return f"This admits {' and '.join(wide)}." if wide else None


def _lowest_limits(allows: Sequence[Allow]) -> Fields:
    names = dict.fromkeys(name for allow in allows for name in allow.rule.spelled().get("limits", ()))
    lowest = {name: min(getattr(allow.limits, name) for allow in allows) for name in names}
    return allows[0].limits.model_copy(update=lowest).model_dump(mode="json", include=set(names))


def _overlap(rule: Scope, own: Scope, target: Target) -> bool:
    if target.scheme not in rule.schemes or not rule.covers_port(target.scheme, target.port):
        return False
    if rule.methods and own.methods and set(rule.methods).isdisjoint(own.methods):
        return False
    return not (rule.paths and own.paths) or any(_nested(a, b) for a in rule.paths for b in own.paths)


def _nested(one: PathPrefix, other: PathPrefix) -> bool:
    return any(
        all(a == b or "*" in (a, b) for a, b in zip(first, second, strict=False))
        for first in one.readings.resolved
        for second in other.readings.resolved
    )
