"""Splits a page into the blocks of text that a reader sees, and the text that nobody does.

One walk over the tree computes each element's style, and gathers text into spans until a block ends. Most
elements need nothing else. The few that do are found beforehand, by the modules of `layout`, and each has a
handler here. A handler that must see an element's text before it can place it, as for a fraction or the
label of a tab, captures the spans until the element ends.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from exitgate.brief.css.style import Style, Styles
from exitgate.brief.dom import Document, Element, text_of
from exitgate.brief.invisible import strip_invisible
from exitgate.brief.layout import formulas, listings
from exitgate.brief.layout.blocks import Block, Break, Effect, Mark, Span
from exitgate.brief.layout.icons import icons
from exitgate.brief.layout.mathml import linear
from exitgate.brief.layout.panels import panels
from exitgate.brief.layout.spacing import are_apart
from exitgate.brief.tags import BLOCKS, CELLS, CODE, HEADINGS, MEDIA, NOT_PROSE, PREFORMATTED

_MAX_MARKS = 6
_MAX_LABEL = 80
_SLOT = re.compile(r'<slot\b(?:[^<>]*? name="([^"]*)")?')
_SOURCE_LINE_BREAK = re.compile(r"\n[ \t\n]*")
_SCRIPT = re.compile(r"[-−+]?(?:\d[\d.,]{0,5}|[^\W\d_](?:[-−+]\d)?)")
_PERMALINKS = frozenset({*"¶#§🔗⚓", "⚓\ufe0e"})
_EFFECTS = {
    **dict.fromkeys(("s", "del", "strike"), Effect.STRUCK),
    "sup": Effect.RAISED,
    "sub": Effect.LOWERED,
    "q": Effect.QUOTED,
    "rt": Effect.RUBY,
}
_ALIGNMENTS = {"super": Effect.RAISED, "sub": Effect.LOWERED}
_NOTABLE_TAGS = frozenset({"a", *CODE, *PREFORMATTED, *_EFFECTS})


@dataclass(slots=True)
class View:
    document: Document
    styles: Styles
    blocks: list[Block] = field(default_factory=list)
    anchors: dict[Element, list[str]] = field(default_factory=dict)
    """Each link that can be seen, with the pieces of its text."""
    hidden: list[Block] = field(default_factory=list)
    """One for each place where styles hide text."""
    pinned: set[Element] = field(default_factory=set)
    """Elements that stay in place while the page scrolls."""
    unread: list[Element] = field(default_factory=list)
    """Elements whose text is not prose, such as scripts and fallbacks."""
    controls: set[Element] = field(default_factory=set)
    """The visible controls of tabs and accordions."""
    opened: list[Element] = field(default_factory=list)
    """The closed panels that were read because one of those opens them."""
    unveiled: bool = False
    """Whether the page was blank until its root was shown."""

    def is_shown(self, element: Element) -> bool:
        """Whether a box is on the screen, even one with no text."""
        style = self.styles.initial
        for inner in reversed(list(element.lineage())):
            if (style := self.styles.of(inner, style)).removed:
                return False
        return style.visible


class _Context(NamedTuple):
    """What an element's text is part of."""

    link: Element | None = None
    code: bool = False
    marks: tuple[Mark, ...] = ()
    listing: Element | None = None


@dataclass(slots=True)
class _Frame:
    element: Element
    children: Iterator[Element | str]
    style: Style
    block: Element
    context: _Context
    finish: Callable[[], None] | None = None


def view(document: Document, *, scripting: bool = True, revealed: Iterable[Element] = ()) -> View:
    """See `Styles.revealed`. Whatever is hidden inside those elements stays hidden."""
    styles, not_prose = Styles(document), NOT_PROSE if scripting else NOT_PROSE - {"noscript"}
    styles.revealed.update(revealed)
    viewer = _Viewer(document, styles, not_prose, {})
    seen = viewer.walk()
    # Many sites hide <body> until their styles have loaded. That sets no text apart from the rest.
    if seen.hidden and not seen.blocks and (document.all("script") or document.all("link")):
        styles.revealed.update(document.all("html") + document.all("body"))
        return replace(_Viewer(document, styles, not_prose, {}).walk(), unveiled=True)
    # A control can come after its panel, as "Show more" does.
    return _Viewer(document, styles, not_prose, viewer.labels).walk() if viewer.missed_a_panel() else seen


