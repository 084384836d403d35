"""The candidate for any other page: all of its main region, be that a list, a shop or a thread."""

import re
from collections import Counter

from exitgate.brief.dom import Element
from exitgate.brief.extract.furniture import Role
from exitgate.brief.extract.outline import Outline, Passage

_DIGIT = re.compile(r"\d")


def main_region(outline: Outline) -> list[Passage]:
    candidates = [passage for passage in outline.passages if passage.role <= Role.DETAIL]
    region = _region(outline)
    passages = [passage for passage in candidates if region.holds(passage.element)]
    if (headline := outline.headline) and headline in candidates:
        start = candidates.index(headline)
        lead = [p for p in candidates[start:] if p.element.index < region.index and (p.prose or p.is_heading)]
        passages = _from_headline(lead + passages, headline)
    return _without_repeats(passages, outline.is_thread)


def _region(outline: Outline) -> Element:
    """The narrowest element that holds nearly all the text, of which links count for little."""
    weight = outline.total(lambda p: p.size * (1 - 0.7 * p.linked) if p.role <= Role.DETAIL else 0)
    mains = (e for e in reversed(outline.branches) if e.tag == "main" or e.get("role") == "main")
    region = next((main for main in mains if weight(main) > weight(outline.root) / 2), outline.root)
    needed = weight(region) * 0.9
    for element in outline.branches:
        if weight(element) >= needed and region.holds(element) and element.end > element.index + 1:
            region = element
    return region


def _from_headline(passages: list[Passage], headline: Passage) -> list[Passage]:
    """What little comes before the headline is banners and trails."""
    start = passages.index(headline) if headline in passages else 0
    before = sum(passage.size for passage in passages[:start])
    return passages[start:] if before < sum(passage.size for passage in passages) / 4 else passages


def _without_repeats(passages: list[Passage], is_thread: bool) -> list[Passage]:
    """Drop the button on every card, the badge on every post, and a post that a reply quotes whole."""
    counts = Counter(passage.text for passage in passages)
    seen: set[str] = set()
    kept = []
    for passage in passages:
        if passage.is_data or passage.is_heading:
            repeated = False
        elif passage.prose:
            repeated = passage.text in seen and (is_thread or counts[passage.text] == 2)
        else:
            control = (passage.role or passage.leads_away) and not _DIGIT.search(passage.text)
            repeated = counts[passage.text] >= 3 and bool(is_thread or control)
        seen.add(passage.text)
        if not repeated:
            kept.append(passage)
    return kept
