"""One request on its way through the addons."""

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass, field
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


@dataclass(slots=True, eq=False, repr=False)
class Flow:
    """As in mitmproxy, addons read and change `request` and `response`, whose bodies here always stream."""

    request: http.Request
    source: Address
    connect: "Flow | None"
    """The inspected CONNECT that this request came through."""
    over_h2: bool

    entry: Entry = field(init=False)
    credential: str | None = field(init=False)
    waits_for_continue: bool = field(init=False)
    """The client sends no body until it is asked to, which is once the origin has been reached."""
    up: Meter = field(init=False)
    down: Meter = field(init=False)
    started: float = field(init=False)
    deadline: Deadline = field(init=False)

    # Each is unset until one addon sets it, and a flow that it refuses never reaches the later ones.
    asked: Request = field(init=False)
    """The request as the policy sees it, from Destination. Changing `request` does not change this."""
    client: Client = field(init=False)
    """From Identity."""
    allow: Allow = field(init=False)
    """The rule whose settings apply, from Rules."""

    request_body: Body | None = None
    response: http.Response | None = None
    response_body: Body | None = None
    hop: Hop | None = None
    addresses: tuple[Address, ...] = ()
    """The only addresses that may be dialled."""
    address: Address | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    """What an addon keeps from one of its hooks to another."""

    # Of a CONNECT.
    secure: bool = False
    """What it carries is TLS."""
    server_names: Sequence[bytes] = ()
    tunnel: bool = False
    requests_carried: int = 0

    # How far it has come.
    admitted: bool = False
    """Every addon has seen the request and let it pass."""
    recheck_due: bool = False
    sent: bool = False
    """Something has gone to the origin."""
    answered: bool = False
    """The response's head has gone to the client, so a refusal can only break the transfer."""
    broken: bool = False
    """The flow failed after it had been answered."""
    failure: Exception | None = None
    task: asyncio.Task[None] | None = None
    _idle: float = math.inf
    _ends_at: float = math.inf

    def __post_init__(self) -> None:
        headers = self.request.headers
        self.entry = Entry(source=str(self.source))
        self.credential = self.connect.credential if self.connect else headers.get("proxy-authorization")
        self.waits_for_continue = headers.get("expect", "").lower() == "100-continue"
        self.up, self.down = Meter(Code.REQUEST_TOO_LARGE), Meter(Code.RESPONSE_TOO_LARGE)
        self.started = monotonic()
        self.deadline = Deadline(self._time_out)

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
