"""Styles that no sheet in the page spells out: the browser's own, old attributes, and utility classes."""

import re
from functools import lru_cache

from exitgate.brief.dom import Element
from exitgate.brief.tags import names

_HIDING = names(
    "hidden hide is-hidden u-hidden js-hidden d-none display-none uk-hidden w3-hide ng-hide dn "
    "sr-only sr-only-focusable visually-hidden visuallyhidden visually-hidden-focusable u-visually-hidden "
    "screen-reader-text screen-reader-only screenreader-only screenreader is-sr-only show-for-sr u-sr-only "
    "element-invisible element-hidden assistive-text a11y-hidden offscreen a-offscreen aok-hidden "
    "govuk-visually-hidden usa-sr-only cdk-visually-hidden slds-assistive-text slds-hide "
    "print-only visible-print visible-print-block visible-xs visible-xs-block visible-sm mobile-only "
    "show-for-small-only hidden-lg hidden-desktop is-hidden-desktop hide-for-medium hide-for-large "
    "hide-on-desktop hide-desktop elementor-hidden-desktop elementor-screen-only"
)
_OTHER = {
    "invisible": "visibility:hidden",
    "is-invisible": "visibility:hidden",
    "opacity-0": "opacity:0",
    "text-hide": "font-size:0",
    "scale-0": "scale:0",
}
# Tailwind's and Bootstrap's prefixes, for the widths that a desktop screen reaches.
_RESPONSIVE = {
    spelling.format(width, name): (order, name in ("none", "hidden", "sr-only", "invisible"))
    for order, width in enumerate(("sm", "md", "lg", "xl"))
    for spelling in ("d-{}-{}", "{}:{}", "{}:!{}")
    for name in names(
        "none hidden sr-only invisible not-sr-only visible opacity-100 block inline inline-block inline-flex "
        "flex grid table table-cell table-row contents"
    )
}
# Other spellings of "shown on a wide screen", and animations that fade an element in by themselves.
_SHOWN_LATER = re.compile(
    r"(?<!\S)(?:(?:tablet|laptop|desktop|desk|medium|large|xs|min-\[\w+\]|@\w+):(?:block|flex|grid|inline|table)"
    r"|(?:db|dib|flex)-(?:ns|l)(?!\S)|show-for-(?:medium|large)|visible-(?:md|lg)|animate-\[?(?:fade|slide))"
)
_NO_SIZE = names("h-0 w-0 max-h-0 size-0")
_GROWS = names("flex-1 flex-auto grow flex-grow min-w-full min-h-full")
KNOWN_CLASSES = frozenset({*_HIDING, *_OTHER, *_RESPONSIVE, "text-transparent", "overflow-hidden"})
_ATTRIBUTES = {"bgcolor": "background-color", "color": "color", "text": "color"}
_TABLE_PARTS = {"table": "table", "tr": "table-row", "td": "table-cell", "th": "table-cell"}
_HEXADECIMAL = re.compile(r"[0-9a-fA-F]{3}|[0-9a-fA-F]{6}")
_HONOURED_ON = {"bgcolor": names("body table tbody tr td th"), "color": names("font"), "text": names("body")}
_STYLING_ATTRIBUTES = frozenset({*_ATTRIBUTES, "hidden", "popover", "background"})


def own_styles(element: Element, redefined: frozenset[str]) -> tuple[str, str, str]:
    """What an element brings with it: its defaults, its utility classes and its style attribute."""
    attributes = element.attributes
    has_defaults = (
        element.tag == "dialog"
        or element.tag in _TABLE_PARTS
        or not _STYLING_ATTRIBUTES.isdisjoint(attributes)
    )
    return (
        _default_style(element) if has_defaults else "",
        _utility_style(attributes.get("class") or "", redefined),
        attributes.get("style") or "",
    )


def _default_style(element: Element) -> str:
    """What the browser's own sheet and presentational attributes say, which any rule overrides."""
    attributes = element.attributes
    closed = element.tag == "dialog" and "open" not in attributes
    declarations = ["display:none"] if closed or "hidden" in attributes or "popover" in attributes else []
    if element.tag in _TABLE_PARTS and not declarations:
        declarations.append(f"display:{_TABLE_PARTS[element.tag]}")
    for attribute, name in _ATTRIBUTES.items():
        if element.tag in _HONOURED_ON[attribute] and (value := element.get(attribute).strip()):
            declarations.append(
                f"{name}:{'#' * bool(_HEXADECIMAL.fullmatch(value))}{value.partition(';')[0]}"
            )
    if element.get("background") and element.tag in _HONOURED_ON["bgcolor"]:
        declarations.append("background-image:url()")
    return ";".join(declarations)


@lru_cache(maxsize=4096)
def _utility_style(class_attribute: str, redefined: frozenset[str]) -> str:
    """What well-known classes would do if the linked sheet that defines them had been loaded."""
    classes = set(class_attribute.lower().split()) - redefined
    if KNOWN_CLASSES.isdisjoint(classes):
        return ""
    if variants := [_RESPONSIVE[name] for name in classes if name in _RESPONSIVE]:
        return "display:none" if max(variants)[1] else ""
    if _SHOWN_LATER.search(class_attribute):
        return ""
    collapsed = (
        "overflow-hidden" in classes and not _NO_SIZE.isdisjoint(classes) and _GROWS.isdisjoint(classes)
    )
    if collapsed or not _HIDING.isdisjoint(classes):
        return "display:none"
    if "text-transparent" in classes and "bg-clip-text" not in classes:
        return "color:transparent"
    return ";".join([style for name, style in _OTHER.items() if name in classes])
