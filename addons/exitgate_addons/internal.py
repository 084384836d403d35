"""Answers `http://exitgate.internal/`: read-only, and about the calling client alone."""

from collections.abc import Awaitable

from mitmproxy import http

from exitgate.policy.decide import decide_internal
from exitgate.policy.identity import Client
from exitgate.policy.rules import Match
from exitgate.policy.target import INTERNAL_HOST
from exitgate_addons.flow import Flow
from exitgate_addons.gate import Gate
from exitgate_addons.responses import json_response, own_response

_PATHS = ("/ca.pem", "/policy", "/briefs/ID")


class Internal:
    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._ca = gate.settings.state.ca_cert.read_bytes()

    def http_connect(self, flow: Flow) -> None:
        if flow.target.host.name == INTERNAL_HOST:
            flow.entry.decision, flow.entry.rule = "allow", "internal"
            flow.respond(own_response(200, b"", "text/plain"))

    def requestheaders(self, flow: Flow) -> Awaitable[None] | None:
        return self._answer(flow) if flow.target.host.name == INTERNAL_HOST else None

    async def _answer(self, flow: Flow) -> None:
        decide_internal(flow.client.profile, flow.asked).enforce()
        flow.entry.decision, flow.entry.rule = "allow", "internal"
        match flow.target.path.split("/")[1:]:
            case ["ca.pem"]:
                flow.respond(own_response(200, self._ca, "application/x-pem-file"))
            case ["policy"]:
                flow.respond(json_response(200, _what_is_allowed(flow.client)))
            case ["briefs", brief_id]:
                flow.respond(await self._brief(brief_id, flow.client))
            case _:
                flow.respond(json_response(200 if flow.target.path == "/" else 404, {"paths": _PATHS}))

    async def _brief(self, brief_id: str, client: Client) -> http.Response:
        stored = await self._gate.captures.brief(brief_id[:100])
        if stored is None or stored.client != client.name:
            return json_response(404, {"message": "There is no such brief input."})
        if stored.json is not None:
            return own_response(200, stored.json.encode(), "application/json")
        pending = json_response(202, {"message": "The page has not been converted yet."})
        pending.headers["Retry-After"] = "1"
        return pending


def _what_is_allowed(client: Client) -> dict[str, object]:
    """Internal ranges, private terms and where secrets come from are not the client's to know."""
    profile, grant = client.profile, client.grant

    def shown(rule: Match) -> dict[str, object]:
        return {key: value for key, value in rule.spelled().items() if key != "private_addresses"}

    return {
        "v": 1,
        "client": client.name,
        "profile": profile.name,
        "mode": "observe" if profile.observe else "enforce",
        "allow": [shown(allow.rule) for allow in profile.allow],
        "deny": [shown(deny.rule) for deny in profile.deny if deny.rule.host.network is None],
        "limits": profile.limits.model_dump(mode="json"),
        "budget": profile.budget and profile.budget.model_dump(mode="json", exclude_unset=True),
        "secrets": [secret.rule.name for secret in client.secrets],
        "grant": grant and grant.model_dump(mode="json", exclude_unset=True),
    }
