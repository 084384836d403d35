"""Under `capture: true`, streams the response to the client and queues a copy for the worker."""

from collections.abc import Awaitable
from contextlib import suppress

from mitmproxy import http

from exitgate.store.errors import QueueFull, StoreUnavailable
from exitgate_addons.flow import Body, Flow
from exitgate_addons.pages import Copy, Pages, is_redirect

# A part of a page (206) may lack the markup that hides its text.
_NOT_PAGES = frozenset({101, 204, 205, 206, 304})


class Capture:
    def __init__(self, pages: Pages) -> None:
        self._pages = pages

    def responseheaders(self, flow: Flow) -> Awaitable[None] | None:
        rule, response = flow.allow.rule, flow.response
        assert response is not None
        if not rule.capture or rule.deliver != "raw" or flow.asked.method == "HEAD":
            return None
        if response.status_code in _NOT_PAGES or is_redirect(response):
            return None
        if flow.response_body is None:
            return self._queue(Copy(flow, response))
        flow.response_body = self._copied(flow, response, flow.response_body)
        return None

    async def _copied(self, flow: Flow, response: http.Response, body: Body) -> Body:
        """The copy is in the store before the client can tell that the response is whole."""
        declared, last = int(response.headers.get("content-length", -1)), b""
        with self._pages.copying(flow, response) as copy:
            async for data in body:
                if not self._pages.add(copy, data) or len(copy.body) == declared:
                    last = data
                    break
                yield data
            await self._queue(copy)
        del copy
        yield last
        async for data in body:
            yield data

    async def _queue(self, copy: Copy) -> None:
        with suppress(QueueFull, StoreUnavailable):  # The loss is on record, and the client wants the page.
            await self._pages.queue(copy, urgent=False)
