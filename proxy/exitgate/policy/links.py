"""Which URLs an answer gives to a client, for `urls: linked`.

A link is worth something only if the client did not write it. Yet a host may repeat what it is sent: an open
redirect, or a search page that offers the same query elsewhere. So when the client composed the request, a
link that repeats a part of that request is not given. This is a comparison of text, and it errs toward
dropping a link. Plain words cannot be told from a real match, as a search for "tides" rightly finds /tides.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from urllib.parse import quote, unquote_to_bytes, urljoin

import orjson
from ahocorasick_rs import BytesAhoCorasick

from exitgate.policy.credentials import Fields, read_parameter
from exitgate.policy.target import Target
from exitgate.text import base64
from exitgate.text.escapes import PUNYCODE, unescape

MAX_LINKS_PER_ANSWER = 4000
MAX_URL_LENGTH = 8192
MAX_SEARCH_BYTES = 4 << 20
MIN_ECHO_LETTERS = 4
MIN_UNUSUAL_LETTERS = 6

_URL_IN_TEXT = re.compile(r"https?://[^\s\"<>`\\]+")
_SEPARATORS = bytes(byte for byte in range(0x80) if not chr(byte).isalnum())
_FOR_THE_GATE = re.compile(rb"(?i)host\Z|x-exitgate-part\Z")
_RESPELT = re.compile(r"%[0-9A-Fa-f]{2}|[^\w.~!$&'()*+,;=:@/?-]")
_BASE64 = re.compile(rb"[\w+/-]{12,}")
_DIGIT_OR_LONG_RUN = re.compile(rb"[0-9]|[A-Za-z]{17}")


def is_search(target: Target) -> bool:
    """True for a query to SearXNG's JSON API."""
    parameters = dict(map(read_parameter, target.query.encode().split(b"&")))
    return b"q" in parameters and parameters.get(b"format") == b"json"


def search_results(body: bytes) -> list[str]:
    try:
        return [url for result in orjson.loads(body)["results"] if isinstance(url := result.get("url"), str)]
    except (ValueError, LookupError, TypeError, AttributeError):
        return []


def urls_in_text(text: str) -> Iterator[str]:
    """The URLs that a text spells out. One that ends in punctuation is also given without it."""
    for found in _URL_IN_TEXT.finditer(text):
        url = found[0].replace("&amp;", "&")
        yield from dict.fromkeys((url, url.rstrip(".,;:!?"), url.rstrip(".,;:!?')]*")))


class Composed:
    """All that a client chose in a request without a body."""

    def __init__(self, target: Target, fields: Fields, *, chose_host: bool = False) -> None:
        self._host, self._search = target.host, is_search(target)
        parameters = [read_parameter(text) for text in re.split(b"[&;]", target.query.encode())]
        values = [value for _, value in parameters]
        parts = [
            *values,
            *(name for name, _ in parameters),
            *target.path.encode().split(b"/"),
            *(value for name, value in fields if not _FOR_THE_GATE.match(name)),
            *(target.host.name.encode().split(b".")[:-2] if chose_host else ()),
        ]
        texts = [unescape(part) for part in parts]
        decoded = [each for text in texts for run in _BASE64.findall(text) for each in base64.decodings(run)]
        self._whole = b" ".join(map(_letters, [target.resource.encode(), *texts, *decoded]))
        unusual = [word for text in texts for word in re.split(rb"[\s/?&=;,]", text) if _is_unusual(word)]
        self._never = _automaton([*unusual, *(() if self._search else values)])
        self._never_in_query = _automaton(texts)

    def is_echoed_by(self, link: Target) -> bool:
        # A search may well name the site that it finds, but not the page.
        path = link.path if self._search else ""
        names = (_letters(f"{site}{path}".encode()) for site in (link.host, link.authority))
        if link.host != self._host and any(name in self._whole for name in names):
            return True
        return _holds(self._never, f"{link.host}{link.resource}") or _holds(self._never_in_query, link.query)


def given(urls: Iterable[str], composed: Composed | None) -> list[Target]:
    """Those of `urls` that a client may now request. `composed` is None if it followed a link to them."""
    links: dict[Target, None] = {}
    for url in islice(urls, MAX_LINKS_PER_ANSWER):
        with suppress(ValueError):
            if len(url) <= MAX_URL_LENGTH:
                links |= dict.fromkeys(_spellings(Target.parse(url)))
    return [link for link in links if not (composed and composed.is_echoed_by(link))]


def _spellings(link: Target) -> Iterator[Target]:
    """Nearly every client resolves dot segments, and Python's `requests` also rewrites escapes."""
    yield link
    resource = link.resource
    if "/." in link.path:
        resolved = urljoin(f"{link.origin}/", f".{link.path}").removeprefix(link.origin)
        yield link._replace(resource=(resource := resolved + resource.removeprefix(link.path)))
    yield link._replace(resource=_RESPELT.sub(lambda found: quote(unquote_to_bytes(found[0]), ""), resource))


def _is_unusual(word: bytes) -> bool:
    """An id, a number or encoded data: what a page would not also say by chance."""
    return len(_letters(word)) >= MIN_UNUSUAL_LETTERS and bool(_DIGIT_OR_LONG_RUN.search(word))


def _letters(text: bytes) -> bytes:
    return PUNYCODE.apply(unescape(text)).lower().translate(None, _SEPARATORS)


def _automaton(texts: Iterable[bytes]) -> BytesAhoCorasick:
    """Finds each text as it is, in hex, or in base64."""
    long_enough = [text for text in texts if len(_letters(text)) >= MIN_ECHO_LETTERS]
    forms = (form for text in long_enough for form in (text, text.hex().encode(), *base64.encodings(text)))
    return BytesAhoCorasick({letters for form in forms if len(letters := _letters(form)) >= MIN_ECHO_LETTERS})


def _holds(automaton: BytesAhoCorasick, text: str) -> bool:
    return bool(automaton.find_matches_as_indexes(_letters(text.encode())))
