"""Tables of data as pipe tables. Tables that only lay a page out are left to the writer."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from exitgate.brief.dom import Element
from exitgate.brief.layout.blocks import Block
from exitgate.brief.markdown.inert import Prose
from exitgate.brief.markdown.inline import inline
from exitgate.brief.tags import CELLS

MAX_COLUMNS = 200
_MAX_CELL_BLOCKS = 6
_MAX_CELL_CHARS = 1500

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


def table(cells: Cells) -> Iterator[Prose]:
    rows = list(_grid(cells))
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
    # Renderers disagree on a backslash before an escaped bar, and a cell that ends early splits its code.
    return " ".join(" ".join(texts).split()).replace("\\|", "\\ |").replace("|", "\\|")


def _grid(cells: Cells) -> Iterator[dict[int, list[Block]]]:
    """Each row's blocks by column, with room left for the cells that span rows and columns."""
    taken_until: dict[int, int] = defaultdict(int)
    for number, row in enumerate(dict.fromkeys(cell.parent for cell in cells)):
        column, placed = 0, dict[int, list[Block]]()
        for cell in row.child_elements() if row else []:
            if cell.tag not in CELLS:
                continue
            while taken_until[column] > number:
                column += 1
            if cell in cells:
                placed.setdefault(min(column, MAX_COLUMNS), []).extend(cells[cell])
            end = min(column + _span(cell, "colspan"), MAX_COLUMNS)
            taken_until.update(dict.fromkeys(range(column, end), number + _span(cell, "rowspan")))
            column = end
        yield placed


def _span(cell: Element, name: str) -> int:
    value = cell.get(name).strip()
    return max(1, int(value)) if value.isdecimal() and len(value) < 6 else 1
