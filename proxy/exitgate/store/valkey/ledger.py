"""The ledger in Valkey. Every key starts with `PREFIX`, which the workers' user cannot touch."""

import time
from collections.abc import Sequence

from exitgate.store.hops import MAX_HOPS, hop_key, pack, slot_of, unpack
from exitgate.store.leases import Leasing, Places
from exitgate.store.ledger import EXPIRED_REVOCATIONS, Charge, Shortfall
from exitgate.store.url import Server
from exitgate.store.valkey.hints import HopHints
from exitgate.store.valkey.link import Link, Script, milliseconds

VERSION = 1
PREFIX = "exitgate:ledger:"
HOPS = f"{PREFIX}hops"
REVOKED = f"{PREFIX}revoked"

REMEMBER = Script("""
local hop, index = KEYS[1], KEYS[2]
local value, ttl, most = ARGV[1], ARGV[2], tonumber(ARGV[3])
redis.call('SET', hop, value, 'PX', ttl)
redis.call('ZADD', index, now() + ttl, hop)
redis.call('ZREMRANGEBYSCORE', index, '-inf', now())
if redis.call('ZCARD', index) > most then redis.call('DEL', redis.call('ZPOPMIN', index)[1]) end
redis.pcall('PUBLISH', index, ARGV[4] .. ' ' .. ttl)
""")

LONGEST_HOP = Script("""
local count = redis.call('ZCARD', KEYS[1])
local last = redis.call('ZRANGEBYSCORE', KEYS[1], '-inf', '+inf', 'WITHSCORES', 'LIMIT', count - 1, 1)[2]
return last and math.max(last - now(), 0) or 0
""")

# For each key, ARGV has the amount, the limit, the window and whether to drain.
SPEND = Script("""
local values, charged, drained, shortfall = {}, {}, {}, false
for i, key in ipairs(KEYS) do
    local amount, limit, window = tonumber(ARGV[4 * i - 3]), tonumber(ARGV[4 * i - 2]), ARGV[4 * i - 1]
    local left = redis.call('PTTL', key)
    if left > tonumber(window) then redis.call('PEXPIRE', key, window) end  -- The clock was set back.
    local value = values[key] or tonumber(redis.call('GET', key) or 0)
    if value + (amount == 0 and 1 or amount) > limit then
        shortfall = shortfall or {i - 1, left >= 0 and math.min(left, window) or tonumber(window)}
        if ARGV[4 * i] == '1' and value < limit then table.insert(drained, {key, limit, window}) end
    elseif amount ~= 0 then
        values[key] = value + amount
        table.insert(charged, {key, values[key], window})
    end
end
for _, write in ipairs(shortfall and drained or charged) do
    local key, value, window = write[1], string.format('%.0f', write[2]), write[3]
    if not redis.call('SET', key, value, 'XX', 'KEEPTTL') then redis.call('SET', key, value, 'PX', window) end
end
return shortfall
""")

# Places are a sorted set of leases for each key, scored by when they lapse.
TAKE = Script("""
local lease, ttl = ARGV[1], ARGV[2]
for i, key in ipairs(KEYS) do
    redis.call('ZREMRANGEBYSCORE', key, '-inf', now())
    for _, other in ipairs(redis.call('ZRANGEBYSCORE', key, now() + ttl + 1, '+inf')) do
        redis.call('ZADD', key, now() + ttl, other)  -- The clock was set back.
    end
    if not redis.call('ZSCORE', key, lease) and redis.call('ZCARD', key) >= tonumber(ARGV[i + 2]) then
        return 0
    end
end
for _, key in ipairs(KEYS) do
    redis.call('ZADD', key, now() + ttl, lease)
    redis.call('PEXPIRE', key, ttl)
end
return 1
""")

RENEW = Script("""
for i, key in ipairs(KEYS) do
    redis.call('ZADD', key, now() + ARGV[1], ARGV[i + 1])
    redis.call('PEXPIRE', key, ARGV[1])
end
""")

DROP = Script("for i, key in ipairs(KEYS) do redis.call('ZREM', key, ARGV[i]) end")

# Deleting first also lets a revocation through when the server is out of memory.
REVOKE = Script("""
local surplus = redis.call('ZRANGEBYSCORE', KEYS[1], '-inf', now() / 1000, 'LIMIT', ARGV[3], -1)
redis.call('ZPOPMIN', KEYS[1], #surplus)
redis.call('ZADD', KEYS[1], 'GT', ARGV[2], ARGV[1])
""")


class ValkeyLedger(Leasing):
    def __init__(self, server: Server) -> None:
        super().__init__()
        self._link = Link(server, PREFIX, VERSION)
        self._hints = HopHints(self._link, HOPS, self._longest_hop)

    async def remember(self, key: str, value: str, ttl: float) -> None:
        self._hints.add(slot := slot_of(key), ttl)
        await self._link.run(REMEMBER, [_hop(key), HOPS], pack(value), milliseconds(ttl), MAX_HOPS, slot)

    def may_recall(self, key: str) -> bool:
        return self._hints.may_hold(key)

    async def _longest_hop(self) -> float:
        return float(await self._link.run(LONGEST_HOP, [HOPS]) / 1000)

    async def recall(self, key: str) -> str | None:
        return unpack(await self._link.call("GET", _hop(key)))

    async def spend(self, charges: Sequence[Charge]) -> Shortfall | None:
        if not charges:
            return None
        terms = [n for c in charges for n in (c.amount, c.limit, milliseconds(c.window), int(c.drain))]
        failed = await self._link.run(SPEND, [_counter(c.key) for c in charges], *terms)
        return Shortfall(charges[failed[0]], failed[1] / 1000) if failed else None

    async def spent(self, keys: Sequence[str]) -> list[int]:
        values = await self._link.call("MGET", *map(_counter, keys)) if keys else []
        return [int(value or 0) for value in values]

    async def revoke(self, grant: str, until: float) -> None:
        await self._link.run(REVOKE, [REVOKED], grant, until, EXPIRED_REVOCATIONS)

    async def revoked(self) -> frozenset[str]:
        # By this process's clock, which also says whether a grant has expired.
        grants = await self._link.call("ZRANGEBYSCORE", REVOKED, time.time(), "+inf")
        return frozenset(grant.decode() for grant in grants)

    async def first(self, key: str, ttl: float) -> bool:
        return bool(await self._link.call("SET", f"{PREFIX}first:{key}", 1, "NX", "PX", milliseconds(ttl)))

    async def close(self) -> None:
        await super().close()
        await self._hints.close()
        await self._link.close()

    async def _take(self, lease: str, limits: dict[str, int]) -> bool:
        keys, _ = _flatten({lease: limits})
        ttl = milliseconds(self.lease_seconds)
        return bool(await self._link.run(TAKE, keys, lease, ttl, *limits.values()))

    async def _renew(self, places: Places) -> None:
        keys, leases = _flatten(places)
        await self._link.run(RENEW, keys, milliseconds(self.lease_seconds), *leases)

    async def _drop(self, places: Places) -> None:
        keys, leases = _flatten(places)
        await self._link.run(DROP, keys, *leases)


def _hop(key: str) -> str:
    return f"{PREFIX}hop:{hop_key(key)}"


def _counter(key: str) -> str:
    return f"{PREFIX}counter:{key}"


def _flatten(places: Places) -> tuple[list[str], list[str]]:
    """Return each place's key, and each place's lease."""
    return (
        [f"{PREFIX}places:{key}" for keys in places.values() for key in keys],
        [lease for lease, keys in places.items() for _ in keys],
    )
