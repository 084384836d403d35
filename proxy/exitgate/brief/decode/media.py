"""Decides what kind of content a body is, from its declared type and its first bytes."""

import mimetypes
import re
from typing import Literal

type Kind = Literal["html", "xhtml", "text", "markdown", "json", "feed", "pdf"]

_KINDS: dict[str, Kind] = {
    "text/html": "html",
    "application/xhtml+xml": "xhtml",
    "text/plain": "text",
    "text/markdown": "markdown",
    "text/x-markdown": "markdown",
    "application/json": "json",
    "text/json": "json",
    "application/ld+json": "json",
    "application/feed+json": "json",
    "application/problem+json": "json",
    "application/rss+xml": "feed",
    "application/atom+xml": "feed",
    "application/rdf+xml": "feed",
    "application/xml": "feed",
    "text/xml": "feed",
    "application/pdf": "pdf",
}
UNKNOWN = "application/octet-stream"
# A subtype can spell a sentence, so only types from a fixed list are ever repeated to an agent.
_REPORTABLE = frozenset({*_KINDS, *mimetypes.types_map.values(), "image/webp", "text/event-stream"})

_ESSENCE = re.compile(r"\s*([\w.+-]+/[\w.+-]+)\s*(?:[;,]|$)", re.ASCII)
_CHARSET = re.compile(r""";\s*charset\s*=\s*["']?([^\s;,"']+)""", re.IGNORECASE)
_PROLOGUE = r"(?:\s|<\?.*?\?>|<!--.*?-->)*+"
_PAGE = re.compile(_PROLOGUE + r"<(?:!doctype\s+html|html|head|body)[\s>]", re.IGNORECASE | re.DOTALL)
_FEED = re.compile(_PROLOGUE + r"<(?:rss|feed|rdf:RDF)[\s>]", re.DOTALL)
_MARKUP = re.compile(r"\s*<(?:!--|[a-z][a-z0-9]*[\s/>])", re.IGNORECASE)
_JSON = re.compile(r"""\s*(?:\{\s*["}]|\[\s*[\[\]{"])""")
_BINARY = re.compile(r"[\x00-\x08\x0e-\x1a\x1c-\x1f]")


def declared_type(content_type: str | None) -> str | None:
    """The media type that a Content-Type header names, as one of a fixed list."""
    match = _ESSENCE.match(content_type or "")
    if not match:
        return None
    essence = match[1].lower()
    if essence in _REPORTABLE:
        return essence
    return "application/json" if essence.endswith("+json") else UNKNOWN


def declared_charset(content_type: str | None) -> str | None:
    match = _CHARSET.search(content_type or "")
    return match[1] if match else None


def sniff(declared: str | None, head: str) -> str:
    """The media type of a body that starts with `head`."""
    if head.startswith("%PDF-") and (declared in (None, UNKNOWN) or declared in _KINDS):
        return "application/pdf"
    if declared is not None and declared not in _KINDS:
        return declared
    if len(_BINARY.findall(head)) > max(2, len(head) // 25) and declared != "application/pdf":
        return UNKNOWN
    kind = _KINDS.get(declared or "")
    # A page under a false label must not be passed on as text, hidden parts and all.
    if kind not in ("html", "xhtml") and _PAGE.match(head):
        return "application/xhtml+xml" if kind == "feed" else "text/html"
    if kind == "json" and _MARKUP.match(head):
        return "text/html"
    return declared or _guess(head)


def _guess(head: str) -> str:
    if _FEED.match(head) or head.startswith("<?xml"):
        return "application/xml"
    if _MARKUP.match(head):
        return "text/html"
    return "application/json" if _JSON.match(head) else "text/plain"


def kind_of(media_type: str) -> Kind | None:
    return _KINDS.get(media_type)
