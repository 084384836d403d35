"""Turns a body into text as a browser would."""

from w3lib.encoding import html_body_declared_encoding, html_to_unicode, resolve_encoding


def decode_text(content: bytes, charset: str | None, *, markup: bool) -> str:
    """Decode by BOM, else the header's `charset`, else the markup's own, else by what the bytes suggest."""
    declared = resolve_encoding(charset or "") or (markup and html_body_declared_encoding(content))
    if not declared and _is_mostly_utf8(content):
        charset = "utf-8"
    text = html_to_unicode(f"text/html; charset={charset}", content)[1]
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _is_mostly_utf8(content: bytes) -> bool:
    """Legacy text almost never forms UTF-8 sequences, so a few broken ones among many are only damage."""
    text = content.decode("utf-8", "replace")
    return len(text) - len(text.encode("ascii", "ignore")) >= 2 * text.count("\ufffd")
