"""The text of one block as Markdown."""

import re
from itertools import groupby
from operator import itemgetter

from exitgate.brief.invisible import strip_invisible
from exitgate.brief.layout.blocks import Block
from exitgate.brief.markdown.effects import Run, runs_of
from exitgate.brief.markdown.inert import code_span, escape

_BLANK_LINES = re.compile(r"\n{3,}")


def inline(block: Block) -> str:
    runs = runs_of(block.spans)
    markdown = _with_code(runs) if any(map(itemgetter(0), runs)) else escape(_clean(runs))
    if "\n" not in markdown:
        return " ".join(markdown.split())
    return _BLANK_LINES.sub(
        "\n\n", "\n".join([" ".join(line.split()) for line in markdown.strip().split("\n")])
    )


def _with_code(runs: list[Run]) -> str:
    # Runs are merged again after cleaning: syntax must not form across one that turned out empty.
    runs = [(code, _clean(list(group))) for code, group in groupby(runs, key=itemgetter(0))]
    runs = [(code and not text.isspace(), text) for code, text in runs if text]
    pieces = []
    for code, group in groupby(runs, key=itemgetter(0)):
        text = "".join(map(itemgetter(1), group))
        if code:
            pieces += [" " * text[0].isspace(), code_span(" ".join(text.split())), " " * text[-1].isspace()]
        else:
            pieces.append(escape(text))
    return "".join(pieces)


def _clean(runs: list[Run]) -> str:
    return strip_invisible("".join(map(itemgetter(1), runs)))[0]
