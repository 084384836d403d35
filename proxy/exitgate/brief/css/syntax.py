"""Splits CSS into rules and declarations, recovering from errors as CSS Syntax Level 3 does.

Nearly every rule of a real sheet matches nothing on the page. A full tokenizer would cost more than
the rest of the conversion, so blocks stay text here until somebody wants them.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

STRING = r""""(?:[^"\\\n]++|\\.)*+"?|'(?:[^'\\\n]++|\\.)*+'?"""
ESCAPE = r"\\(?:[0-9a-fA-F]{1,6}\s?|.)"
NAME = rf"(?:[\w\-\x80-\U0010ffff]++|{ESCAPE})++"
_COMMENT = r"/\*.*?(?:\*/|\Z)"
_URL = r"""(?<=[uU][rR][lL])\((?!\s*+["'])(?:[^)\\]++|\\.)*+\)?"""
_OPAQUE = rf"{STRING}|{_COMMENT}|{_URL}|\\.?|/"
_PLAIN = r"""[^{}()\[\]"'\\/%s]++"""
_SIMPLE_GROUP = rf"\((?:{_PLAIN % ''})?\)|\[(?:{_PLAIN % ''})?\]"
# Each skips to the next bracket that needs a stack, or to its own separator.
_SKIP = {
    separator: re.compile(rf"(?:{_PLAIN % separator}|{_OPAQUE}|{_SIMPLE_GROUP})*+", re.DOTALL).match
    for separator in ("", ";", ",")
}
_CLOSERS = {"{": "}", "(": ")", "[": "]"}
_COMMENTS = re.compile(rf"({STRING}|{_URL}|\\.)|{_COMMENT}", re.DOTALL)
_ESCAPES = re.compile(ESCAPE, re.DOTALL)
_SPACE = re.compile(rf"(?:\s++|<!--|-->|{_COMMENT})*+", re.DOTALL)


class Item(NamedTuple):
    """A rule, or with no block, a declaration or an at-rule such as @import."""

    head: str
    block: str | None


def items(css: str, *, declarations: bool) -> Iterator[Item]:
    """The parts of a sheet, or of a block where `declarations` can stand among the rules."""
    position = 0
    while (position := _after_space(css, position)) < len(css):
        separator = ";" if declarations or css[position] == "@" else ""
        stop = find(css, position, separator, "{" + separator)
        head = without_comments(css[position:stop])
        if css[stop : stop + 1] == "{":
            end = find(css, stop + 1, "", "}")
            yield Item(head, css[stop + 1 : end])
            stop = end
        else:
            yield Item(head, None)
        position = stop + 1


def _after_space(css: str, position: int) -> int:
    match = _SPACE.match(css, position)
    return match.end() if match else position


def find(css: str, position: int, separator: str, stops: str) -> int:
    """The position of the first of `stops` outside brackets, strings and comments, or else the end."""
    skip, awaited = _SKIP[separator], list[str]()
    while (match := skip(css, position)) and (position := match.end()) < len(css):
        character = css[position]
        if not awaited and character in stops:
            return position
        if character in _CLOSERS:
            awaited.append(_CLOSERS[character])
        elif awaited and character == awaited[-1]:
            awaited.pop()
        position += 1
    return len(css)


def comma_separated(css: str) -> list[str]:
    if "," not in css:
        return [css.strip()]
    parts, position = [], 0
    while position <= len(css):
        stop = find(css, position, ",", ",")
        parts.append(css[position:stop].strip())
        position = stop + 1
    return parts


def space_separated(value: str) -> list[str]:
    """The components of a value. A function is one component, with its arguments."""
    parts, position = [], 0
    while match := _COMPONENT.search(value, position):
        position = find(value, match.end(), "", ")") + 1 if match[0].endswith("(") else match.end()
        parts.append(value[match.start() : position])
    return parts


_COMPONENT = re.compile(rf"{STRING}|[,/]|[^\s,/(]*+\(|[^\s,/(]++")


def without_comments(css: str) -> str:
    return _COMMENTS.sub(lambda match: match[1] or " ", css) if "/*" in css else css


def unescape(text: str) -> str:
    return _ESCAPES.sub(_character, text) if "\\" in text else text


def _character(escape: re.Match[str]) -> str:
    try:
        code = int(escape[0][1:], 16)
    except ValueError:
        return escape[0][1:]
    return chr(code) if 0 < code < 0xD800 or 0xDFFF < code <= 0x10FFFF else "\ufffd"
