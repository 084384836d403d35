"""Puts secrets into the requests that are due them. The log and the policy see only what the client sent."""

from collections.abc import Awaitable
from contextlib import suppress

from exitgate.policy.codes import Code, Refusal
from exitgate.policy.model import Profile, Secret
from exitgate.policy.redirects import hop_key, resolve_location
from exitgate.policy.secrets import Head, Keyring
from exitgate.policy.target import Target
from exitgate.store.errors import StoreUnavailable
from exitgate_addons.flow import Flow
from exitgate_addons.gate import Gate
from exitgate_addons.pages import is_redirect
from exitgate_addons.redirects import HOP_SECONDS, MAX_LOCATIONS


class Keyrings:
    """The keyring of each profile, made anew after a reload."""

    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._policy = gate.policy
        self._rings: dict[Profile, Keyring] = {}

    def of(self, flow: Flow) -> Keyring:
        if self._policy is not self._gate.policy:
            self._policy, self._rings = self._gate.policy, {}
        profile = flow.client.profile
        if profile not in self._rings:
            self._rings[profile] = Keyring(profile.secrets)
        return self._rings[profile]


class Secrets:
    def __init__(self, gate: Gate, keyrings: Keyrings) -> None:
        self._ledger = gate.ledger
        self._keyrings = keyrings

    def http_connect(self, flow: Flow) -> None:
        if flow.tunnel and (secrets := self._keyrings.of(flow).about(flow.target.host)):
            message = f"{flow.target.host} has a secret, so its requests cannot go through a tunnel."
            raise Refusal(Code.PROTOCOL_NOT_ALLOWED, message, rule=f"secret {secrets[0].rule.name}")

    recheck = http_connect

    def requestheaders(self, flow: Flow) -> Awaitable[None] | None:
        return self._inject(flow) if flow.client.profile.secrets else None

    def responseheaders(self, flow: Flow) -> Awaitable[None] | None:
        return self._pass_on_doubt(flow) if "led_here" in flow.metadata else None

    async def _inject(self, flow: Flow) -> None:
        ring, request = self._keyrings.of(flow), flow.request.data
        usable = [
            each for each in ring.due(flow.asked, request.headers.fields) if each in flow.client.secrets
        ]
        if flow.hop and flow.hop.from_url and ring.about(flow.target.host):
            # Another origin must not be able to spend a secret by sending the client on to its host.
            trusted = await self._redirected_by_own_host(flow, ring, flow.hop.from_url)
            usable = [each for each in usable if each in trusted]
            if not usable:
                flow.metadata["led_here"] = True
        head, flow.entry.secrets = ring.apply(
            Head(request.headers.fields, request.path), flow.target.host, usable
        )
        request.headers.fields, request.path = head

    async def _redirected_by_own_host(self, flow: Flow, ring: Keyring, from_url: str) -> list[Secret]:
        try:
            doubted = await self._ledger.recall(_doubt_key(flow, flow.target))
            return [] if doubted else ring.at_home(Target.parse(from_url))
        except (StoreUnavailable, ValueError):
            return []

    async def _pass_on_doubt(self, flow: Flow) -> None:
        """A chain that came from elsewhere stays without secrets, however often their host redirects it."""
        assert flow.response is not None
        locations = set(flow.response.headers.get_all("location")) if is_redirect(flow.response) else set()
        for location in list(locations)[:MAX_LOCATIONS]:
            with suppress(StoreUnavailable, ValueError):
                for target in resolve_location(flow.target, location):
                    await self._ledger.remember(_doubt_key(flow, target), "1", HOP_SECONDS)


def _doubt_key(flow: Flow, target: Target) -> str:
    return f"doubt:{hop_key(flow.client.name, target)}"
