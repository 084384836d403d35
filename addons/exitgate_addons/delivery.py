"""Under `deliver`, answers with what the worker made of the page.

The gate writes the whole response. Of the origin's, it repeats the status, a Location and a Retry-After.
"""

import re
from collections.abc import Awaitable

from mitmproxy import http

from exitgate.brief.fence import fenced, plain_url
from exitgate.brief.model import BriefInput
from exitgate.policy.codes import Code, Refusal
from exitgate.policy.redirects import resolve_location
from exitgate.store.errors import QueueFull
from exitgate_addons.flow import Flow
from exitgate_addons.gate import Gate
from exitgate_addons.pages import MAX_URL_LENGTH, Pages, is_redirect, source_url
from exitgate_addons.responses import own_response

WORKER_SECONDS = 60

_TYPES = {"text": "text/markdown; charset=utf-8", "json": "application/json"}
# With these statuses, a client would not take the body for the whole page.
_BECOME_200 = frozenset({204, 205, 206, 304})
_WEIGHT = re.compile(r";\s*q=([01](?:\.[0-9]{0,3})?)")


class Delivery:
    def __init__(self, gate: Gate, pages: Pages) -> None:
        self._captures = gate.captures
        self._pages = pages

    def requestheaders(self, flow: Flow) -> None:
        form, headers = flow.allow.rule.deliver, flow.request.headers
        if form == "raw":
            return
        if flow.asked.websocket:  # Observe mode lets one get this far.
            raise Refusal(Code.PROTOCOL_NOT_ALLOWED, f"WebSockets are not allowed for {flow.target.host}.")
        if _prefers_json(headers.get("accept", "")):
            form, headers["Accept"] = "json", "*/*"  # That wish was for the gate, not for the origin.
        flow.metadata["delivery"] = form
        headers["Accept-Encoding"] = "gzip, deflate, br, zstd"
        validators = ("if-none-match", "if-modified-since") if flow.asked.method in ("GET", "HEAD") else ()
        for name in ("range", "if-range", *validators):
            headers.pop(name, None)

    def recheck(self, flow: Flow) -> None:
        if flow.allow.rule.deliver != "raw" and "delivery" not in flow.metadata and flow.target.resource:
            message = f"{flow.target.host} is no longer delivered raw."
            raise Refusal(Code.PROTOCOL_NOT_ALLOWED, message, rule=flow.allow.label)

    def responseheaders(self, flow: Flow) -> Awaitable[None] | None:
        return self._deliver(flow, flow.metadata["delivery"]) if "delivery" in flow.metadata else None

    async def _deliver(self, flow: Flow, form: str) -> None:
        raw = flow.response
        assert raw is not None
        status = 200 if raw.status_code in _BECOME_200 else raw.status_code
        if is_redirect(raw):
            response = own_response(status, b"", _TYPES[form])
            response.headers["Location"] = _location(flow, raw)
        elif flow.asked.method == "HEAD":
            response = own_response(status, b"", _TYPES[form])
            del response.headers["content-length"]
        else:
            brief = await self._converted(flow, raw)
            response = own_response(status, _written(brief, form).encode(), _TYPES[form])
            response.headers["X-Exitgate-Render-Required"] = str(brief.render_required).lower()
            if brief.code or brief.render_required:
                flow.entry.detail = brief.code or "renderRequired"
        response.headers["X-Exitgate-Delivery"] = form
        response.headers["X-Exitgate-Source"] = plain_url(source_url(flow))
        response.headers["X-Exitgate-Status"] = str(raw.status_code)
        if re.fullmatch(r"[0-9]{1,6}", seconds := raw.headers.get("retry-after", "")):
            response.headers["Retry-After"] = seconds
        flow.respond(response)

    async def _converted(self, flow: Flow, raw: http.Response) -> BriefInput:
        with self._pages.copying(flow, raw) as copy:
            while flow.response_body and (data := await anext(flow.response_body, None)) is not None:
                if not self._pages.add(copy, data):
                    break
            try:
                await self._pages.queue(copy, urgent=True)
            except QueueFull:
                raise Refusal(
                    Code.OVERLOADED, "Too many pages wait to be converted.", retry_after=2
                ) from None
        del copy
        stored = await self._captures.wait(flow.entry.id, WORKER_SECONDS)
        if stored is None or stored.json is None:
            raise Refusal(Code.TIMEOUT, f"No worker converted the page within {WORKER_SECONDS}s.")
        return BriefInput.model_validate_json(stored.json)


def _written(brief: BriefInput, form: str) -> str:
    if brief.outcome == "quarantined":
        raise Refusal(Code.QUARANTINED, "The page holds text that addresses a model, and is withheld.")
    if form == "json":
        return brief.model_dump_json() + "\n"
    if brief.outcome != "kept":
        raise Refusal(Code.UPSTREAM_FAILED, f"The response cannot be delivered as text ({brief.code}).")
    return fenced(brief)


def _location(flow: Flow, raw: http.Response) -> str:
    """One absolute URL, without credentials or a fragment. Redirects has already judged where it leads."""
    try:
        url = plain_url(resolve_location(flow.target, raw.headers.get_all("location")[0])[0].url)
    except ValueError:
        raise Refusal(Code.REDIRECT_NOT_ALLOWED, "The redirect is not to a valid HTTP URL.") from None
    if len(url) > MAX_URL_LENGTH:
        raise Refusal(Code.REDIRECT_NOT_ALLOWED, f"The redirect's URL is over {MAX_URL_LENGTH} characters.")
    return url


def _prefers_json(accept: str) -> bool:
    weights = {}
    for entry in accept.lower().split(","):
        weight = _WEIGHT.search(entry)
        weights[entry.partition(";")[0].strip()] = float(weight[1]) if weight else 1.0
    return weights.get("application/json", 0) > weights.get("text/markdown", 0)
