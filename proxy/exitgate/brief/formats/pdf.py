"""Reads PDF, with the extra `pdf`. Text that the page draws invisibly is dropped where that can be told."""

import logging
import math
import re
import textwrap
import time
from collections import Counter
from dataclasses import dataclass, replace
from io import BytesIO
from typing import Any

from pypdf import PageObject, PdfReader
from pypdf.errors import DependencyError, FileNotDecryptedError

from exitgate.brief.css.colours import BLACK, WHITE, Colour, legible
from exitgate.brief.formats.reading import Reading
from exitgate.brief.formats.text import plain
from exitgate.brief.invisible import strip_invisible
from exitgate.brief.markdown.inert import Listing, Part
from exitgate.brief.unconvertible import Unconvertible

MAX_PAGES = 500
MAX_SECONDS = 12
"""Of CPU time. The pages that were read by then are given, before the converter is stopped."""
_COLUMN_GAP = 1000  # thousandths of the font's size
_MIN_FONT_SIZE = 2.0
_SHOW_TEXT = (b"Tj", b"TJ", b"'", b'"')
_FILL_PATH = (b"f", b"F", b"f*", b"B", b"B*", b"b", b"b*")
_SET_FILL = (b"g", b"rg", b"k", b"sc", b"scn")

# Its warnings quote the file, and would otherwise reach the terminal.
logging.getLogger("pypdf").addHandler(logging.NullHandler())
logging.getLogger("pypdf").propagate = False


def read_pdf(content: bytes, max_chars: int, fragment: str | None = None) -> Reading:
    parts, shown, hidden, room = list[list[Part]](), list[str](), list[str](), max_chars
    deadline, tables_lost = time.process_time() + MAX_SECONDS, 0
    try:
        reader = PdfReader(BytesIO(content))
        metadata = reader.metadata
        title, said = (
            str(metadata.title or "") if metadata else "",
            [str(v) for v in (metadata or {}).values()],
        )
        for page in reader.pages[:MAX_PAGES]:
            painter = _Painter(page)
            shown.append(painter.read())
            hidden += painter.hidden
            if painter.has_columns and (aligned := painter.aligned(shown[-1])):
                parts.append([Listing(aligned)])
            else:
                parts.append(plain(shown[-1]))
                tables_lost += painter.has_columns
            said += [part.code for part in parts[-1] if isinstance(part, Listing)]
            if (room := room - sum(map(len, parts[-1]))) < 0 or time.process_time() > deadline:
                break
        truncated = len(shown) < len(reader.pages)
    except (FileNotDecryptedError, DependencyError) as error:
        raise Unconvertible("UNSUPPORTED_PDF") from error
    except MemoryError:
        raise
    except Exception as error:  # A damaged file makes pypdf raise errors of every built-in kind.
        raise Unconvertible("MALFORMED_CONTENT") from error
    asked = re.search(r"(?:^|&)page=([1-9]\d{0,5})", fragment or "")
    return Reading(
        parts=[part for page in parts for part in page],
        above_fragment=[part for page in parts[: int(asked[1]) - 1] for part in page] if asked else None,
        texts=[*said, *shown, *hidden],
        title=title,
        truncated=truncated,
        findings={"HIDDEN_TEXT": len(hidden), "COLUMNS_LOST": tables_lost},
    )


@dataclass(frozen=True)
class _Pen:
    fill: Colour | None = BLACK
    alpha: float = 1.0
    mode: int = 0
    size: float = 12.0


