"""Chooses, for each page, among the candidates for its main content."""

from exitgate.brief.extract.article import find_article, prose_total, tidied
from exitgate.brief.extract.furniture import Role
from exitgate.brief.extract.genre import Genre
from exitgate.brief.extract.outline import Outline, Passage
from exitgate.brief.extract.region import main_region
from exitgate.brief.layout.blocks import Block

# With so few blocks outside the furniture, there is more to lose than to gain by choosing among them.
_FEW_PASSAGES = 12
_DOMINANT = 0.6
_DOMINANT_IN_ARTICLE = 0.35


def main_content(outline: Outline) -> list[Block]:
    return [passage.block for passage in _choose(outline) or outline.passages]


def _choose(outline: Outline) -> list[Passage]:
    unmarked = [passage for passage in outline.passages if passage.role <= Role.DETAIL]
    if len(outline.passages) <= _FEW_PASSAGES:
        return unmarked
    return (not outline.is_thread and tidied(_article(outline))) or main_region(outline)


def _article(outline: Outline) -> list[Passage]:
    article, declared = find_article(outline), outline.genre is Genre.STORY
    if article is None:
        return []
    if article.dominance >= (_DOMINANT_IN_ARTICLE if declared else _DOMINANT):
        return article.passages
    if not declared:
        return []
    # An article with no clear column is where readability can change the outcome. It is slow to load.
    from exitgate.brief.extract.readable import readability_choice

    choice = readability_choice(outline)
    return choice if sum(p.prose for p in choice) >= _DOMINANT * prose_total(outline)(outline.root) else []
