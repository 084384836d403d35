"""Charges requests and bytes to the store before they pass, so that a budget is exact across processes."""

import asyncio
from collections.abc import Awaitable
from functools import partial

from exitgate.policy.budget import Counter, Kind, counters
from exitgate.policy.codes import Code, Refusal
from exitgate.policy.units import format_size
from exitgate.store.ledger import Charge
from exitgate_addons.flow import Flow
from exitgate_addons.framing import head_size
from exitgate_addons.gate import Gate

PAUSES_FOR_A_PLACE = (0.005, 0.05, 0.25)
"""A client has its last byte, and may ask another process, a moment before the store frees its place."""


class Budgets:
    def __init__(self, gate: Gate) -> None:
        self._ledger = gate.ledger
        self._releasing: set[asyncio.Task[None]] = set()

    def requestheaders(self, flow: Flow) -> Awaitable[None] | None:
        found = counters(flow.client)
        return self._admit(flow, found) if found else None

    http_connect = requestheaders

    def recheck(self, flow: Flow) -> None:
        self._set_tolls(flow, counters(flow.client))

    def finished(self, flow: Flow) -> None:
        if flow.metadata.get("lease"):
            task = asyncio.create_task(self._ledger.release(flow.entry.id))
            self._releasing.add(task)
            task.add_done_callback(self._releasing.discard)

    async def _admit(self, flow: Flow, found: list[Counter]) -> None:
        if flow.inspected_connect:
            # On a counter of its own, or a client that connects anew for each request would pay twice.
            rates = [c._replace(key=f"connect:{c.key}") for c in found if c.kind == "rate"]
            await self._spend(rates, {"rate": 1})
            return
        if places := {counter.key: counter.limit for counter in found if counter.kind == "concurrency"}:
            flow.metadata["lease"] = True
            await self._take_a_place(flow, places)
        await self._spend(
            found, {"requests": 1, "rate": 1, "upload_bytes": head_size(flow.request), "download_bytes": 0}
        )
        self._set_tolls(flow, found)

    async def _take_a_place(self, flow: Flow, places: dict[str, int]) -> None:
        pauses = iter(PAUSES_FOR_A_PLACE)
        while not await self._ledger.hold(flow.entry.id, places):
            if (pause := next(pauses, None)) is None:
                raise Refusal(
                    Code.BUDGET_EXHAUSTED, "Too many requests at once.", rule="budget", retry_after=1
                )
            await asyncio.sleep(pause)

    def _set_tolls(self, flow: Flow, found: list[Counter]) -> None:
        kinds = {counter.kind for counter in found}
        flow.up.toll = partial(self._toll, found, "upload_bytes") if "upload_bytes" in kinds else None
        flow.down.toll = partial(self._toll, found, "download_bytes") if "download_bytes" in kinds else None

    async def _toll(self, found: list[Counter], kind: Kind, size: int) -> None:
        await self._spend(found, {kind: size}, drain=True)

    async def _spend(self, found: list[Counter], amounts: dict[Kind, int], drain: bool = False) -> None:
        due = {counter.key: counter for counter in found if counter.kind in amounts}
        charges = [Charge(c.key, amounts[c.kind], c.limit, c.window, drain) for c in due.values()]
        if charges and (shortfall := await self._ledger.spend(charges)):
            counter = due[shortfall.charge.key]
            limit = format_size(counter.limit) if counter.kind.endswith("bytes") else counter.limit
            waiting_helps = counter.renews and counter.limit >= max(shortfall.charge.amount, 1)
            raise Refusal(
                Code.BUDGET_EXHAUSTED,
                f"The budget for {counter.kind} ({limit}) is used up.",
                rule=f"budget: {counter.kind}",
                retry_after=shortfall.retry_after if waiting_helps else None,
            )
