"""Reads RSS and Atom."""

import re
from html import escape
from itertools import chain, islice
from typing import Any

from lxml import etree

from exitgate.brief.decode.media import is_feed
from exitgate.brief.formats.page import read_whole
from exitgate.brief.formats.reading import Reading
from exitgate.brief.formats.text import read_source
from exitgate.brief.links import MAX_LINKS
from exitgate.brief.nesting import MAX_TAGS
from exitgate.brief.unconvertible import Unconvertible

MAX_ENTRIES = 2000

_DECLARATION = re.compile(r"\s*<\?xml[^>]*>")


def read_feed(xml: str, url: str | None) -> Reading:
    """Any other XML is given as it is."""
    if not is_feed(xml):
        return read_source(xml, "xml")
    root = _parse(xml)
    channel = root.find("{*}channel") if _name(root) != "feed" else root
    if channel is None:
        return read_source(xml, "xml")
    entries = list(islice(root.iter("{*}item", "{*}entry"), MAX_ENTRIES + 1))
    # Each entry is a page of its own, so that one's open tags and styles cannot reach the next.
    sources = [_markup(channel, "description", "subtitle"), *map(_entry, entries[:MAX_ENTRIES])]
    readings = [read_whole(f"<!doctype html><body>{source}", url, number_links=False) for source in sources]
    links = {link.url: link for reading in reversed(readings) for link in reversed(reading.links)}
    order = dict.fromkeys(link.url for reading in readings for link in reading.links)
    title = _text(channel, "title")
    notes = [node.text or "" for node in root.iter() if "<" not in (node.text or "")]
    return Reading(
        parts=chain.from_iterable(reading.parts for reading in readings),
        texts=[title, *notes, *(text for reading in readings for text in reading.texts)],
        title=title,
        links=tuple(links[address] for address in islice(order, MAX_LINKS)),
        truncated=len(entries) > MAX_ENTRIES,
        findings={code: sum(reading.findings[code] for reading in readings) for code in readings[0].findings},
    )


def _parse(xml: str) -> Any:
    if xml.count("<") > MAX_TAGS:
        raise Unconvertible("TOO_COMPLEX")
    parser = etree.XMLParser(recover=True, resolve_entities=False, no_network=True, encoding="utf-8")
    try:
        root = etree.fromstring(_DECLARATION.sub("", xml[:200], 1).encode() + xml[200:].encode(), parser)
    except etree.XMLSyntaxError as error:
        raise Unconvertible("MALFORMED_CONTENT") from error
    if root is None:
        raise Unconvertible("MALFORMED_CONTENT")
    return root


def _name(node: Any) -> str:
    return str(node.tag).rpartition("}")[2]


def _first(node: Any, *names: str) -> Any:
    """The first of these children that is not empty."""
    found = (child for name in names for child in node.iterfind("{*}" + name))
    return next((child for child in found if len(child) or (child.text or "").strip()), None)


def _text(node: Any, *names: str) -> str:
    child = _first(node, *names)
    return "" if child is None else "".join(child.itertext()).strip()


def _markup(node: Any, *names: str) -> str:
    child = _first(node, *names)
    if child is None:
        return ""
    if child.tag.startswith("{http://www.w3.org/2005/Atom}") and child.get("type", "text") == "text":
        return escape(child.text or "")
    inner = (etree.tostring(part, encoding="unicode", method="html") for part in child)
    return (child.text or "") + "".join(inner)


def _entry(entry: Any) -> str:
    pages = (link for link in entry.iterfind("{*}link") if link.get("rel", "alternate") == "alternate")
    href = next((link.get("href") or link.text or "" for link in pages), "").strip()
    title = (
        _markup(entry, "title")
        if entry.find("{*}title[@type]") is not None
        else escape(_text(entry, "title"))
    )
    heading = f'<a href="{escape(href)}">{title or escape(href)}</a>' if href else title
    date = escape(_text(entry, "pubDate", "published", "updated", "date"))
    return f"<h2>{heading}</h2><p>{date}</p>{_markup(entry, 'encoded', 'content', 'description', 'summary')}"