class _Painter:
    """Follows a page's drawing operators while pypdf extracts its text, and blanks what leaves no mark."""

    def __init__(self, page: PageObject) -> None:
        self.hidden: list[str] = []
        self._page = page
        self._pens = [_Pen()]
        self._resources: list[Any] = [page.get("/Resources", {})]
        self._backdrops: list[Colour | None] = [WHITE]
        self._blanked = False
        self._place: tuple[int, int] | None = None  # where the latest text began
        self._width = 0.0  # a guess at its width, with a gap wider than a space
        self._gaps = 0

    def read(self) -> str:
        text = self._page.extract_text(visitor_operand_before=self._before, visitor_operand_after=self._after)
        if self._blanked:
            seen = set(text.splitlines())
            self.hidden.append(
                "\n".join(line for line in self._page.extract_text().splitlines() if line not in seen)
            )
        return text

    @property
    def has_columns(self) -> bool:
        """Whether `read` met rows of a table: text that goes on in the same line after a wide gap."""
        return self._gaps >= 2

    def aligned(self, text: str) -> str | None:
        """The page with its columns, unless that would show other characters than `text` has."""
        if self._blanked:
            return None
        aligned = self._page.extract_text(extraction_mode="layout", layout_mode_space_vertically=False)
        same = Counter("".join(aligned.split())) == Counter("".join(text.split()))
        return textwrap.dedent(strip_invisible(aligned)[0]).strip("\n") if same else None

    def _note_place(self, shown: Any, matrix: list[float], text_matrix: list[float]) -> None:
        a, b, c, d, e, f = matrix
        x, y = text_matrix[4:]
        x, y = round(x * a + y * c + e), round(x * b + y * d + f)
        if self._place and y == self._place[1] and x - self._place[0] > self._width:
            self._gaps += 1
        pieces = shown if isinstance(shown, list) else [shown]
        letters = sum(len(piece) for piece in pieces if isinstance(piece, str | bytes))
        size = abs(self._pens[-1].size) * math.hypot(*text_matrix[:2]) * math.hypot(a, b)
        self._place, self._width = (x, y), size * (0.5 * letters + 1.5)
        self._gaps += sum(isinstance(gap, int | float) and -gap > _COLUMN_GAP for gap in pieces)

    def _before(
        self, operator: bytes, operands: list[Any], matrix: list[float], text_matrix: list[float]
    ) -> None:
        if operator in _SHOW_TEXT and operands and not self._marks(matrix, text_matrix):
            operands[-1] = [] if operator == b"TJ" else b""
            self._blanked = True
        elif operator in _SHOW_TEXT and operands:
            self._note_place(operands[-1], matrix, text_matrix)
        elif operator == b"Do":
            form = self._resource("/XObject", operands)
            self._resources.append(form.get("/Resources", {}))
            self._pens.append(self._pens[-1])
            if form.get("/Subtype") == "/Image":
                self._backdrops.append(None)
        elif operator in (b"sh", b"INLINE IMAGE"):
            self._backdrops.append(None)
        elif operator in _FILL_PATH and self._pens[-1].fill not in self._backdrops[-16:]:
            self._backdrops.append(self._pens[-1].fill)
        elif operands:
            self._pens[-1] = self._adjusted(self._pens[-1], operator, operands)

    def _after(self, operator: bytes, *_: Any) -> None:
        if operator == b"q":
            self._pens.append(self._pens[-1])
        elif operator in (b"Q", b"Do") and len(self._pens) > 1:
            self._pens.pop()
        if operator == b"Do":
            self._resources.pop()

    def _resource(self, kind: str, operands: list[Any]) -> Any:
        try:
            return self._resources[-1].get_object()[kind][operands[0]]
        except (AttributeError, LookupError, TypeError):
            return {}

    def _adjusted(self, pen: _Pen, operator: bytes, operands: list[Any]) -> _Pen:
        if operator in _SET_FILL:
            # One component in a named colour space may be a tint or an index rather than a grey.
            unknown = operator.startswith(b"sc") and len(operands) == 1
            return replace(pen, fill=None if unknown else _colour(operands))
        if operator == b"Tr":
            return replace(pen, mode=int(operands[0]))
        if operator == b"Tf":
            return replace(pen, size=float(operands[-1]))
        if operator == b"gs":
            return replace(pen, alpha=float(self._resource("/ExtGState", operands).get("/ca", pen.alpha)))
        return pen

    def _marks(self, matrix: list[float], text_matrix: list[float]) -> bool:
        pen = self._pens[-1]
        if pen.mode in (3, 7):
            return False
        # pypdf reports the coordinates inside a form without the form's own placement.
        if len(self._resources) == 1 and not self._on_page(pen, matrix, text_matrix):
            return False
        if pen.fill is None or pen.mode not in (0, 4):
            return pen.alpha > 0
        fill = pen.fill
        return any(
            legible(fill, back, pen.alpha) if back else pen.alpha > 0
            for back in [*self._backdrops[-16:], WHITE]
        )

    def _on_page(self, pen: _Pen, matrix: list[float], text_matrix: list[float]) -> bool:
        a, b, c, d, e, f = matrix
        *_, up_x, up_y, x, y = text_matrix
        height = abs(pen.size) * math.hypot(up_x * a + up_y * c, up_x * b + up_y * d)
        x, y = x * a + y * c + e, x * b + y * d + f
        left, bottom, right, top = map(float, self._page.cropbox)
        inside = min(left, right) - 72 <= x <= max(left, right) and min(bottom, top) - height <= y <= max(
            bottom, top
        )
        return inside and height >= _MIN_FONT_SIZE


def _colour(operands: list[Any]) -> Colour | None:
    match [min(1.0, max(0.0, float(value))) for value in operands if isinstance(value, int | float)]:
        case [grey]:
            return Colour(grey, grey, grey)
        case [red, green, blue]:
            return Colour(red, green, blue)
        case [cyan, magenta, yellow, black]:
            return Colour((1 - cyan) * (1 - black), (1 - magenta) * (1 - black), (1 - yellow) * (1 - black))
    return None
