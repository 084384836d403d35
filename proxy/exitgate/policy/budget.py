"""The counters that a client's requests draw on: its profile's budget, and its grant's."""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

from exitgate.policy.document import Budget
from exitgate.policy.grants import MAX_TTL
from exitgate.policy.identity import Client

type Kind = Literal["requests", "upload_bytes", "download_bytes", "tokens", "rate", "concurrency"]

_FOREVER = 100 * 365 * 86400


class Counter(NamedTuple):
    """`key` names it in the store. One that `renews` starts again after `window` seconds."""

    kind: Kind
    key: str
    limit: int
    window: float
    renews: bool


def counter_key(kind: Kind, holder: Literal["client", "grant"], name: str) -> str:
    return f"{kind}:{holder}:{name}"


def counters(client: Client) -> list[Counter]:
    found: list[Counter] = []
    if budget := client.profile.budget:
        found += _counters(budget, "client", client.name, budget.per)
    if client.grant and client.grant.budget:
        found += _counters(client.grant.budget, "grant", client.grant.id, math.inf)
    return found


def _counters(budget: Budget, holder: Literal["client", "grant"], name: str, per: float) -> Iterator[Counter]:
    window = MAX_TTL if holder == "grant" else min(per, _FOREVER)
    totals: tuple[tuple[Kind, float], ...] = (
        ("requests", budget.requests),
        ("upload_bytes", budget.upload_bytes),
        ("download_bytes", budget.download_bytes),
        ("tokens", budget.tokens),
        ("concurrency", budget.concurrency),
    )
    for kind, limit in totals:
        if limit != math.inf:
            yield Counter(kind, counter_key(kind, holder, name), int(limit), window, per != math.inf)
    if budget.rate:
        yield Counter("rate", counter_key("rate", holder, name), *budget.rate, renews=True)
