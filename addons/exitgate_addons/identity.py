"""Says who the client is: by its grant, or else by its address."""

import asyncio
import base64
import contextlib
import time
from functools import lru_cache

from exitgate.policy import grants
from exitgate.policy.codes import Code, Refusal
from exitgate.policy.document import DEFAULT_PROFILE
from exitgate.policy.identity import Client, identify_grant, identify_source
from exitgate.store.errors import StoreUnavailable
from exitgate_addons.exchange import Exchange
from exitgate_addons.gate import Gate
from exitgate_addons.message import as_text

RIDE_OUT_SECONDS = 60
"""How old the list of revocations may get while the store is down, before grants stop working."""


class Identity:
    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._revoked: frozenset[str] = frozenset()
        self._read_at = self._tried_at = self._tried_at_wall_time = -float("inf")
        self._reading = asyncio.Lock()
        self._seen: set[str] = set()
        self._recorded: frozenset[str] = frozenset()

    async def prepare(self, exchange: Exchange, credential: bytes) -> None:
        """Do all the waiting that `client` needs for a credential."""
        claims = _claims(credential, self._gate.grant_keys)
        exchange.entry.client, exchange.entry.grant = claims.client, claims.id
        await self.refresh()
        self._holder(claims)
        if claims.id not in self._seen:
            await self._record_first_sight(claims)

    def client(self, exchange: Exchange) -> Client:
        """Return who is asking, under the policy, the keys and the revocations of this moment."""
        if exchange.credential is not None:
            return self._holder(_claims(exchange.credential, self._gate.grant_keys))
        policy, settings, source = self._gate.policy, self._gate.settings, exchange.stream.source
        if settings.client or settings.profile:
            profile = policy.profiles[settings.profile] if settings.profile else policy.default
            return Client(settings.client or str(source), profile)
        return identify_source(policy, source)

    def has_lapsed(self, client: Client) -> bool:
        """A quick test of whether the client would now be refused."""
        grant = client.grant
        return grant is not None and (
            grant.id in self._revoked or grant.expires <= time.time() or self._stale
        )

    @property
    def _stale(self) -> bool:
        return time.monotonic() - self._read_at > RIDE_OUT_SECONDS

    def _holder(self, claims: grants.Claims) -> Client:
        client = identify_grant(self._gate.policy, claims, time.time(), self._revoked)
        if self._stale:
            raise StoreUnavailable("cannot tell whether the grant was revoked")
        settings = self._gate.settings
        if settings.client is None:
            return client
        if claims.profile != (settings.profile or DEFAULT_PROFILE):
            raise Refusal(Code.AUTH_REQUIRED, "This gate serves one profile, and the grant is for another.")
        return client._replace(name=settings.client)

    async def refresh(self) -> None:
        """Read the revocations, unless that was done a moment ago."""
        arrived = time.monotonic()
        if self._is_fresh(arrived):
            return
        async with self._reading:
            if not self._is_fresh(arrived):
                started, wall_time = time.monotonic(), time.time()
                with contextlib.suppress(StoreUnavailable):
                    self._revoked, self._read_at = await self._gate.ledger.revoked(), started
                self._tried_at, self._tried_at_wall_time = started, wall_time

    def _is_fresh(self, arrived: float) -> bool:
        """A list that was read before the clock was set back lacks the revocations that then seemed over."""
        return arrived - self._tried_at < grants.REVOCATION_DELAY and time.time() >= self._tried_at_wall_time

    async def record_revocations(self) -> None:
        """Whoever revokes may hold no key to the log, so one of the gates writes it down."""
        revoked = self._revoked
        for grant in revoked - self._recorded:
            if await self._first(f"revoked:{grant}", grants.MAX_TTL):
                self._gate.log.event("grant_revoked", grant=grant)
        self._recorded = revoked

    async def _record_first_sight(self, claims: grants.Claims) -> None:
        if len(self._seen) > 100_000:
            self._seen.clear()
        self._seen.add(claims.id)
        if await self._first(f"grant:{claims.id}", claims.expires - time.time() + 1):
            terms = claims.model_dump(mode="json", exclude_unset=True, exclude={"id"})
            self._gate.log.event("grant_seen", grant=claims.id, **terms)

    async def _first(self, key: str, ttl: float) -> bool:
        try:
            return await self._gate.ledger.first(key, ttl)
        except StoreUnavailable:
            return True  # Better twice on the log than never.


@lru_cache(maxsize=1024)
def _claims(credential: bytes, keys: tuple[bytes, ...]) -> grants.Claims:
    scheme, _, encoded = as_text(credential).partition(" ")
    try:
        if scheme.lower() == "bearer":
            return grants.verify(encoded, keys)
        if scheme.lower() != "basic":
            raise ValueError
        return grants.verify(base64.b64decode(encoded).decode().partition(":")[2], keys)
    except ValueError as error:
        reason = str(error) if isinstance(error, grants.BadGrant) else "the credential is not a grant"
        raise Refusal(Code.AUTH_REQUIRED, f"{reason.capitalize()}.") from None
