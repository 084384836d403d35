"""Parses selectors. One that a browser would reject raises `InvalidSelector`, which voids its whole rule."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from exitgate.brief.css.budget import check_nesting
from exitgate.brief.css.syntax import NAME, STRING, comma_separated, find, unescape
from exitgate.brief.tags import names

_ID, _CLASS, _TYPE = 1 << 20, 1 << 10, 1
_TOKEN = re.compile(
    rf"\s*+(?P<combinator>[>+~])\s*+|(?P<space>\s++)|(?P<sign>\.|#|::?|)(?P<name>{NAME})|(?:\*\|)?\*|\[",
    re.DOTALL,
)
_PLAIN_NAMES = r"(?:[.#]?[a-zA-Z_][\w-]*+)++"
PLAIN = re.compile(rf"{_PLAIN_NAMES}(?:(?:\s*+[>+~]\s*+|\s++){_PLAIN_NAMES})*+")
_PLAIN_COMPOUND = re.compile(r"\s*([>+~]?)\s*([^\s>+~]+)")
_ATTRIBUTE = re.compile(rf"\s*({NAME})\s*(?:([~|^$*]?=)\s*({STRING}|{NAME})\s*([iIsS])?\s*)?", re.DOTALL)
_NTH = re.compile(r"(?:([+-]?)(\d{0,9})n)?([+-]?\d{1,9})?")
_LOGICAL = {"not": "not", "is": "is", "where": "is", "-webkit-any": "is", "has": "has"}
_POSITIONS = {
    f"{which}-{among}": [f"nth-{prefix}{among}" for prefix in prefixes]
    for which, prefixes in {"first": [""], "last": ["last-"], "only": ["", "last-"]}.items()
    for among in ("child", "of-type")
}
_COUNTED = names("nth-child nth-last-child nth-of-type nth-last-of-type")
_STATES = names(
    "root scope empty link any-link checked disabled enabled required open defined read-only lang dir"
)
# Nobody has touched the page yet, and generated boxes hold none of its text.
_NEVER = names(
    "hover active focus focus-within focus-visible visited target before after first-letter "
    "invalid valid user-invalid user-valid placeholder-shown indeterminate default optional "
    "read-write in-range out-of-range autofill -webkit-autofill fullscreen -webkit-full-screen modal "
    "popover-open host host-context state picture-in-picture"
)
_PSEUDO_ELEMENTS = names(
    "before after first-letter marker selection placeholder backdrop cue part slotted file-selector-button "
    "highlight target-text spelling-error grammar-error details-content picker picker-icon checkmark column"
)


class InvalidSelector(Exception):
    pass


class Test(NamedTuple):
    """One simple selector. `kind` is "tag", ".", "#", "[", "never" or the name of a pseudo-class."""

    kind: str
    name: str = ""
    operator: str = ""
    value: str = ""
    ignore_case: bool = False
    step: int = 0
    offset: int = 0
    selectors: tuple[Selector, ...] = ()


class Compound(NamedTuple):
    """What one element must satisfy, and how it stands to the element before: one of " >+~"."""

    combinator: str
    tests: tuple[Test, ...]


class Selector(NamedTuple):
    compounds: tuple[Compound, ...]
    specificity: int


@lru_cache(maxsize=2048)
def parse_selector(text: str, depth: int = 0, *, relative: bool = False) -> Selector:
    check_nesting(depth)
    if PLAIN.fullmatch(text):
        return _plain(text)
    compounds: list[Compound] = []
    tests: list[Test] = []
    combinator, specificity, position = " ", 0, 0
    while position < len(text):
        token = _TOKEN.match(text, position)
        if token is None:
            raise InvalidSelector
        if token["combinator"] or token["space"]:
            if tests:
                compounds.append(Compound(combinator, tuple(tests)))
            elif position or not relative:
                raise InvalidSelector
            combinator, tests, position = token["combinator"] or " ", [], token.end()
        else:
            more, weight, position = _simple(token, depth)
            tests += more
            specificity += weight
    if not tests:
        raise InvalidSelector
    return Selector((*compounds, Compound(combinator, tuple(tests))), specificity)


def _plain(text: str) -> Selector:
    """Most selectors are only names and combinators, and are made of compounds that many others share."""
    parts = [_plain_compound(*part) for part in _PLAIN_COMPOUND.findall(text)]
    return Selector(tuple([compound for compound, _ in parts]), sum([weight for _, weight in parts]))


@lru_cache(maxsize=4096)
def _plain_compound(combinator: str, text: str) -> tuple[Compound, int]:
    simples = [_simple(token, 0) for token in _TOKEN.finditer(text)]
    tests = tuple([tests[0] for tests, _, _ in simples])
    return Compound(combinator or " ", tests), sum([weight for _, weight, _ in simples])


def _simple(token: re.Match[str], depth: int) -> tuple[list[Test], int, int]:
    """The tests that start at `token`, their specificity, and where they end."""
    text, end, sign = token.string, token.end(), token["sign"]
    if token[0] == "[":
        stop = find(text, end, "", "]")
        return [_attribute(text[end:stop])], _CLASS, stop + 1
    if token["name"] is None:
        return [Test("defined")], 0, end
    if token["name"][0].isdigit():
        raise InvalidSelector
    name = unescape(token["name"])
    if sign in (".", "#"):
        return [Test(sign, name)], _CLASS if sign == "." else _ID, end
    if not sign:
        return [Test("tag", name.lower())], _TYPE, end
    argument = ""
    if text[end : end + 1] == "(":
        stop = find(text, end + 1, "", ")")
        argument, end = text[end + 1 : stop].strip(), stop + 1
    # Short text is all first line, so a style for that line counts as the element's.
    if name.lower() == "first-line":
        return [Test("defined")], _TYPE, end
    if sign == "::" and (
        name.lower() in _PSEUDO_ELEMENTS or name.startswith(("-webkit-", "view-", "scroll-"))
    ):
        return [Test("never")], _TYPE, end
    return *_pseudo_class(name.lower(), argument, depth), end


def _attribute(text: str) -> Test:
    match = _ATTRIBUTE.fullmatch(text)
    if not match:
        raise InvalidSelector
    name, operator, value, flag = match.groups("")
    value = value[1:-1] if value.startswith(("'", '"')) else value
    return Test("[", unescape(name).lower(), operator, unescape(value), flag.lower() == "i")


def _pseudo_class(name: str, argument: str, depth: int) -> tuple[list[Test], int]:
    if name in _LOGICAL:
        selectors = _selector_list(argument, depth, name)
        weight = 0 if name == "where" else max((s.specificity for s in selectors), default=0)
        return [Test(_LOGICAL[name], selectors=selectors)], weight
    if name in _POSITIONS:
        return [Test(kind, offset=1) for kind in _POSITIONS[name]], _CLASS
    if name in _COUNTED:
        formula, _, among = argument.partition(" of ")
        selectors = _selector_list(among, depth, name) if among else ()
        step, offset = _formula(formula)
        weight = _CLASS + max((s.specificity for s in selectors), default=0)
        return [Test(name, step=step, offset=offset, selectors=selectors)], weight
    if name in _STATES:
        return [Test(name, value=argument.strip("\"'").lower())], _CLASS
    if name in _NEVER:
        return [Test("never")], _CLASS
    raise InvalidSelector


def _selector_list(text: str, depth: int, owner: str) -> tuple[Selector, ...]:
    selectors = []
    for part in comma_separated(text):
        try:
            selectors.append(parse_selector(part, depth + 1, relative=owner == "has"))
        except InvalidSelector:
            if owner not in ("is", "where"):
                raise
    return tuple(selectors)


def _formula(text: str) -> tuple[int, int]:
    """The a and b of "an+b"."""
    text = "".join(text.lower().split())
    match = _NTH.fullmatch({"odd": "2n+1", "even": "2n"}.get(text, text))
    if not text or not match:
        raise InvalidSelector
    step = 0 if match[2] is None else int(match[1] + (match[2] or "1"))
    return step, int(match[3] or 0)
