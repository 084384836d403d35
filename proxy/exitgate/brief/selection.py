"""Chooses the part of a long page that was asked for: by offset, by fragment, or by the text to find."""

import re
from dataclasses import dataclass, field
from urllib.parse import unquote

from exitgate.brief.paging import window

MAX_FIND_LENGTH = 200
MAX_PASSAGES = 50
CONTEXT = 400
"""How many characters are shown on each side of a match, at most."""

_HEADING = re.compile(r"^#{1,6} (.*)", re.MULTILINE)
_LINE_NUMBER = re.compile(r"L(\d{1,9})(?:C\d+)?(?:-L?\d+(?:C\d+)?)?")
_SPELLINGS = {"<": "(?:<|&lt;)", "&": "&(?:amp;)?", "'": "['’]", "’": "['’]", " ": r"[\s|]+"}
_MARKUP = r"[\\`*~]{0,6}"


@dataclass(frozen=True, slots=True)
class Selected:
    body: str
    offset: int = 0
    next_offset: int | None = None
    findings: dict[str, int] = field(default_factory=dict)


def select(
    whole: str, size: int, offset: int, find: str | None, fragment: str | None, anchor: int | None
) -> Selected:
    """`anchor` is where the format's reader found the fragment, if it did. An offset outranks a fragment."""
    if not whole:
        return Selected("", findings={"NO_TEXT": 1})
    if offset >= len(whole):
        return Selected("", offset, findings={"OFFSET_PAST_END": 1})
    if find:
        return _matches(whole, size, offset, find)
    findings = {}
    if fragment and not offset:
        place = _locate(whole, fragment) if anchor is None else anchor
        if place is None or place >= len(whole):
            findings["FRAGMENT_NOT_FOUND"] = 1
        else:
            offset = place
    body, rest = window(whole, offset, size)
    return Selected(body, offset, rest, findings)


def _locate(whole: str, fragment: str) -> int | None:
    """Read a fragment as browsers and code hosts do: as quoted text, a line's number, or a heading's slug."""
    if quoted := re.search(r":~:text=(?:[^,&]*-,)?([^,&]+)", fragment):
        found = _pattern(unquote(quoted[1])[:MAX_FIND_LENGTH]).search(whole)
        return _start_near(whole, found.start(), 0) if found else None
    if number := _LINE_NUMBER.fullmatch(fragment):
        skipped = max(int(number[1]) - 1, 0) + whole.startswith("```")
        return len(whole) - len(lines[-1]) if len(lines := whole.split("\n", skipped)) > skipped else None
    slug = _letters(unquote(fragment))
    return next((each.start() for each in _HEADING.finditer(whole) if _letters(each[1]) == slug), None)


def _letters(text: str) -> str:
    return re.sub(r"[\W_]", "", text.casefold())


def _pattern(text: str) -> re.Pattern[str]:
    """Matches `text` in any case, and through the escapes and marks that Markdown has put into it."""
    characters = (_SPELLINGS.get(each) or re.escape(each) for each in " ".join(text.split()))
    return re.compile(_MARKUP.join(characters), re.IGNORECASE)


def _start_near(whole: str, place: int, earliest: int) -> int:
    """The start of the first line that begins shortly before `place`, or else a point within its line."""
    start = max(place - CONTEXT, earliest)
    return start if start == earliest else whole.find("\n", start, place) + 1 or start


def _matches(whole: str, size: int, offset: int, text: str) -> Selected:
    """The passage around each match, under a line that says where it is."""
    pattern, passages, room = _pattern(text), list[str](), size
    count = sum(1 for _ in pattern.finditer(whole, offset))
    place: int | None = offset
    while place is not None and (found := pattern.search(whole, place)):
        start = _start_near(whole, found.start(), place)
        label = f"[offset {start}]\n\n"
        wanted = found.end() - start + CONTEXT
        if passages and (len(label) + wanted > room or len(passages) == MAX_PASSAGES):
            break
        if len(label) + wanted > room:  # There is room for little but the match itself.
            start, label = found.start(), ""
        passage, place = window(whole, start, min(wanted, room - len(label)))
        if place is not None and place < found.end() and label:  # It ended at a line's end, too soon.
            start, label = found.start(), f"[offset {found.start()}]\n\n"
            passage, place = window(whole, start, min(2 * len(found[0]) + CONTEXT, room - len(label)))
        passages.append(label + passage)
        room -= len(passages[-1]) + 2
        place = place and max(place, found.start() + 1)
    else:
        place = None
    return Selected("\n\n".join(passages), offset, place, {"MATCHES": count} if count else {"NO_MATCH": 1})
