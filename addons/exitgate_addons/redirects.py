"""Judges where a redirect leads before the client sees it, and follows the chain across requests."""

import contextlib

from exitgate.audit.masking import mask
from exitgate.policy import redirects
from exitgate.policy.codes import Code, Refusal
from exitgate.policy.decide import Request, decide, vet_address
from exitgate.policy.redirects import Hop, hop_key
from exitgate.policy.target import Target
from exitgate.store.errors import StoreUnavailable
from exitgate_addons.flow import Flow
from exitgate_addons.gate import Gate

HOP_SECONDS = 60
"""How long after a redirect a request for its Location counts as following it."""
MAX_LOCATIONS = 4


class Redirects:
    """Hops are remembered in the store as best it can. Judging a Location never needs the store."""

    def __init__(self, gate: Gate) -> None:
        self._gate = gate

    async def requestheaders(self, flow: Flow) -> None:
        headers = flow.request.headers
        flow.hop = await self._recall(flow, flow.target)
        if flow.hop:
            flow.entry.redirected_from = flow.hop.from_url
            foreign = flow.hop.foreign_to(flow.target)
            headers.fields = tuple(redirects.without_credentials(headers.fields, foreign))
        flow.metadata["client_fields"] = headers.fields  # As they were before any secret was added.

    async def responseheaders(self, flow: Flow) -> None:
        response, hop = flow.response, flow.hop
        assert response is not None
        is_redirect = response.status_code in redirects.REDIRECT_STATUSES
        locations = response.headers.get_all("location") if is_redirect else []
        if hop and hop.number:
            # This hop is spent. Its credentials stay known, for requests redirected at the same time.
            await self._remember(flow, flow.target, Hop(0, None, hop.credentials))
        if not locations:
            return
        number = (hop.number if hop else 0) + 1
        if number > flow.allow.limits.redirects:
            raise Refusal(Code.TOO_MANY_REDIRECTS, f"More than {number - 1} redirects followed one another.")
        for target in await self._targets(flow, response.status_code, locations):
            known = await self._recall(flow, target)
            sent = redirects.credential_digests(flow.metadata["client_fields"])
            credentials = redirects.merged({flow.target.origin: sent}, hop, known)
            await self._remember(flow, target, Hop(number, mask(flow.entry.url or "", 2048), credentials))

    async def _targets(self, flow: Flow, status: int, locations: list[str]) -> list[Target]:
        checked = flow.allow.rule.redirects == "check"
        try:
            if len(set(locations)) > MAX_LOCATIONS:
                raise ValueError
            targets = [t for each in set(locations) for t in redirects.resolve_location(flow.target, each)]
        except ValueError:
            if checked:
                raise Refusal(Code.REDIRECT_NOT_ALLOWED, "The redirect is not to a valid HTTP URL.") from None
            return []
        for target in targets if checked else ():
            await self._judge(flow, redirects.follow(flow.asked, status, target))
        return targets

    async def _judge(self, flow: Flow, request: Request) -> None:
        gate, client, target = self._gate, flow.client, request.target
        try:
            allow = decide(client.profile, request, client.space).enforce()
            if target.host != flow.target.host and target.host.address is None:
                about = {"host": target.host.name, "origin": target.origin, "profile": client.profile.name}
                gate.log.event("redirect_lookup", request=flow.entry.id, client=client.name, **about)
            for address in await gate.resolver.resolve(target.host, client.name):
                vet_address(client.profile, allow, request, address, gate.own.reach)
        except Refusal as refusal:
            hidden = refusal.code is Code.PRIVATE_TERM or (
                refusal.code is Code.BLOCKED_ADDRESS and target.host.address
            )
            where = "" if hidden else f" to {target.authority}"
            raise Refusal(
                Code.REDIRECT_NOT_ALLOWED,
                f"The redirect{where} is not allowed ({refusal.code}).",
                rule=refusal.rule,
                detail=f"{refusal.code}: {request.method} {target.origin}{target.path}",
            ) from None

    async def _recall(self, flow: Flow, target: Target) -> Hop | None:
        try:
            stored = await self._gate.ledger.recall(hop_key(flow.client.name, target))
        except StoreUnavailable:
            return None
        return Hop.loads(stored) if stored else None

    async def _remember(self, flow: Flow, target: Target, hop: Hop) -> None:
        with contextlib.suppress(StoreUnavailable):
            await self._gate.ledger.remember(hop_key(flow.client.name, target), hop.dumps(), HOP_SECONDS)
