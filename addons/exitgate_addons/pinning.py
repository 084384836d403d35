"""Looks the name up, and lets the dialer have its addresses only if every one of them is acceptable."""

from collections.abc import Awaitable

from exitgate.policy.decide import vet_address
from exitgate_addons.flow import Flow
from exitgate_addons.gate import Gate


class Pinning:
    def __init__(self, gate: Gate) -> None:
        self._gate = gate

    def server_connect(self, flow: Flow) -> Awaitable[None] | None:
        if not flow.addresses:
            return self._resolve(flow)
        self.recheck(flow)  # A reused connection was vetted for another request, perhaps under another rule.
        return None

    def recheck(self, flow: Flow) -> None:
        for address in flow.addresses:
            vet_address(flow.client.profile, flow.allow, flow.asked, address, self._gate.own.reach)

    async def _resolve(self, flow: Flow) -> None:
        flow.addresses = await self._gate.resolver.resolve(flow.target.host, flow.client.name)
        self.recheck(flow)
