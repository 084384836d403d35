"""Takes out of a search query what could tell a search engine about the asker's own affairs."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import Literal

from exitgate.brief.invisible import strip_invisible
from exitgate.brief.model import Wire
from exitgate.errors import ExitgateError
from exitgate.policy.terms import Terms
from exitgate.research.identifiers import ADVISORIES, is_public_number

MAX_QUERY_LENGTH = 2000

type Kind = Literal[
    "private term", "e-mail address", "URL", "file name", "phone number", "number", "operator"
]

_EXTENSIONS = (
    "pdf|docx?|xls[xmb]?|pptx?|od[tsp]|rtf|txt|md|csv|tsv|jsonl?|xml|ya?ml|toml|ini|cfg|conf|env|log|sql|db|"
    "sqlite3?|parquet|ipynb|zip|tar|t?gz|7z|rar|bak|png|jpe?g|gif|svg|heic|webp|tiff?|mp[34]|mov|wav|eml|msg|"
    "pem|key|pfx|p12|html?|py|rb|go|rs|java|cpp|php|sh|exe|dmg|numbers|pages|qbw|psd|dat|tex|ps1|tf|bat|dll"
)
# Two letters are a country, except in the names of JavaScript libraries.
_SUFFIXES = (
    "com|org|net|edu|gov|mil|int|info|biz|app|dev|xyz|cloud|online|site|shop|tech|"
    "internal|local|corp|lan|test|example|(?!js)[a-z]{2}"
)
_END = r"(?![a-z0-9_]|\.[a-z0-9])"
_SHAPES: tuple[tuple[Kind, str], ...] = (
    ("URL", r"(?<![a-z0-9+.:-])(?:[a-z0-9+.:-]+://|www\.)\S*"),
    ("e-mail address", r"(?<![\w.+'%:-])[\w.+'%:-]++@[\w-]+(?:\.[\w-]+)*"),
    ("file name", r"(?<![^\s\"'(=])(?:[a-z]:[\\/]|\\\\|~/|\.{0,2}/)[\w.]\S*"),
    ("URL", rf"(?<![\w.:-])[\w:-]++(?:\.[\w-]+)*\.(?:{_SUFFIXES})(?::\d+)?/\S*"),
    ("file name", rf"(?<!\S)\S*[\w)]\.(?:{_EXTENSIONS}){_END}|(?<!\S)[^\s_/-]*+[_/-]\S*\.[jt]sx?{_END}"),
    ("URL", rf"(?<![\w.:-])[\w:-]++(?:\.[\w-]+)*\.(?:{_SUFFIXES}){_END}"),
)
_PHONE = re.compile(r"(?<![\w.,$€£¥])\+?\(?\d(?:[ ./()-]{0,2}\d){6,}(?![\w%])")
_NOT_A_PHONE = re.compile(r"\d{4}-\d\d-\d\d|\d\d?([./])\d\d?\1\d{4}|\d{1,3}(?:\.\d{1,3}){3}")
_WITH_DIGITS = re.compile(r"[$€£¥₹#+]?[A-Za-z\d]+(?:(?:[.,:/_'-]|\+\+)[A-Za-z\d]+)*[%$€£¥₹]?")
_YEARS = re.compile(r"(?:19|20)\d\d(?:s|[-/](?:19|20)\d\d)?", re.ASCII)
_VERSION = re.compile(r"\d{1,2}\.\d{1,2}(?:\.\d{1,3}|\.x)?", re.ASCII)
# s3, ipv6, utf-8, sha256, c++20, v2.1, python3.12, 2fa; but not 5k.
_NAME = re.compile(
    r"[a-z][a-z+-]*\d{1,3}(?:\.\d{1,2}){0,2}[a-z-]*|\d(?!(?:[kmbx]|bn)$)[a-z]{1,2}", re.A | re.I
)
_UNIT = r"(?:[%$€£¥₹]|\b(?:usd|eur|gbp|chf|jpy|dollars?|euros?|pounds|percent|thousand|[mb]illion|bn|[km])\b)"
_UNIT_AFTER = re.compile(rf"\s*{_UNIT}", re.IGNORECASE)
_UNIT_BEFORE = re.compile(r"(?:[$€£¥₹]|\b(?:usd|eur|gbp|chf|jpy))\s*$", re.IGNORECASE)
# 3.2 can be a version or an amount, and only the words around it tell which.
_AMOUNT_BEFORE = re.compile(
    r"\b(?:is|was|are|were|at|by|only|about|around|average|total|paid|"
    r"(?:rate|ratio|price|cost|fee|margin|refund|score)s?(?: of)?)[\s:=]*$",
    re.IGNORECASE,
)
_AMOUNT_AFTER = re.compile(r"\s*(?:per|each)\b", re.IGNORECASE)
_ADVISORY_BEFORE = re.compile(rf"\b(?:{ADVISORIES})-$", re.IGNORECASE)
_VERSION_BEFORE = re.compile(r"\bversion\s+$", re.IGNORECASE)
# To SearXNG, !name picks an engine, !! redirects, :de sets the language and <3 the timeout.
_OPERATOR = re.compile(r"(?<!\S)[!:<]+(?=\S)")
_GAP = "\N{OBJECT REPLACEMENT CHARACTER}"
_GAP_AND_POSSESSIVE = re.compile(rf"{_GAP}(?:['’]s\b)?")


class Removed(Wire):
    """`text` is None for a private term, which is not repeated anywhere."""

    kind: Kind
    text: str | None


class Query(Wire):
    """`sent` is None if too little was left to search for."""

    sent: str | None
    removed: tuple[Removed, ...]


def clean(query: str, terms: Sequence[Terms] = (), *, keep_numbers: bool = False) -> Query:
    """`keep_numbers` spares amounts and identifiers, but not phone numbers or addresses."""
    if len(query) > MAX_QUERY_LENGTH:
        raise ExitgateError(f"a query has at most {MAX_QUERY_LENGTH} characters")
    removed: list[Removed] = []

    def cut(kind: Kind, pattern: re.Pattern[str], text: str, stays: Callable[[re.Match[str]], bool]) -> str:
        def replace(match: re.Match[str]) -> str:
            if stays(match):
                return match[0]
            private = any(listed.find(match[0]) for listed in terms)
            removed.append(Removed(kind=kind, text=None if private else match[0]))
            return " "

        return pattern.sub(replace, text)

    def cut_terms(text: str) -> str:
        while found := next((listed for listed in terms if listed.find(text)), None):
            text = found.mask(text, _GAP)
            removed.extend([Removed(kind="private term", text=None)] * text.count(_GAP))
            text = _GAP_AND_POSSESSIVE.sub(" ", text)
        return text

    text = strip_invisible(unicodedata.normalize("NFKC", query))[0].replace(_GAP, " ")
    # Addresses go whole, before a term inside one could leave the rest unrecognisable.
    for kind, pattern in _SHAPES:
        text = cut(kind, re.compile(pattern, re.IGNORECASE), text, lambda _: False)
    text = cut("phone number", _PHONE, cut_terms(text), _is_bare if keep_numbers else _is_no_phone)
    text = cut("number", _WITH_DIGITS, text, _is_no_address if keep_numbers else _is_public)
    # What was cut may have stood between the words of a term.
    text = cut("operator", _OPERATOR, cut_terms(text), lambda _: False)
    words = [word for word in text.split() if any(map(str.isalnum, word))]
    return Query(sent=" ".join(words) if _is_enough(words, bool(removed)) else None, removed=tuple(removed))


def _is_no_phone(match: re.Match[str]) -> bool:
    """Years, versions, dates and IP addresses are left for the rule on numbers to judge."""
    if _ADVISORY_BEFORE.search(match.string, 0, match.start()) or _are_standards(match):
        return True
    shapes = (_YEARS, _VERSION, _NOT_A_PHONE)
    return all(any(shape.fullmatch(part) for shape in shapes) for part in match[0].split())


def _are_standards(match: re.Match[str]) -> bool:
    """As in "RFC 9309 2022" and "ISO 27001-2022", whose digits could make a phone number."""
    first, *rest = re.split(r"[ /-]+", match[0])
    return is_public_number(match.string[: match.start()], first) and all(map(_YEARS.fullmatch, rest))


def _is_bare(match: re.Match[str]) -> bool:
    """Digits with no plus sign, brackets, dashes or leading zero need not be a phone number."""
    return _is_no_phone(match) or not re.search(r"^0|[+(-]|\d{3}[ .]\d{3}[ .]\d{4}", match[0])


def _is_no_address(match: re.Match[str]) -> bool:
    return not re.search(r"\d{1,3}(?:\.\d{1,3}){3}", match[0])


def _is_public(match: re.Match[str]) -> bool:
    """Whether a word has no digits, or is a year, a version of something, or a name such as s3."""
    word, before = match[0], match.string[: match.start()]
    if not any(map(str.isdigit, word)) or _NAME.fullmatch(word):
        return True
    if _UNIT_BEFORE.search(before) or _UNIT_AFTER.match(match.string, match.end()):
        return False
    if is_public_number(before, word):
        return True
    if _VERSION.fullmatch(word):
        amount = _AMOUNT_BEFORE.search(before) or _AMOUNT_AFTER.match(match.string, match.end())
        return bool(before.strip()) and not amount
    return bool(_YEARS.fullmatch(word) or (len(word) <= 3 and _VERSION_BEFORE.search(before)))


def _is_enough(words: list[str], anything_removed: bool) -> bool:
    """One word is a query if it is all that was asked. As a remnant, it is another question."""
    lettered = [word for word in words if any(map(str.isalpha, word))]
    unspaced = sum(unicodedata.east_asian_width(char) == "W" for word in lettered for char in word)
    return len(lettered) + unspaced // 4 >= (2 if anything_removed else 1)
