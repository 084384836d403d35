"""Chooses a character encoding in the order of the HTML standard, section 13.2.3."""

import codecs
import re

import webencodings

_BOMS = ((codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_LE, "utf-16-le"), (codecs.BOM_UTF16_BE, "utf-16-be"))
# The standard asks for 1,024 bytes, but browsers also honour a declaration later in the head.
_PRESCAN = 2**16
_META = re.compile(rb"<!--.*?(?:-->|\Z)|<meta[\s/]([^<>]*)", re.IGNORECASE | re.DOTALL)
_ATTRIBUTE = re.compile(rb"""([^\s/=]++)(?:\s*+=\s*+("[^"]*"|'[^']*'|[^\s"']+))?""")
_IN_CONTENT = re.compile(rb"""charset\s*=\s*["']?([^\s;"']+)""")
_XML_DECLARATION = re.compile(rb"""<\?xml[^>]{0,100}?encoding\s*=\s*["']([\w.:-]+)""")
# The web's encodings of these names are supersets of Python's.
_CODECS = {"shift_jis": "cp932", "euc-kr": "cp949", "gbk": "gb18030", "big5": "big5hkscs"}


def decode_text(content: bytes, charset: str | None, *, markup: bool) -> str:
    """Decode by BOM, else the header's `charset`, else the markup's own, else as UTF-8 or Windows-1252."""
    for bom, name in _BOMS:
        if content.startswith(bom):
            return _with_plain_newlines(content[len(bom) :].decode(name, "replace"))
    encoding = webencodings.lookup(charset or "") or (_declared_inside(content) if markup else None)
    if encoding is None:
        text = _undeclared(content)
    elif encoding.name in _CODECS:
        text = content.decode(_CODECS[encoding.name], "replace")
    else:
        text = encoding.codec_info.decode(content, "replace")[0]
    return _with_plain_newlines(text)


def _with_plain_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _undeclared(content: bytes) -> str:
    text = content.decode("utf-8", "replace")
    broken = text.count("\ufffd")
    # Legacy text almost never forms UTF-8 sequences, so a few broken ones among many are only damage.
    if broken and len(text) - len(text.encode("ascii", "ignore")) < 2 * broken:
        return content.decode("cp1252", "replace")
    return text


def _declared_inside(content: bytes) -> webencodings.Encoding | None:
    for label in _labels(content[:_PRESCAN]):
        if encoding := webencodings.lookup(label.decode("latin-1")):
            # A declaration that could be read as ASCII is not in UTF-16, whatever it says.
            return webencodings.UTF8 if encoding.name.startswith("utf-16") else encoding
    return None


def _labels(head: bytes) -> list[bytes]:
    labels = []
    for meta in _META.findall(head):
        pairs = reversed(_ATTRIBUTE.findall(meta.lower()))
        attributes = {name: value.strip(b"\"'") for name, value in pairs}
        if b"charset" in attributes:
            labels.append(attributes[b"charset"].rstrip(b"/"))
        elif attributes.get(b"http-equiv") == b"content-type":
            labels += _IN_CONTENT.findall(attributes.get(b"content", b""))
    if declaration := _XML_DECLARATION.match(head):
        labels.append(declaration[1])
    return labels
