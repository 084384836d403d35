"""Escaping, code fences, and cutting Markdown short without waking what they hold."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from exitgate.brief.invisible import strip_invisible

# Every link, image and definition needs "](", "]:" or "![", and all HTML needs "<" before a name.
_SYNTAX = re.compile(r"\\(?![^\W_]| )|`|<(?!\s)|\((?<=\]\()|:(?<=\]:)|\[(?<=!\[)|&(?=#?\w+;)")
# Not every renderer honours a backslash before these.
_ENTITIES = {"<": "&lt;", "&": "&amp;"}
_BLOCK_MARKER = re.compile(r"^( *)(#{1,6}(?!\S)|>|~~~|[-=_*]{3,} *$)", re.MULTILINE)
_BACKTICKS = re.compile(r"`+")
_CODE_SPAN = re.compile(r"\\.|(`++).*?(?<!`)\1(?!`)")


def escape(text: str) -> str:
    """Clean `text`, written so that a renderer shows it as it is."""
    return _SYNTAX.sub(lambda match: _ENTITIES.get(match[0]) or "\\" + match[0], text)


def escape_lines(markdown: str) -> str:
    """Keep the lines of a paragraph from opening a heading, a quotation or a fence."""
    return _BLOCK_MARKER.sub(r"\1\\\2", markdown)


def one_line(text: str, limit: int) -> str:
    """Raw `text` as a title or a label."""
    words = " ".join(strip_invisible(" ".join(text.split())[: limit * 20])[0].split())
    return escape(words[:limit])[:limit].rstrip("\\ ")


def _delimiter(code: str, shortest: int) -> str:
    return "`" * max(shortest, max(map(len, _BACKTICKS.findall(code)), default=0) + 1)


def code_span(code: str) -> str:
    delimiter = _delimiter(code, 1)
    padding = " " * (len(delimiter) > 1)
    return f"{delimiter}{padding}{code}{padding}{delimiter}"


@dataclass(frozen=True, slots=True)
class Prose:
    """Finished Markdown, in which no code span crosses a line."""

    markdown: str
    tight: bool = False
    """Whether it follows the part before with no blank line, as list items and table rows do."""

    def within(self, room: int) -> str:
        if len(self.markdown) <= room:
            return self.markdown
        text = self.markdown[:room]
        # A code span without its end would be live text.
        for span in _CODE_SPAN.finditer(self.markdown, text.rfind("\n") + 1):
            if span.start() >= room:
                break
            if span[1] and span.end() > room:
                code = text[span.end(1) : max(0, room - 2 * len(span[1]) - 2)].strip("` \\")
                text = text[: span.start()] + (code_span(code) if code else "")
                break
        return text.rstrip("\\ \n")

    def __len__(self) -> int:
        return len(self.markdown)


@dataclass(frozen=True, slots=True)
class Listing:
    """Clean text for a code fence."""

    code: str
    language: str = ""
    tight = False

    def within(self, room: int) -> str:
        fence = _delimiter(self.code, 3)
        code = self.code[: max(0, room - (len(self) - len(self.code)))]
        return f"{fence}{self.language}\n{code}\n{fence}" if code else ""

    def __len__(self) -> int:
        return len(self.code) + len(self.language) + 2 * len(_delimiter(self.code, 3)) + 2


type Part = Prose | Listing


def join(parts: Iterable[Part], max_chars: int) -> tuple[str, bool]:
    """The parts as one text of at most `max_chars`, and whether anything was left out."""
    pieces: list[str] = []
    room = max_chars
    for part in parts:
        gap = "" if not pieces else "\n" if part.tight else "\n\n"
        room -= len(gap)
        if text := part.within(max(0, room)):
            pieces += [gap, text]
        room -= len(part)
        if room < 0:
            return "".join(pieces), True
    return "".join(pieces), False
