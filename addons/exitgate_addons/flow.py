"""One request on its way through the addons."""

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Callable
from time import monotonic
from typing import Any

from mitmproxy import http

from exitgate.audit.entry import Entry
from exitgate.policy.addresses import Address
from exitgate.policy.codes import Code, Refusal
from exitgate.policy.decide import Request
from exitgate.policy.identity import Client
from exitgate.policy.model import Allow
from exitgate.policy.redirects import Hop
from exitgate.policy.rules import Limits
from exitgate.policy.target import Target
from exitgate.policy.units import format_duration, format_size
from exitgate_addons.engine.timing import Deadline

type Body = AsyncIterator[bytes]
"""A body as it streams. An addon changes one by wrapping it, and ends the flow by raising a Refusal."""


class ClientLeft(Exception):
    """The client closed or cancelled, so there is nobody to answer."""


class Meter:
    """Counts one direction's bytes. Nothing crosses the gate without passing one."""

    __slots__ = ("_code", "cap", "count", "toll")

    def __init__(self, code: Code) -> None:
        self._code = code
        self.count = 0
        self.cap = math.inf
        self.toll: Callable[[int], Awaitable[None]] | None = None
        """Awaited with each chunk's size before the chunk goes on."""

    def check(self, size: int) -> None:
        if self.count + size > self.cap:
            what = "upload" if self._code is Code.REQUEST_TOO_LARGE else "response"
            raise Refusal(self._code, f"The {what} is over the limit of {format_size(self.cap)}.")


class Flow:
    """As in mitmproxy, addons read and change `request` and `response`, whose bodies here always stream."""

    # Each is set by one addon, and a flow that it refuses never reaches the later ones.
    asked: Request
    """The request as the policy sees it, from Destination. Changing `request` does not change this."""
    client: Client
    """From Identity."""
    allow: Allow
    """The rule whose settings apply, from Rules."""

    def __init__(self, request: http.Request, source: Address, connect: "Flow | None", over_h2: bool) -> None:
        self.entry = Entry(source=str(source))
        self.source = source
        self.connect = connect
        """The inspected CONNECT that this request came through."""
        self.over_h2 = over_h2
        self.request = request
        self.request_body: Body | None = None
        self.waits_for_continue = request.headers.get("expect", "").lower() == "100-continue"
        """The client sends no body until it is asked to, which is once the origin has been reached."""
        self.response: http.Response | None = None
        self.response_body: Body | None = None
        self.up = Meter(Code.REQUEST_TOO_LARGE)
        self.down = Meter(Code.RESPONSE_TOO_LARGE)
        self.credential: str | None = (
            connect.credential if connect else request.headers.get("proxy-authorization")
        )
        self.hop: Hop | None = None
        self.addresses: tuple[Address, ...] = ()
        """The only addresses that may be dialled."""
        self.address: Address | None = None
        self.metadata: dict[str, Any] = {}
        """What an addon keeps from one of its hooks to another."""
        self.secure = False
        """Of a CONNECT: what it carries is TLS."""
        self.server_names: list[bytes] = []
        self.tunnel = False
        self.requests_carried = 0
        self.admitted = False
        """Every addon has seen the request and let it pass."""
        self.recheck_due = False
        self.sent = False
        """Something has gone to the origin."""
        self.answered = False
        """The response's head has gone to the client, so a refusal can only break the transfer."""
        self.broken = False
        """The flow failed after it had been answered."""
        self.failure: Exception | None = None
        self.task: asyncio.Task[None] | None = None
        self.started = monotonic()
        self.deadline = Deadline(self._time_out)
        self._idle = self._ends_at = math.inf

    @property
    def target(self) -> Target:
        return self.asked.target

    @property
    def inspected_connect(self) -> bool:
        return self.request.data.method == b"CONNECT" and not self.tunnel

    def respond(self, response: http.Response) -> None:
        """Answer with a complete response of the gate's own, in place of any from the origin."""
        self.response, self.response_body = response, None

    def impose(self, limits: Limits) -> None:
        self.up.cap, self.down.cap = limits.request_bytes, limits.response_bytes
        self._idle, self._ends_at = limits.idle_timeout, self.started + limits.total_timeout
        self.touch()

    def touch(self) -> None:
        self.deadline.set(min(monotonic() + self._idle, self._ends_at))

    def count(self, meter: Meter, size: int) -> None:
        meter.check(size)
        meter.count += size
        self.deadline.at = min(monotonic() + self._idle, self._ends_at)

    def abort(self, failure: Exception) -> None:
        """End the flow from outside its task."""
        if self.failure is None:
            self.failure = failure
            if self.task is not None:
                self.task.cancel()

    def close(self) -> None:
        """Let go of all that refers back to the flow, so that it is freed without the garbage collector."""
        self.deadline.close()
        self.request_body = self.response_body = self.up.toll = self.down.toll = None
        self.metadata.clear()

    def _time_out(self) -> None:
        if monotonic() >= self._ends_at:
            message = (
                f"The exchange took longer than {format_duration(round(self._ends_at - self.started, 3))}."
            )
        else:
            message = f"Nothing was sent or received for {format_duration(self._idle)}."
        self.abort(Refusal(Code.TIMEOUT, message))
