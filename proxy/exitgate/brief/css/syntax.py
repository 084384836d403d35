"""Splits CSS into rules and declarations, recovering from errors as CSS Syntax Level 3 does.

Nearly every rule of a real sheet matches nothing on the page. A full tokenizer would cost more than
the rest of the conversion, so blocks stay text here until somebody wants them.
"""

import re
from collections.abc import Iterator

STRING = r""""(?:[^"\\\n]++|\\.)*+"?|'(?:[^'\\\n]++|\\.)*+'?"""
ESCAPE = r"\\(?:[0-9a-fA-F]{1,6}\s?|.)"
NAME = rf"(?:[a-zA-Z0-9_\-\x80-\U0010ffff]++|{ESCAPE})++"
_COMMENT = r"/\*.*?(?:\*/|\Z)"
_URL = r"""(?<=[uU][rR][lL])\((?!\s*+["'])(?:[^)\\]++|\\.)*+\)?"""
_OPAQUE = rf"{STRING}|{_COMMENT}|{_URL}|\\.?|/"
_PLAIN = r"""[^{}()\[\]"'\\/%s]++"""
_INNERMOST = rf"\((?:{_PLAIN % ''})?\)|\[(?:{_PLAIN % ''}|{STRING})*+\]"
_SIMPLE_GROUP = rf"\((?:{_PLAIN % ''}|{_OPAQUE}|{_INNERMOST})*+\)|{_INNERMOST}"
# Each skips to the next bracket that needs a stack, or to its own separator.
_SKIP = {
    separator: re.compile(rf"(?:{_PLAIN % separator}|{_OPAQUE}|{_SIMPLE_GROUP})*+", re.DOTALL).match
    for separator in ("", ";", ",")
}
_FLAT_BLOCK = rf"\{{(?:{_PLAIN % ''}|{_OPAQUE}|{_SIMPLE_GROUP})*+\}}"
_SKIP_RULES = re.compile(rf"(?:{_PLAIN % ''}|{_FLAT_BLOCK}|{_OPAQUE}|{_SIMPLE_GROUP})*+", re.DOTALL).match
_NESTS = re.compile(r"""[({\["'\\]""")
_CLOSERS = {"{": "}", "(": ")", "[": "]"}
_COMMENTS = re.compile(rf"({STRING}|{_URL}|\\.)|{_COMMENT}", re.DOTALL)
_ESCAPES = re.compile(ESCAPE, re.DOTALL)
_SPACE = re.compile(rf"(?:\s++|<!--|-->|{_COMMENT})*+", re.DOTALL)


# Most rules need no stack, and most blocks have no semicolon but those between their declarations.
_FLAT_RULE = re.compile(
    rf"""\s*+((?:[^{{}}()\[\]"'\\/;@<-]++|-(?!->)|\\.|{_SIMPLE_GROUP})*+)"""
    rf"\{{((?:{_PLAIN % ''}|{_OPAQUE}|{_SIMPLE_GROUP})*+)\}}",
    re.DOTALL,
)
_INTRICATE = re.compile(r"""[{\["'\\@]|/\*|\((?![^();]*\))""")

type Item = tuple[str, str | None]
"""The head and the block of a rule. A declaration, or an at-rule such as @import, has no block."""


def items(css: str, *, declarations: bool) -> Iterator[Item]:
    """The parts of a sheet, or of a block where `declarations` can stand among the rules."""
    if declarations and not _INTRICATE.search(css):
        yield from [(text, None) for text in css.split(";") if text]
        return
    position = 0
    while position < len(css):
        if flat := _FLAT_RULE.match(css, position):
            position = flat.end()
            yield without_comments(flat[1]), flat[2]
            continue
        space = _SPACE.match(css, position)
        position = space.end() if space else position
        separator = ";" if declarations or css.startswith("@", position) else ""
        stop = find(css, position, separator, "{" + separator)
        head, block = without_comments(css[position:stop]), None
        if css.startswith("{", stop):
            start, stop = stop + 1, find(css, stop + 1, "", "}")
            block = css[start:stop]
        if head or block:
            yield head, block
        position = stop + 1


def find(css: str, position: int, separator: str, stops: str) -> int:
    """The position of the first of `stops` outside brackets, strings and comments, or else the end."""
    skip = _SKIP_RULES if stops == "}" else _SKIP[separator]
    awaited: list[str] = []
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
    if not _NESTS.search(css):
        return [part.strip() for part in css.split(",")]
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