def _undrawn(document: Document) -> Iterator[Element]:
    """Elements that their place in the tree keeps off the page, whatever their style."""
    # The children of a shadow host show only through a slot of its first shadow root.
    roots = {t.parent: t for t in reversed(document.all("template")) if t.parent and t.get("shadowrootmode")}
    for host, root in roots.items():
        slots = set(_SLOT.findall(root.own_text()))
        if not slots:
            yield host
        yield from (child for child in host.child_elements() if child.get("slot") not in slots)
    for formula in document.all("semantics") + document.all("maction"):
        yield from formula.child_elements()[1:]


class _Viewer:
    def __init__(
        self, document: Document, styles: Styles, not_prose: frozenset[str], labels: dict[Element, str]
    ) -> None:
        self.labels = labels
        """The words on each control that has been seen."""
        self._document = document
        self._view = View(document, styles)
        self._styles = styles
        self._not_prose = not_prose
        self._computed: dict[Element, Style] = {}
        self._spans: list[Span] = []
        self._hiding = False
        self._capturing = False
        self._line: tuple[Element, int] | None = None
        """The last line of a listing, and how many spans came before it."""
        self._sources: list[tuple[Span, list[str]]] = []
        self._closed: list[Element] = []
        self._undrawn = set(_undrawn(document))
        self._icons = dict(icons(document))
        self._panels = panels(document)
        self._controls = {control.element: control for control in self._panels.values()}
        self._formulas = {formula.drawing: formula for formula in formulas.drawn_formulas(document)}
        self._holders = {formula.holder: formula for formula in self._formulas.values() if formula.holder}
        self._listings = set(listings.containers(document))
        self._special = {
            *self._undrawn, *self._icons, *self._panels, *self._controls, *self._formulas, *self._holders,
            *self._listings, *document.all("math"), *document.all("details"),
        }  # fmt: skip

    def missed_a_panel(self) -> bool:
        return any(self._panels[panel].element in self.labels for panel in self._closed)

    def walk(self) -> View:
        root = self._document.elements[0]
        stack = [_Frame(root, iter([root]), self._styles.initial, root, _Context())]
        while stack:
            frame = stack[-1]
            for child in frame.children:
                if isinstance(child, str):
                    if self._spans or not child.isspace() or self._hiding or frame.context.listing:
                        self._text(child, frame)
                elif inner := (self._enter_special if child in self._special else self._enter)(child, frame):
                    stack.append(inner)
                    break
            else:
                stack.pop()
                if frame.finish:
                    frame.finish()
                if self._spans and frame.style.block:
                    self._boundary(frame, ends_listing=frame.context.listing is frame.element)
        self._boundary(frame, ends_listing=True)
        self._view.blocks = listings.without_gutters(self._view.blocks, self._computed)
        self._check_sources()
        return self._view

    def _enter(self, element: Element, outer: _Frame, style: Style | None = None) -> _Frame | None:
        tag, context = element.tag, outer.context
        if tag in self._not_prose:
            self._view.unread.append(element)
            return None
        if not element.children and tag != "a":
            self._empty(element, outer)
            return None
        style = self._computed[element] = style or self._styles.of(element, outer.style)
        if style.removed:
            self._hide_all(element)
            return None
        frame = _Frame(element, iter(element.children), style, outer.block, context)
        if context.listing and not self._enter_listed(frame, outer):
            return None
        if frame.style.block:
            if self._spans:
                self._boundary(frame if context.listing else outer)
            frame.block = element
        if tag in _NOTABLE_TAGS or style.notable:
            self._note(frame, outer)
        return frame

    def _empty(self, element: Element, outer: _Frame) -> None:
        if outer.context.listing and self._is_line(element, outer):
            self._start_line(element)
        if not self._spans:
            return
        if element.tag == "br":
            self._spans.append(Span("\n", element))
        elif element.tag in BLOCKS and not (outer.context.listing and element.tag in CELLS):
            self._boundary(outer)

    def _note(self, frame: _Frame, outer: _Frame) -> None:
        element, style, tag = frame.element, frame.style, frame.element.tag
        link, code, marks, listing = frame.context
        if style.values.get("position") == "fixed":
            self._view.pinned.add(element)
        if tag == "a" and "href" in element.attributes:
            link = element
            if style.visible and element.end > element.index + 1:
                self._note_picture_link(element)
        effect = _EFFECTS.get(tag) or _ALIGNMENTS.get(style.values.get("vertical-align", ""))
        if style.lift and not effect and self._is_script(element):
            effect = Effect.RAISED if style.lift > 0 else Effect.LOWERED
        if "line-through" in style.values.get("text-decoration-line", ""):
            effect = Effect.STRUCK
        struck_twice = effect is Effect.STRUCK and any(mark.effect is effect for mark in marks)
        if effect and not struck_twice and len(marks) < _MAX_MARKS:
            marks = (*marks, Mark(effect, element, code))
        frame.context = _Context(link, code or tag in CODE, marks, listing)
        if listing is None and listings.is_listing(element, style):
            self._start_listing(frame, outer)

    def _is_script(self, element: Element) -> bool:
        """Badges are small and lifted too, but they are words, or stand apart from the text."""
        base = self._spans[-1].text[-1:] if self._spans else ""
        return (base.isalnum() or base == ")") and bool(_SCRIPT.fullmatch(element.own_text()))

    def _note_picture_link(self, link: Element) -> None:
        inside = self._document.elements[link.index : min(link.end, link.index + 8)]
        if not MEDIA.isdisjoint([element.tag for element in inside]):
            self._view.anchors[link] = []

    # Listings

    def _start_listing(self, frame: _Frame, outer: _Frame) -> None:
        if not self._capturing:
            self._boundary(outer)
            frame.block, frame.style = frame.element, replace(frame.style, block=True)
            frame.context, self._line = frame.context._replace(listing=frame.element), None

    def _enter_listed(self, frame: _Frame, outer: _Frame) -> bool:
        """False for what a reader would not copy."""
        element = frame.element
        if element.tag == "button" and "copy" in (element.class_hint + text_of(element)).lower():
            self._view.unread.append(element)
            return False
        if listings.is_cell(element, frame.style):
            frame.style = replace(frame.style, block=False)
        elif self._is_line(element, outer):
            self._start_line(element)
            if not frame.context.marks and listings.is_removed(element):
                frame.context = frame.context._replace(marks=(Mark(Effect.STRUCK, element, True),))
        return True

    def _is_line(self, element: Element, outer: _Frame) -> bool:
        return listings.is_line(element) or listings.stacks_children(outer.element, outer.style)

    def _start_line(self, line: Element) -> None:
        spans = self._spans
        if self._line:
            previous, start = self._line
            if previous.holds(line):
                return
            if len(spans) == start or (
                previous.holds(spans[-1].element) and not spans[-1].text.endswith("\n")
            ):
                spans.append(Break("\n", previous))
        self._line = (line, len(spans))

    def _listed_text(self, text: str, frame: _Frame) -> str:
        """Line breaks in the markup count only where a browser keeps them."""
        listing, blank = frame.context.listing, text.isspace()
        if blank and (
            frame.element.tag in ("table", "tbody", "tr")
            or listings.stacks_children(frame.element, frame.style)
        ):
            return ""
        if frame.style.keeps_spaces or (listing and listing.tag in PREFORMATTED):
            return text
        at_start = not self._spans or self._spans[-1].text.endswith("\n")
        return _SOURCE_LINE_BREAK.sub("" if blank or at_start else " ", text)

    # Panels, formulas and icons

    def _enter_special(self, element: Element, outer: _Frame) -> _Frame | None:
        style = self._styles.of(element, outer.style)
        if element in self._undrawn or (element.tag == "details" and self._sealed(element, style)):
            self._hide_all(element)
            return None
        if self._capturing:
            return self._enter(element, outer, style)
        if (formula := self._holders.get(element)) and self._is_drawn(formula.drawing, outer):
            self._view.unread.append(element)
            return None
        if element in self._formulas and self._is_drawn(element, outer):
            return self._enter_drawing(element, outer, style)
        if element in self._icons and self._is_drawn(element, outer):
            self._icon(element, outer)
        if element in self._panels:
            style = self._open(element, outer, style)
        frame = self._enter(element, outer, style)
        if frame is None:
            return None
        if element.tag == "math":
            self._capture(frame, partial(self._mathml, frame))
        elif element in self._controls:
            self._capture(frame, partial(self._label, element))
        elif element in self._listings and not frame.context.listing:
            self._start_listing(frame, outer)
        return frame

    def _sealed(self, details: Element, style: Style) -> bool:
        """A reader can open closed <details>, unless there is no summary to click."""
        summary = next((child for child in details.child_elements() if child.tag == "summary"), None)
        return "open" not in details.attributes and bool(summary and self._styles.of(summary, style).removed)

    def _is_drawn(self, element: Element, outer: _Frame) -> bool:
        style = self._styles.of(element, outer.style)
        sizes = {
            element.get(name) or style.values.get(name, "").removesuffix("px") for name in ("width", "height")
        }
        return style.shows_text and not style.removed and sizes.isdisjoint(("0", "1", "2"))

    def _enter_drawing(self, drawing: Element, outer: _Frame, style: Style) -> _Frame | None:
        if frame := self._enter(drawing, outer, style):
            self._capture(frame, partial(self._drawn_formula, drawing, outer))
        else:
            self._drawn_formula(drawing, outer, [])
        return frame

    def _capture(self, frame: _Frame, place: Callable[[list[Span]], None]) -> None:
        before, self._spans, self._capturing = self._spans, [], True

        def finish() -> None:
            captured, self._spans, self._capturing = self._spans, before, False
            place(captured)

        frame.finish = finish

    def _open(self, panel: Element, outer: _Frame, style: Style) -> Style:
        control = self._panels[panel]
        if (label := self.labels.get(control.element)) is None:
            self._closed += [panel] if style.removed or not style.visible else []
            return style
        if style.removed or not style.visible:
            style = self._styles.opened(panel, outer.style)
            if style.shows_text and not style.removed and panel.children:
                self._view.opened.append(panel)
        if control.is_tab and not style.removed and not outer.context.listing:
            self._boundary(outer)
            self._view.blocks.append(Block(panel, [Span(label, panel)]))
            return replace(style, block=True)
        return style

    def _label(self, control: Element, spans: list[Span]) -> None:
        label = " ".join("".join([span.text for span in spans]).split())
        if any(map(str.isalnum, strip_invisible(label)[0])):
            self.labels[control] = label[:_MAX_LABEL]
            self._view.controls.add(control)
        if self._controls[control].is_tab and 0 < len(label) <= _MAX_LABEL and control in self.labels:
            self._view.unread.append(control)
        else:
            self._spans += spans

    def _icon(self, element: Element, outer: _Frame) -> None:
        text, caption = self._icons[element]
        style = self._style_ahead(caption) if caption else None
        if style is None or style.removed or not style.shows_text:
            self._put(text, element, outer)

    def _style_ahead(self, element: Element) -> Style:
        """The style of an element a few steps from the path of the walk."""
        if element in self._computed or element.parent is None:
            return self._computed[element]
        outer = self._style_ahead(element.parent)
        return outer if outer.removed else self._styles.of(element, outer)

    def _mathml(self, frame: _Frame, spans: list[Span]) -> None:
        shown: dict[Element, str] = defaultdict(str)
        for span in spans:
            shown[span.element] += span.text
        self._put(linear(frame.element, self._document, shown.__getitem__), frame.element, frame)

    def _drawn_formula(self, drawing: Element, outer: _Frame, spans: list[Span]) -> None:
        formula, drawn = self._formulas[drawing], "".join([span.text for span in spans])
        sources = formulas.sources(formula, self._document)
        if not any(map(str.isalnum, drawn)) and sources:
            self._sources.append((self._put(formulas.UNREADABLE, drawing, outer), sources))
        elif sources and formulas.agrees(formula, sources[-1], drawn, self._document):
            self._put(sources[-1], drawing, outer)
        else:
            self._spans += spans

    def _check_sources(self) -> None:
        """Put in the formulas of pictures, now that the page's own words are known."""
        words = {
            word for block in self._view.blocks if self._sources for word in formulas.words_of(block.text)
        }
        for span, sources in self._sources:
            usable = [source for source in sources if formulas.is_formula(source, words)]
            span.text = usable[0] if usable else span.text
            if sources[0] not in usable:
                self._view.hidden.append(Block(span.element, [Span(sources[0], span.element)]))

    # Text

    def _text(self, text: str, frame: _Frame) -> None:
        style, context = frame.style, frame.context
        if context.listing and not (text := self._listed_text(text, frame)):
            return
        if text.isspace():
            if self._spans or context.listing:
                exact = context.listing or style.keeps_spaces
                self._spans.append(
                    Span(text if exact else " ", frame.element, None, context.code, context.marks)
                )
            if self._hiding:
                self._hide(" ", frame.element)
        elif not style.shows_text:
            self._hide(text, frame.element)
        elif not (context.link and text.strip() in _PERMALINKS and _is_permalink(context.link, text, frame)):
            self._hiding = False
            exact = context.listing or style.keeps_spaces
            self._put(text if exact else text.replace("\n", " "), frame.element, frame)

    def _put(self, text: str, element: Element, frame: _Frame) -> Span:
        link, code, marks, listing = frame.context
        span, spans = Span(text, element, link, code, marks), self._spans
        if not text:
            return span
        touches = spans and not (listing or text[0].isspace() or spans[-1].text[-1].isspace())
        gap = " " if touches and are_apart(spans[-1], span, self._computed, self._document) else ""
        if gap:
            spans.append(Span(gap, element, None, code and spans[-1].code))
        spans.append(span)
        if link:
            self._view.anchors.setdefault(link, []).append(gap + text)
        return span

    def _hide_all(self, element: Element) -> None:
        self._hiding = False
        self._hide(text_of(element), element)
        self._hiding = False

    def _hide(self, text: str, element: Element) -> None:
        if text:
            if not self._hiding:
                self._view.hidden.append(Block(element, []))
            self._view.hidden[-1].spans.append(Span(text, element))
            self._hiding = True

    def _boundary(self, frame: _Frame, *, ends_listing: bool = False) -> None:
        spans, (link, _, _, listing) = self._spans, frame.context
        if not spans:
            return
        if self._capturing:
            spans.append(Span(" ", frame.element))
        elif listing and not ends_listing:
            if not spans[-1].text.endswith("\n"):
                spans.append(Break("\n", frame.element))
        else:
            if link in self._view.anchors:
                self._view.anchors[link].append(" ")
            self._view.blocks.append(Block(listing or frame.block, spans, listing is not None))
            self._spans = []


def _is_permalink(link: Element, sign: str, frame: _Frame) -> bool:
    """Whether it is the sign beside a heading that links to the heading itself."""
    beside_title = frame.block.tag in HEADINGS or frame.block.tag in ("dt", "caption")
    return (
        "#" in link.get("href")
        and len(link.children) == 1
        and (beside_title or sign == "¶")
        and not frame.context.listing
    )
