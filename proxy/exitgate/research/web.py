"""From a URL to a brief input: follow redirects, and convert in the confined child."""

import asyncio
import json
import logging
import re
import secrets
import shlex
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from pydantic import ValidationError

from exitgate.brief.child import Converter
from exitgate.brief.child.converter import well_formed
from exitgate.brief.model import BriefInput
from exitgate.policy.codes import Code, Refusal
from exitgate.policy.decide import Request
from exitgate.policy.redirects import follow, resolve_location
from exitgate.policy.target import Target
from exitgate.research.client import Client, Failure, Response
from exitgate.research.endpoint import Endpoint
from exitgate.text.printable import printable

MAX_URL_LENGTH = 8192
MAX_REDIRECTS = 10

# A site gives HTML for this. Under `deliver` the gate gives its brief input, as JSON outranks Markdown.
_HEADERS = {
    "Accept": "text/html,application/xhtml+xml,text/plain;q=0.9,application/json;q=0.8,*/*;q=0.7",
    "Accept-Encoding": "gzip, br, zstd",
}
_MISSES = (Code.HOST_NOT_ALLOWED, Code.PORT_NOT_ALLOWED, Code.PATH_NOT_ALLOWED)
_HAS_SCHEME = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]*:(?![0-9]+(?:[/?#]|$))")

type Vet = Callable[[Target], Awaitable[None]]
"""Called before each request of a chain. It may wait, or raise Failure."""

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class PageLimits:
    timeout: float
    max_bytes: int
    max_chars: int
    quarantine: Literal["withhold", "flag"]


def parse_url(url: str) -> Target:
    """Read a URL as a person types it, where https is understood. Raises Failure."""
    url = url.strip()
    try:
        if len(url) > MAX_URL_LENGTH:
            raise ValueError(f"a URL has at most {MAX_URL_LENGTH} characters")
        target = Target.parse(url if _HAS_SCHEME.match(url) else f"https://{url}")
        return resolve_location(target, target.url)[0]
    except ValueError as error:
        raise Failure("failed", "BAD_URL", f"Cannot read the URL: {error}.") from None


@dataclass(frozen=True, slots=True)
class Web:
    """`closed` are the search and model endpoints, which no page tool may ask."""

    client: Client
    converter: Converter
    limits: PageLimits
    closed: Sequence[Endpoint] = ()

    async def page(self, url: str) -> BriefInput:
        try:
            return await self.convert(url, await self.get(parse_url(url)))
        except Failure as failure:
            return self.failed(url, failure)

    async def get(self, target: Target, vet: Vet | None = None, max_bytes: int | None = None) -> Response:
        """Follow redirects. The requests of a chain share one timeout, which does not run during `vet`."""
        clock, left = asyncio.get_running_loop().time, self.limits.timeout
        room = max_bytes or self.limits.max_bytes
        for _ in range(MAX_REDIRECTS + 1):
            self.refuse_endpoints(target)
            if vet:
                await vet(target)
            started = clock()
            response = await self.client.send(target, _HEADERS, max_bytes=room, timeout=left)
            left -= clock() - started
            if response.status not in (301, 302, 303, 307, 308) or "location" not in response.headers:
                return response
            try:
                onward = resolve_location(target, response.headers.get_list("location")[0])[0]
                target = follow(Request(target), response.status, onward).target
            except (ValueError, Refusal):
                message = "The redirect is not to an HTTP URL, or goes from https to http."
                raise Failure("refused", Code.REDIRECT_NOT_ALLOWED, message, response.status) from None
        raise Failure("refused", Code.TOO_MANY_REDIRECTS, f"More than {MAX_REDIRECTS} redirects.")

    def refuse_endpoints(self, target: Target) -> None:
        if any(endpoint.covers(target) for endpoint in self.closed):
            raise Failure("refused", Code.OUT_OF_SCOPE, "The search and model endpoints are not pages.")

    async def convert(self, url: str, response: Response) -> BriefInput:
        """Raises Failure for an error page, which says nothing about what was asked for."""
        if not 200 <= response.status < 300:
            message = f"The site answered {response.status}."
            raise Failure("failed", "HTTP_ERROR", message, response.status, response.log_id)
        if response.delivery:
            source = {"url": well_formed(url), "final_url": response.target.url}
            return delivered(response).model_copy(update=source)
        return await asyncio.to_thread(
            self.converter.convert,
            response.content,
            url=url,
            final_url=response.target.url,
            status=response.status,
            content_type=response.header("content-type"),
            content_encoding=response.header("content-encoding"),
            fetched_at=_now(),
            id=response.log_id or secrets.token_hex(16),
            truncated=response.truncated,
            quarantine=self.limits.quarantine,
            max_chars=self.limits.max_chars,
        )

    def failed(self, url: str, failure: Failure) -> BriefInput:
        """Tell the user why, and return the result that stands for the page."""
        log.info("%s: %s%s", printable(url, 200), failure, self._advice(url, failure))
        return BriefInput(
            id=failure.log_id or secrets.token_hex(16),
            url=well_formed(url[:MAX_URL_LENGTH]),
            status=failure.status,
            fetched_at=_now(),
            outcome=failure.outcome,
            code=failure.code,
        )

    def _advice(self, url: str, failure: Failure) -> str:
        if not self.client.access.private or failure.code not in (*_MISSES, Code.BLOCKED_ADDRESS):
            return ""
        target = parse_url(url)
        if failure.code in _MISSES:
            return f" To allow it, add --allow {shlex.quote(target.authority)}"
        rule = f"{{host: {json.dumps(str(target.host))}, ports: [{target.port}], private_addresses: [RANGE]}}"
        return f" If it is a host of your own, add --allow {shlex.quote(rule)}"


def delivered(response: Response) -> BriefInput:
    """Read the brief input that the gate sent in a page's place."""
    try:
        return BriefInput.model_validate_json(response.content)
    except ValidationError:
        message = "The gate delivered something that this version cannot read as a brief input."
        raise Failure("failed", "BAD_DELIVERY", message, response.status, response.log_id) from None


def require_raw(response: Response, tool: str) -> None:
    if response.delivery:
        message = f"{tool} needs the raw page, which the policy's `deliver` rule withholds."
        raise Failure("refused", "RAW_PAGE_NEEDED", message, response.status, response.log_id)


def _now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)
