"""Tells a page that waits for its scripts from one that is merely short."""

import re

from exitgate.brief.dom import Element
from exitgate.brief.extract.furniture import Role
from exitgate.brief.extract.outline import Outline
from exitgate.brief.tags import MEDIA, names

# Sizes in characters. A page with more content than _SOME is never a shell.
_NEXT_TO_NOTHING, _SOME = 80, 400
_SCRIPT_TYPES = names("module text/javascript application/javascript") | {""}
_MOUNT_ID = re.compile(
    r"(?:^|[-_])(?:app|application|root|mount|spa|react|vue|svelte)$|^_+(?:next|nuxt|gatsby)", re.I
)
_MOUNT_ATTRIBUTES = names("ng-app ng-view ui-view data-reactroot data-v-app v-cloak ng-cloak")
_WIDGET_ID = re.compile(r"fb-|modal|portal|toast|chat|cookie|consent|comment", re.IGNORECASE)
_ASKS = (
    r"enabl|requir|need|turn on|disabled|turned off|without|activ|aktivier|benötig|habilit|abilit|attiv|ativ|"
    r"necesit|nécess|inschakel|włącz|включ|有効|启用|啟用|开启|활성화"
)
_NOTICE = re.compile(
    rf"(?:{_ASKS}).{{0,60}}\b(?:javascript|js)\b|javascript.{{0,60}}(?:{_ASKS})", re.I | re.S | re.A
)
_LOADING = re.compile(
    r"\W*(?:loading|please wait|just a moment|cargando|chargement|wird geladen)\b.{0,30}$", re.I
)
_PLACEHOLDER = re.compile(r"\{\{[^{}]{1,80}\}\}")


def is_shell(outline: Outline) -> bool:
    own = [passage for passage in outline.passages if passage.role is not Role.CHROME]
    notices = {p for p in own if p.size < _SOME and "script" in p.text.lower() and _NOTICE.search(p.text)}
    size = outline.content_size - sum(notice.size * (1 - notice.linked) for notice in notices)
    if size >= _SOME:
        return False
    # Titles of products and stories are content even though they are links. Menu items are shorter.
    size += sum(p.size * p.linked for p in own if p.size > 30 and not p.role and p not in notices)
    scripted = any(script.get("type").lower() in _SCRIPT_TYPES for script in outline.document.all("script"))
    if size >= _SOME:
        return False
    if scripted and _waits_hidden(outline, size):
        return True
    if size >= _NEXT_TO_NOTHING:
        return scripted and _has_empty_mount(outline) and not any(p.prose and not p.role for p in own)
    if notices or _has_empty_mount(outline):
        return True
    return scripted and _says_nothing(outline, size)


def _waits_hidden(outline: Outline, size: float) -> bool:
    longest = max((len("".join(pieces).strip()) for pieces in outline.view.hidden), default=0)
    return longest > max(2 * _NEXT_TO_NOTHING, 4 * size)


def _has_empty_mount(outline: Outline) -> bool:
    return any(_is_mount(e) and outline.size(e) < _NEXT_TO_NOTHING / 4 for e in outline.document.elements)


def _is_mount(element: Element) -> bool:
    name = element.get("id") if element.tag in ("div", "main", "section") else ""
    named = _MOUNT_ID.search(name or element.tag) and not _WIDGET_ID.search(name)
    return bool(named) or not _MOUNT_ATTRIBUTES.isdisjoint(element.attributes)


def _says_nothing(outline: Outline, size: float) -> bool:
    """For a page with scripts and next to no content: is even that only menus or a placeholder?"""
    document, passages = outline.document, outline.passages
    if any(_NOTICE.search(tag.own_text()[:2000]) for tag in document.all("noscript")):
        return True
    if any(_LOADING.match(p.text) or _PLACEHOLDER.search(p.text) for p in passages if p.size < _SOME):
        return True
    if not passages:
        return not any(document.all(tag) for tag in MEDIA - {"svg", "iframe"})
    menus = sum(p.size for p in passages if p.role is Role.CHROME or p.leads_away)
    return menus > 4 * size and not any(p.is_sentence and not p.role for p in passages)
