"""The text of one block as Markdown."""

import re
from itertools import groupby
from operator import itemgetter

from exitgate.brief.invisible import strip_invisible
from exitgate.brief.markdown.inert import Listing, code_span, escape
from exitgate.brief.tags import names
from exitgate.brief.visible import Block, Span

_BLANK_LINES = re.compile(r"\n{3,}")
_LANGUAGE = re.compile(r"\b(?:language|lang|highlight|highlight-source)-([\w+#]+)")
# A class is an attribute, which no reader sees, so it can only choose among fixed names.
_LANGUAGES = names(
    "bash c console cpp csharp css diff dockerfile go graphql haskell html ini java javascript js json jsx "
    "kotlin lua markdown perl php powershell py python r ruby rust scala sh shell sql swift toml ts tsx "
    "typescript xml yaml"
)


def inline(block: Block) -> str:
    # Runs are merged again after cleaning: syntax must not form across one that turned out empty.
    runs = [(code, _clean(list(spans))) for code, spans in groupby(block.spans, key=lambda span: span.code)]
    runs = [(code and not text.isspace(), text) for code, text in runs if text]
    pieces = []
    for code, group in groupby(runs, key=itemgetter(0)):
        text = "".join(map(itemgetter(1), group))
        if code:
            pieces += [" " * text[0].isspace(), code_span(" ".join(text.split())), " " * text[-1].isspace()]
        else:
            pieces.append(escape(text))
    lines = [" ".join(line.split()) for line in "".join(pieces).strip().split("\n")]
    return lines[0] if len(lines) == 1 else _BLANK_LINES.sub("\n\n", "\n".join(lines))


def _clean(spans: list[Span]) -> str:
    return strip_invisible("".join(map(_spelling, spans)))[0]


def _spelling(span: Span) -> str:
    """Without a mark, 10<sup>6</sup> would read as 106."""
    return f"^{span.text}" if span.element.tag == "sup" and span.text.lstrip("-−").isdecimal() else span.text


def listing(block: Block) -> Listing:
    code = strip_invisible(block.text)[0].replace("\xa0", " ").rstrip().lstrip("\n")
    nearby = [block.element, *block.element.child_elements()[:1], block.element.parent]
    named = _LANGUAGE.findall(" ".join(element.get("class") for element in nearby if element))
    return Listing(code, next((name for name in named if name in _LANGUAGES), ""))
