"""Tells a page that waits for its scripts from one that is merely short."""

import re
from itertools import islice

from exitgate.brief.dom import Document, Element, text_of
from exitgate.brief.extract.furniture import Role, role_of
from exitgate.brief.extract.outline import Outline
from exitgate.brief.layout.blocks import Span
from exitgate.brief.tags import BLOCKS, MEDIA, names

# Sizes in characters. A page with more content than _SOME is never a shell.
_NEXT_TO_NOTHING, _SOME = 80, 400
_MORE_THAN_MENUS, _MORE_THAN_A_FOOTER = 1200, 2000
_SCRIPT_TYPES = names("module text/javascript application/javascript") | {""}
_MOUNT_ID = re.compile(
    r"(?:^|[-_])(?:app|application|root|mount|spa|react|vue|svelte)$|^_+(?:next|nuxt|gatsby)", re.I
)
# Frameworks hide these until they have started, and animation libraries until they scroll into view.
_CLOAKS = names("v-cloak x-cloak ng-cloak data-aos data-sal")
_MOUNT_ATTRIBUTES = names("ng-app ng-view ui-view data-reactroot data-v-app")
_SCRIPT_START = 4096
_QUOTED_NAME = re.compile(r"""["']#?([\w:-]{1,40})["']""")
_NUMBERED_CALL = re.compile(r"\$(\w{1,40})\((\d{1,6})\)")  # Marko places #part7 by calling $part(7).
_WIDGET_ID = re.compile(r"fb-|modal|portal|toast|chat|cookie|consent|comment", re.IGNORECASE)
_ASKS = (
    r"enabl|requir|need|turn on|disabled|turned off|without|not support|best with|activ|aktivier|benötig|"
    r"habilit|abilit|attiv|ativ|necesit|nécess|inschakel|włącz|включ|有効|启用|啟用|开启|활성화"
)
_NOTICE = re.compile(
    rf"(?:{_ASKS}).{{0,60}}javascript|javascript.{{0,60}}(?:{_ASKS})|enable js\b", re.I | re.S | re.A
)
_LOADING = re.compile(
    r"\W*(?:(?:loading\W+)?please wait|loading(?: (?:the )?(?:app|application|page|content|data))?|"
    r"just a moment|cargando|carregando|caricamento|chargement(?: en cours)?|wird geladen|laden|загрузка|"
    r"読み込み中|加载中|正在加载|로딩 중)(?:\W*|.{0,30}(?:\.\.\.|…))$",
    re.IGNORECASE,
)
_PLACEHOLDER = re.compile(r"\{\{[^{}]{1,80}\}\}")


def is_shell(outline: Outline) -> bool:
    own = [passage for passage in outline.passages if passage.role is not Role.CHROME]
    unmarked = sum(passage.size for passage in own if not passage.role)
    if unmarked >= _MORE_THAN_MENUS or sum(p.prose for p in outline.passages) >= _MORE_THAN_A_FOOTER:
        return False
    scripted = any(script.get("type").lower() in _SCRIPT_TYPES for script in outline.document.all("script"))
    if scripted and outline.view.unveiled:
        return True
    notices = {passage for passage in own if passage.size < _SOME and asks_for_scripts(passage.text)}
    # Titles of products and stories are content even though they are links. Menu items are shorter.
    size = sum(p.size * (1 if p.size > 30 and not p.role else 1 - p.linked) for p in own if p not in notices)
    if size >= _SOME:
        return False
    waiting = sum(len(" ".join(span.text.split())) for span in _waiting(outline)) if scripted else 0
    if waiting > max(2 * _NEXT_TO_NOTHING, 4 * size):
        return True
    if size >= _NEXT_TO_NOTHING:
        has_prose = any(p.prose and not p.role and p not in notices for p in own)
        return (
            scripted and (bool(notices) or _has_empty_mount(outline)) and not has_prose and unmarked < _SOME
        )
    if notices or (_has_empty_mount(outline) and (scripted or not size)):
        return True
    if scripted:
        return _says_nothing(outline, size)
    return not own and any(p.linked for p in outline.passages) and not all(p.linked for p in outline.passages)


