"""Opens a panel once the walk has seen words on its control."""

from dataclasses import replace

from exitgate.brief.css.style import Style
from exitgate.brief.dom import Element
from exitgate.brief.invisible import strip_invisible
from exitgate.brief.layout.blocks import Block, Span
from exitgate.brief.layout.flow import Flow, Frame
from exitgate.brief.layout.panels import panels

_MAX_LABEL = 80


class Opener:
    def __init__(self, flow: Flow, labels: dict[Element, str]) -> None:
        self.labels = labels
        """The words on each control that has been seen."""
        self.panels = panels(flow.view.document)
        self.controls = {control.element: control for control in self.panels.values()}
        self._flow = flow
        self._closed: list[Element] = []

    def missed_a_panel(self) -> bool:
        return any(self.panels[panel].element in self.labels for panel in self._closed)

    def open(self, panel: Element, outer: Frame, style: Style) -> Style:
        control = self.panels[panel]
        if (label := self.labels.get(control.element)) is None:
            self._closed += [panel] if style.removed or not style.visible else []
            return style
        if style.removed or not style.visible:
            style = self._flow.view.styles.opened(panel, outer.style)
            if style.shows_text and not style.removed and panel.children:
                self._flow.view.opened.append(panel)
        if control.is_tab and not style.removed and not outer.context.listing:
            self._flow.boundary(outer)
            self._flow.view.blocks.append(Block(panel, [Span(label, panel)]))
            return replace(style, block=True)
        return style

    def label(self, control: Element, spans: list[Span]) -> None:
        label = " ".join("".join([span.text for span in spans]).split())
        if any(map(str.isalnum, strip_invisible(label)[0])):
            self.labels[control] = label[:_MAX_LABEL]
            self._flow.view.controls.add(control)
        if self.controls[control].is_tab and 0 < len(label) <= _MAX_LABEL and control in self.labels:
            self._flow.view.unread.append(control)
        else:
            self._flow.spans += spans
