"""Tables of data as pipe tables. Tables that only lay a page out are left to the writer."""

import re
from collections import defaultdict
from collections.abc import Iterator, Set
from dataclasses import replace

from exitgate.brief.dom import Element
from exitgate.brief.layout.blocks import Block
from exitgate.brief.markdown.inert import Prose
from exitgate.brief.markdown.inline import inline
from exitgate.brief.tags import CELLS

MAX_COLUMNS = 200
_MAX_CELL_BLOCKS = 6
_MAX_CELL_CHARS = 1500
_BETWEEN_NUMBERS = re.compile(r"(?<=\d)\n+(?=\d)")

type Cells = dict[Element, list[Block]]


def holds_data(cells: Cells) -> bool:
    rows = {cell.parent for cell in cells}
    headed = any(cell.tag == "th" for cell in cells)
    return (
        len(cells) > len(rows)
        and all(row is not None and len(row.children) <= 2 * MAX_COLUMNS for row in rows)
        and all(
            len(blocks) <= _MAX_CELL_BLOCKS
            and sum(len(block.text) for block in blocks) <= _MAX_CELL_CHARS
            and all(headed and _is_one_line(block) for block in blocks if block.preformatted)
            for blocks in cells.values()
        )
    )


def _is_one_line(listing: Block) -> bool:
    code = listing.text.strip("\n").rstrip()
    return code == " ".join(code.split())


def table(cells: Cells, columns: dict[Element, int]) -> Iterator[Prose]:
    placed: dict[Element | None, dict[int, list[Block]]] = defaultdict(dict)
    for cell, blocks in cells.items():
        placed[cell.parent].setdefault(columns.get(cell, 0), []).extend(blocks)
    rows = list(placed.values())
    used = sorted({column for row in rows for column in row})
    for number, row in enumerate(rows):
        line = " | ".join(_cell(row.get(column, [])) for column in used)
        rule = "\n|" + " --- |" * len(used) if number == 0 else ""
        yield Prose(f"| {line} |{rule}", tight=number > 0)


def _cell(blocks: list[Block]) -> str:
    texts = [
        inline(Block(b.element, [replace(span, code=True) for span in b.spans]) if b.preformatted else b)
        for b in blocks
    ]
    text = _BETWEEN_NUMBERS.sub("; ", "\n".join(texts))
    # Renderers disagree on a backslash before an escaped bar, and a cell that ends early splits its code.
    return " ".join(text.split()).replace("\\|", "\\ |").replace("|", "\\|")


def columns_of(table: Element, absent: Set[Element]) -> Iterator[tuple[Element, int]]:
    """Each cell's column, with room left for the cells that span rows and columns."""
    for section in table.child_elements():
        taken_until: dict[int, int] = defaultdict(int)
        for number, row in enumerate(row for row in section.child_elements() if row not in absent):
            column = 0
            for cell in row.child_elements():
                if cell.tag not in CELLS or cell in absent:
                    continue
                while taken_until[column] > number:
                    column += 1
                yield cell, column
                end = min(column + _span(cell, "colspan"), MAX_COLUMNS)
                taken_until.update(dict.fromkeys(range(column, end), number + _span(cell, "rowspan")))
                column = end


def _span(cell: Element, name: str) -> int:
    value = cell.get(name).strip()
    return max(1, int(value)) if value.isdecimal() and len(value) < 6 else 1