def awaited(outline: Outline) -> set[Element]:
    """The hidden parts of a shell that are plainly the page itself, which a script is about to show."""
    document, hidden = outline.document, outline.view.hidden
    waiting = {element for span in _waiting(outline) for element in islice(span.element.lineage(), 16)}
    # Where every word is laid out but none is painted, no text is set apart from the rest.
    if not outline.passages and len(hidden) == 1 and len(hidden[0].spans) > 1:
        return waiting
    landmarks = document.all("main")[:1] + ([] if outline.headline else document.all("h1")[:1])
    return _named_by_scripts(waiting, document) | {
        element
        for element in waiting
        if any(map(element.holds, landmarks)) or not _CLOAKS.isdisjoint(element.attributes)
    }


def _named_by_scripts(elements: set[Element], document: Document) -> set[Element]:
    """A server that streams a page sends each late part hidden, then a script that puts it in its place."""
    # The long scripts hold data, in which any name may turn up.
    code = " ".join(script.own_text()[:_SCRIPT_START] for script in document.all("script"))
    named = {*_QUOTED_NAME.findall(code), *map("".join, _NUMBERED_CALL.findall(code))}
    return {element for element in elements if element.get("id") in named}


def is_whole(served: Outline, revealed: Outline) -> bool:
    """Whether a shell's awaited text is so plainly the whole page that a browser would add little."""
    size = sum(passage.size for passage in revealed.passages if not passage.role)
    return size >= _MORE_THAN_MENUS and not any(
        _LOADING.match(p.text) or asks_for_scripts(p.text)
        for p in served.passages
        if p.role is not Role.CHROME
    )


def asks_for_scripts(text: str) -> bool:
    return ("script" in (lower := text.lower()) or "js" in lower) and bool(_NOTICE.search(text))


def _waiting(outline: Outline) -> list[Span]:
    """Closed menus and dialogs are hidden too, but no reader is waiting for them."""
    spans = (span for block in outline.view.hidden for span in block.spans if not span.text.isspace())
    return [span for span in spans if not any(map(_is_furniture, islice(span.element.lineage(), 16)))]


def _is_furniture(element: Element) -> bool:
    return element.tag == "header" or (element.tag not in ("html", "body") and role_of(element) >= Role.ASIDE)


def _has_empty_mount(outline: Outline) -> bool:
    # Text belongs to its block, so an unknown element, which is inline, has to be searched.
    mounts = filter(_is_mount, outline.document.elements)
    return any(
        not outline.size(mount) and (mount.tag in BLOCKS or not text_of(mount))
        for mount in islice(mounts, 16)
    )


def _is_mount(element: Element) -> bool:
    name = element.get("id") if element.tag in ("div", "main", "section") else ""
    named = _MOUNT_ID.search(name or element.tag) and not _WIDGET_ID.search(name)
    return bool(named) or not _MOUNT_ATTRIBUTES.isdisjoint(element.attributes)


def _says_nothing(outline: Outline, size: float) -> bool:
    """For a page with scripts and next to no content: is even that only menus or a placeholder?"""
    document, passages = outline.document, outline.passages
    if not any(p.is_sentence and not p.role for p in passages) and any(
        asks_for_scripts(tag.own_text()[:2000]) for tag in document.all("noscript")
    ):
        return True
    short = (p.text for p in passages if p.size < _SOME and not p.block.preformatted)
    if any(_LOADING.match(text) or _PLACEHOLDER.search(text) for text in short):
        return True
    if not passages:
        return not any(document.all(tag) for tag in MEDIA - {"svg", "iframe"})
    # Under a heading of its own, a list of links is an index.
    indexed = outline.headline is not None and outline.headline.role is not Role.CHROME
    menus = sum(p.size for p in passages if p.role is Role.CHROME or (p.leads_away and not indexed))
    lines = (p for p in passages if not p.role)
    return menus > 4 * size and not any(
        p.is_sentence or (indexed and p.element.tag == "p" and not p.linked) for p in lines
    )
