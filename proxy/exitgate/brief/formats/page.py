"""Reads HTML."""

import re
from collections.abc import Iterator
from html import unescape

from exitgate.brief.dom import Document, parse_html
from exitgate.brief.extract.content import main_content
from exitgate.brief.extract.outline import Outline
from exitgate.brief.extract.shell import is_shell
from exitgate.brief.formats.reading import Reading
from exitgate.brief.formats.text import json_text
from exitgate.brief.links import links
from exitgate.brief.markdown.writer import write
from exitgate.brief.tags import VOID, names
from exitgate.brief.visible import View, text_of, view

# A page with less text than this, in characters, has "little else" than its <noscript>.
_LITTLE = 200
_SELF_CLOSING = re.compile(r"<([a-zA-Z][\w:-]*+)([^<>]*+)(?<=/)>")
_CDATA = re.compile(r"<!\[CDATA\[(.*?)(?:\]\]>|\Z)", re.DOTALL)
_TAG = re.compile(r"</?[a-zA-Z][^<>]*>")
_MECHANICAL = names("class style d points viewBox transform srcset sizes data-srcset src href rel media")


def read_page(html: str, url: str | None) -> Reading:
    seen = view(parse_html(html))
    texts = list(_everything_said(seen))
    outline = Outline(seen)
    if fallback := _fallback(html, outline):
        seen, outline = fallback.view, fallback
        texts += (block.text for block in seen.blocks)
    return Reading(
        parts=write(main_content(outline)),
        texts=texts,
        title=outline.title,
        links=links(seen, url),
        render_required=is_shell(outline),
        findings=_findings(seen),
    )


def read_whole(html: str, url: str | None, title: str = "") -> Reading:
    """Read HTML that is all content, as what is made from Markdown or a feed is."""
    seen = view(parse_html(html))
    title = title or next((block.text for block in seen.blocks if block.element.tag == "h1"), "")
    texts = [title, *_everything_said(seen)]
    return Reading(write(seen.blocks), texts, title, links(seen, url), findings=_findings(seen))


def xhtml_as_html(xhtml: str) -> str:
    """To an HTML parser, <script/> would swallow the page and CDATA would be a comment."""
    html = _SELF_CLOSING.sub(lambda m: m[0] if m[1] in VOID else f"<{m[1]}{m[2][:-1]}></{m[1]}>", xhtml)
    return _CDATA.sub(lambda match: match[1].replace("<", "&lt;"), html)


def _fallback(html: str, outline: Outline) -> Outline | None:
    """The page as it looks with scripts off, if that is the only way that it says anything."""
    offered = sum(len(_TAG.sub("", tag.own_text()).strip()) for tag in outline.document.all("noscript"))
    if outline.content_size >= _LITTLE or offered < _LITTLE:
        return None
    fallback = Outline(view(parse_html(html, scripting=False), scripting=False))
    return fallback if fallback.content_size > outline.content_size else None


def _findings(seen: View) -> dict[str, int]:
    return {"HIDDEN_TEXT": sum(1 for pieces in seen.hidden if "".join(pieces).strip())}


def _everything_said(seen: View) -> Iterator[str]:
    yield from (block.text for block in seen.blocks)
    yield from map("".join, seen.hidden)
    yield from seen.document.comments
    yield from (text_of(element) for element in seen.unread if element.tag not in ("noscript", "template"))
    for element in seen.document.all("noscript") + seen.document.all("template"):
        yield unescape(_TAG.sub(" ", element.own_text()))
    for script in seen.document.all("script"):
        kind = script.get("type").lower()
        if kind == "application/ld+json" or kind.endswith(("/plain", "markdown", ".txt")):
            yield json_text(script.own_text())
    yield from _attribute_values(seen.document)


def _attribute_values(document: Document) -> Iterator[str]:
    for element in document.elements:
        for name, value in element.attributes.items():
            if value and len(value) > 15 and name not in _MECHANICAL:
                yield value
