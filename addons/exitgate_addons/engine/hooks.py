"""Runs the addons. mitmproxy logs a hook's exception and sends the request anyway; here it ends the flow."""

import logging
from collections.abc import Awaitable, Callable, Sequence

from exitgate_addons.flow import Flow

type Hook = Callable[[Flow], Awaitable[None] | None]

logger = logging.getLogger(__name__)


class Hooks:
    """The hooks that an addon may have, in the order in which a flow meets them.

    All but `recheck` and `finished` are mitmproxy's. A hook that has to wait returns an awaitable.
    """

    def __init__(self, addons: Sequence[object]) -> None:
        def named(name: str) -> list[Hook]:
            return [getattr(addon, name) for addon in addons if hasattr(addon, name)]

        self.http_connect = named("http_connect")
        self.tls_clienthello = named("tls_clienthello")
        self.requestheaders = named("requestheaders")
        self.server_connect = named("server_connect")
        """Before a connection is opened, or reused: `flow.addresses` then holds its address."""
        self.responseheaders = named("responseheaders")
        self.response = named("response")
        """The origin's body has gone out, and `flow.response.trailers` are about to."""
        self.recheck = named("recheck")
        """The policy, the revocations or the time have changed under an admitted flow. It cannot wait."""
        self.finished = named("finished")
        """Runs for every flow, however it ended. It cannot wait."""

    async def admit(self, hooks: list[Hook], flow: Flow) -> None:
        """Run `http_connect` or `requestheaders`, until an addon answers the request itself."""
        for hook in hooks:
            if (waiting := hook(flow)) is not None:
                await waiting
            if flow.response is not None:
                return
        flow.admitted = True
        if flow.recheck_due:
            self.judge_again(flow)

    def judge_again(self, flow: Flow) -> None:
        """Run `recheck` now, or for a flow that is still being admitted, before anything of it leaves."""
        flow.recheck_due = not flow.admitted
        for hook in self.recheck if flow.admitted else ():
            hook(flow)

    async def run(self, hooks: list[Hook], flow: Flow) -> None:
        for hook in hooks:
            if (waiting := hook(flow)) is not None:
                await waiting

    def finish(self, flow: Flow) -> None:
        for hook in self.finished:
            try:
                hook(flow)
            except Exception:
                logger.exception("an addon failed after request %s", flow.entry.id)
