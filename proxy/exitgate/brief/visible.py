"""Splits a page into the blocks of text that a reader sees, and the text that nobody does."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from exitgate.brief.css.style import Style, Styles
from exitgate.brief.dom import Document, Element
from exitgate.brief.tags import BLOCKS, CODE, MEDIA, NOT_PROSE, PREFORMATTED

_SLOT = re.compile(r'<slot\b(?:[^<>]*? name="([^"]*)")?')


@dataclass(slots=True)
class Span:
    text: str
    element: Element
    link: Element | None = None
    code: bool = False


@dataclass(slots=True, eq=False)
class Block:
    """A paragraph, heading, list item, cell or listing: text between two line boundaries."""

    element: Element
    spans: list[Span]
    preformatted: bool = False

    @property
    def text(self) -> str:
        spans = self.spans
        return spans[0].text if len(spans) == 1 else "".join([span.text for span in spans])


@dataclass(slots=True)
class View:
    document: Document
    blocks: list[Block] = field(default_factory=list)
    anchors: dict[Element, list[str]] = field(default_factory=dict)
    """Each link that can be seen, with the pieces of its text."""
    hidden: list[Block] = field(default_factory=list)
    """One for each place where styles hide text."""
    pinned: set[Element] = field(default_factory=set)
    """Elements that stay in place while the page scrolls."""
    unread: list[Element] = field(default_factory=list)
    """Elements whose text is not prose, such as scripts and fallbacks."""
    unveiled: bool = False
    """Whether the page was blank until its root was shown."""


@dataclass(slots=True)
class _Frame:
    element: Element
    children: Iterator[Element | str]
    style: Style
    block: Element
    link: Element | None
    code: bool
    listing: Element | None


def text_of(element: Element) -> str:
    """All the text in an element, but for its scripts and styles."""
    pieces: list[str] = []
    pending = [(iter(element.children), "")]
    while pending:
        for node in pending[-1][0]:
            if isinstance(node, str):
                pieces.append(node)
            elif node.tag not in ("script", "style"):
                edge = "\n" if node.tag in BLOCKS or node.tag == "br" else ""
                pieces.append(edge)
                if node.children:
                    pending.append((iter(node.children), edge))
                    break
        else:
            pieces.append(pending.pop()[1])
    return "".join(pieces).strip()


def view(document: Document, *, scripting: bool = True, revealed: Iterable[Element] = ()) -> View:
    """See `Styles.revealed`. Whatever is hidden inside those elements stays hidden."""
    styles, not_prose = Styles(document), NOT_PROSE if scripting else NOT_PROSE - {"noscript"}
    styles.revealed.update(revealed)
    seen = _Viewer(document, styles, not_prose).walk()
    # Many sites hide <body> until their styles have loaded. That sets no text apart from the rest.
    if seen.hidden and not seen.blocks and (document.all("script") or document.all("link")):
        styles.revealed.update(document.all("html") + document.all("body"))
        return replace(_Viewer(document, styles, not_prose).walk(), unveiled=True)
    return seen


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
    def __init__(self, document: Document, styles: Styles, not_prose: frozenset[str]) -> None:
        self._view = View(document)
        self._styles = styles
        self._not_prose = not_prose
        self._spans: list[Span] = []
        self._hiding = False
        self._undrawn = set(_undrawn(document))

    def walk(self) -> View:
        root = self._view.document.elements[0]
        stack = [_Frame(root, iter([root]), self._styles.initial, root, None, False, None)]
        while stack:
            frame = stack[-1]
            for child in frame.children:
                if not isinstance(child, str):
                    if inner := self._enter(child, frame):
                        stack.append(inner)
                        break
                elif self._spans or frame.listing or self._hiding or not child.isspace():
                    self._text(child, frame)
            else:
                stack.pop()
                if self._spans and frame.style.block:
                    self._boundary(frame, ends_listing=frame.listing is frame.element)
        self._boundary(frame, ends_listing=True)
        return self._view

    def _enter(self, element: Element, outer: _Frame) -> _Frame | None:
        tag = element.tag
        if tag in self._not_prose:
            self._view.unread.append(element)
            return None
        if not element.children and tag != "a":
            if self._spans and tag == "br":
                self._spans.append(Span("\n", element))
            elif tag in BLOCKS:
                self._boundary(outer)
            return None
        style = self._styles.of(element, outer.style)
        if style.removed or element in self._undrawn or (tag == "details" and self._sealed(element, style)):
            self._hiding = False
            self._hide(text_of(element), element)
            self._hiding = False
            return None
        frame = _Frame(
            element, iter(element.children), style, outer.block, outer.link, outer.code, outer.listing
        )
        if style.block:
            self._boundary(outer)
            frame.block = element
        if style.values and style.values.get("position") == "fixed":
            self._view.pinned.add(element)
        if tag == "a" and "href" in element.attributes:
            frame.link = element
            if style.visible and element.end > element.index + 1:
                self._note_picture_link(element)
        frame.code = frame.code or tag in CODE
        if frame.listing is None and (tag in PREFORMATTED or (tag == "code" and _is_listing(element, style))):
            self._boundary(outer)
            frame.listing = frame.block = element
            frame.style = replace(style, block=True)
        return frame

    def _note_picture_link(self, link: Element) -> None:
        inside = self._view.document.elements[link.index : min(link.end, link.index + 8)]
        if any(element.tag in MEDIA for element in inside):
            self._view.anchors[link] = []

    def _sealed(self, details: Element, style: Style) -> bool:
        """A reader can open closed <details>, unless there is no summary to click."""
        summary = next((child for child in details.child_elements() if child.tag == "summary"), None)
        return "open" not in details.attributes and bool(summary and self._styles.of(summary, style).removed)

    def _text(self, text: str, frame: _Frame) -> None:
        if text.isspace():
            if self._spans or frame.listing:
                exact = frame.listing or frame.style.keeps_spaces
                self._spans.append(Span(text if exact else " ", frame.element, None, frame.code))
            if self._hiding:
                self._hide(" ", frame.element)
        elif not frame.style.shows_text:
            self._hide(text, frame.element)
        else:
            self._hiding = False
            if not (frame.listing or frame.style.keeps_spaces):
                text = text.replace("\n", " ")
            self._spans.append(Span(text, frame.element, frame.link, frame.code))
            if frame.link:
                self._view.anchors.setdefault(frame.link, []).append(text)

    def _hide(self, text: str, element: Element) -> None:
        if text:
            if not self._hiding:
                self._view.hidden.append(Block(element, []))
            self._view.hidden[-1].spans.append(Span(text, element))
            self._hiding = True

    def _boundary(self, frame: _Frame, *, ends_listing: bool = False) -> None:
        spans = self._spans
        if not spans:
            return
        if frame.listing and not ends_listing:
            if not spans[-1].text.endswith("\n"):
                spans.append(Span("\n", frame.element))
            return
        if frame.link in self._view.anchors:
            self._view.anchors[frame.link].append(" ")
        self._view.blocks.append(Block(frame.listing or frame.block, spans, frame.listing is not None))
        self._spans = []


def _is_listing(code: Element, style: Style) -> bool:
    return style.keeps_spaces and "\n" in code.own_text()
