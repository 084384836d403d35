"""Keeps of a model's notes only what stands in the source and passes the screen."""

import html
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Literal

from exitgate.brief.invisible import strip_invisible
from exitgate.brief.markdown.inert import one_line
from exitgate.brief.screen import addresses_model
from exitgate.research.summary import model
from exitgate.research.summary.model import Claim, Entity, Figure, Notes

MIN_QUOTE_BYTES = 12
"""A shorter quote would be found in any page."""

_MARKUP = re.compile(r"[\\*_`|]")
_TYPOGRAPHY = str.maketrans("‘’“”–—−", "''\"\"---")
_ADDRESS = re.compile(r"(?:[a-z]{2,20}://|www\.)\S*[^\s.,;)]")
_ESCAPED = re.compile(r"\\([!-/:-@\[-`{-~])")


def comparable(text: str) -> str:
    """Without what copying changes: case, spacing, Markdown, and the kinds of quotes and dashes."""
    text = unicodedata.normalize("NFKC", strip_invisible(html.unescape(text))[0])
    return " ".join(_MARKUP.sub("", text).translate(_TYPOGRAPHY).casefold().split())


def stands_in(part: str, whole: str) -> bool:
    """Whether `whole`, already comparable, holds `part`, and not as a piece of a longer word or number."""
    if not (part := comparable(part)):
        return False
    before = r"(?<![0-9])(?<![0-9][.,])" if part[0].isdigit() else r"(?<![a-z0-9])" * part[0].isalpha()
    after = r"(?![.,]?[0-9])" if part[-1].isdigit() else ""
    return part in whole and bool(re.search(before + re.escape(part) + after, whole))


@dataclass
class Checked:
    """What is left of the notes on one source."""

    source: str
    text: str
    topics: list[str] = field(default_factory=list)
    entities: list[Entity] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)
    claims: list[Claim] = field(default_factory=list)
    dropped: Counter[Literal["unsupported", "screened", "surplus"]] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        self.text = comparable(self.text)

    def add(self, notes: Notes) -> None:
        topics = self._kept(notes.topics, lambda topic: [topic], lambda topic: bool(topic.strip()))
        entities = self._kept(notes.entities, lambda e: [e.name], lambda e: stands_in(e.name, self.text))
        figures = self._kept(
            notes.figures,
            lambda f: [f.label, f.value, f.quote],
            lambda f: stands_in(f.quote, self.text) and stands_in(f.value, comparable(f.quote)),
        )
        claims = self._kept(
            notes.claims,
            lambda c: [c.text, c.quote],
            lambda c: len(comparable(c.quote).encode()) >= MIN_QUOTE_BYTES and stands_in(c.quote, self.text),
        )
        # An order can be split over fields that are each harmless.
        runs = (topics, [e.name for e in entities], [f.label for f in figures], [c.text for c in claims])
        if addresses_model("\n\n".join(" ".join(run) for run in runs)):
            self.dropped["screened"] += sum(map(len, runs))
            return
        source = self.source
        self.topics += map(_name, topics)
        self.entities += [Entity(name=_name(e.name), type=e.type, source=source) for e in entities]
        self.claims += [
            Claim(text=_sentence(c.text), quote=_sentence(c.quote), source=source) for c in claims
        ]
        self.figures += [
            Figure(
                label=_name(f.label),
                value=_inert(f.value, model.MAX_VALUE_LENGTH),
                quote=_sentence(f.quote),
                source=source,
            )
            for f in figures
        ]

    def _kept[T](
        self, notes: Iterable[T], words: Callable[[T], list[str]], supported: Callable[[T], bool]
    ) -> list[T]:
        kept = []
        for note in notes:
            said = "\n\n".join(words(note))
            if addresses_model(said):
                self.dropped["screened"] += 1
            # An address that the model made up could carry the question to whoever the page names.
            elif supported(note) and all(url in self.text for url in _ADDRESS.findall(comparable(said))):
                kept.append(note)
            else:
                self.dropped["unsupported"] += 1
        return kept


def _inert(text: str, limit: int) -> str:
    """The model copies the source's escapes, which would otherwise be escaped a second time."""
    return one_line(_ESCAPED.sub(r"\1", html.unescape(text)), limit)


def _name(text: str) -> str:
    return _inert(text, model.MAX_NAME_LENGTH)


def _sentence(text: str) -> str:
    return _inert(text, model.MAX_SENTENCE_LENGTH)
