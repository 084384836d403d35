"""Reads Markdown by rendering it, so that its comments, images and inline HTML get a page's treatment."""

from dataclasses import replace

from markdown_it import MarkdownIt

from exitgate.brief.formats.page import read_whole
from exitgate.brief.formats.reading import Reading

MAX_CHARS = 1_000_000


def read_markdown(text: str, url: str | None) -> Reading:
    # Definitions that nothing uses are the usual way to write a comment, and never reach the HTML.
    environment: dict[str, dict[str, dict[str, str]]] = {}
    html = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(text[:MAX_CHARS], environment)
    reading = read_whole(f"<!doctype html><body>{html}", url)
    titles = [definition["title"] for definition in environment.get("references", {}).values()]
    return replace(reading, texts=reading.texts + titles, truncated=len(text) > MAX_CHARS)
