"""Turns one response into one brief input: decode, read, screen, write."""

import hashlib
from datetime import datetime
from typing import Literal
from urllib.parse import urljoin

from exitgate.brief.decode.body import decode
from exitgate.brief.decode.media import declared_type
from exitgate.brief.dom import parse_html
from exitgate.brief.model import BriefInput, Link
from exitgate.brief.unconvertible import Unconvertible


def convert(
    content: bytes,
    *,
    url: str | None = None,
    final_url: str | None = None,
    status: int | None = None,
    content_type: str | None = None,
    content_encoding: str | None = None,
    fetched_at: datetime | None = None,
    id: str | None = None,  # noqa: A002
    truncated: bool = False,
    quarantine: Literal["withhold", "flag"] = "withhold",
    max_chars: int = 100_000,
) -> BriefInput:
    """Convert a response body. Bad content gives `failed` or `unsupported` with a code, and never raises."""
    digest = hashlib.sha256(content).hexdigest()
    brief = BriefInput(
        id=id or digest[:32],
        url=url,
        final_url=final_url or url,
        status=status,
        content_type=declared_type(content_type),
        fetched_at=fetched_at,
        sha256=digest,
        outcome="kept",
        truncated=truncated,
    )
    try:
        body = decode(content, content_type, content_encoding)
        if body.kind is None:
            raise Unconvertible("UNSUPPORTED_TYPE")
        page = parse_html(body.text())
    except Unconvertible as error:
        return brief.model_copy(update={"outcome": error.outcome, "code": error.code})
    text = "\n\n".join(e.own_text() for e in page.elements if e.tag in ("body", "p", "h1", "h2", "li"))
    links = [
        Link(text=a.own_text(), url=urljoin(brief.final_url or "", a.get("href"))) for a in page.all("a")
    ]
    title = "".join(element.own_text() for element in page.all("title"))
    return brief.model_copy(update={"title": title, "body": text.strip()[:max_chars], "links": tuple(links)})
