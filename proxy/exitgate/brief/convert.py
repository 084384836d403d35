"""Turns one response into one brief input: decode, read, screen, write."""

import gc
import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Literal

from exitgate.brief.decode.body import Body, decode
from exitgate.brief.decode.media import declared_type
from exitgate.brief.formats.page import read_page, xhtml_as_html
from exitgate.brief.formats.reading import Reading
from exitgate.brief.formats.text import read_json, read_text
from exitgate.brief.invisible import count_invisible
from exitgate.brief.markdown.inert import join, one_line
from exitgate.brief.model import BriefInput, Finding
from exitgate.brief.screen import addresses_model
from exitgate.brief.unconvertible import Unconvertible

MAX_TITLE_LENGTH = 300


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
    """Convert a response body. Bad content gives `failed` or `unsupported` with a code, and never raises.

    `content` is the body as received, still under its `content_encoding`, and `truncated` says that it was
    cut short. Links resolve against `final_url`, or else `url`. With `quarantine="flag"`, a page that
    addresses a model is kept, with the finding ADDRESSES_MODEL.

    This runs in the calling process, with no limit on time or memory but those on its input.
    """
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
        brief = brief.model_copy(
            update={"content_type": body.media_type, "truncated": truncated or not body.complete}
        )
        if not (body.complete or body.content or truncated):
            raise Unconvertible("BAD_ENCODING")
        with _collector_paused():
            return _finish(brief, _read(body, brief.final_url, max_chars), quarantine, max_chars)
    except Unconvertible as error:
        return brief.model_copy(update={"outcome": error.outcome, "code": error.code})
    except RecursionError:
        return brief.model_copy(update={"outcome": "failed", "code": "TOO_DEEP"})


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A page's tree is many objects that all die together, so searching it for garbage earlier is wasted."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _read(body: Body, url: str | None, max_chars: int) -> Reading:
    # The rarer readers are imported when needed: most processes never meet their formats.
    match body.kind:
        case "html":
            return read_page(body.text(), url)
        case "xhtml":
            return read_page(xhtml_as_html(body.text()), url)
        case "text":
            return read_text(body.text())
        case "json":
            return read_json(body.text())
        case "markdown":
            from exitgate.brief.formats.markdown import read_markdown

            return read_markdown(body.text(), url, max_chars)
        case "feed":
            from exitgate.brief.formats.feed import read_feed

            return read_feed(body.text(), url)
        case "pdf":
            try:
                from exitgate.brief.formats.pdf import read_pdf
            except ImportError as error:
                raise Unconvertible("UNSUPPORTED_PDF") from error
            return read_pdf(body.content, max_chars)
        case None:
            raise Unconvertible("UNSUPPORTED_TYPE")


def _finish(brief: BriefInput, reading: Reading, quarantine: str, max_chars: int) -> BriefInput:
    said = "\n\n".join(dict.fromkeys(reading.texts))
    addressed = addresses_model(said)
    counts = reading.findings | count_invisible(said) | {"ADDRESSES_MODEL": int(addressed)}
    findings = tuple(Finding(code=code, count=count) for code, count in sorted(counts.items()) if count)
    if addressed and quarantine != "flag":
        return brief.model_copy(
            update={"outcome": "quarantined", "code": "QUARANTINED", "findings": findings}
        )
    body, cut = join(reading.parts, max_chars)
    return brief.model_copy(
        update={
            "title": one_line(reading.title, MAX_TITLE_LENGTH),
            "body": body,
            "links": reading.links,
            "render_required": reading.render_required,
            "truncated": brief.truncated or reading.truncated or cut,
            "findings": findings,
        }
    )
