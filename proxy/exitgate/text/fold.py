"""Folds text so that spellings which read alike compare equal.

Each character folds on its own, so a stream may be folded piece by piece.
"""

import re
import unicodedata
from collections.abc import Callable

# Unicode's default-ignorable code points, and the annotation marks, as the body of a character class.
INVISIBLE = (
    "\u00ad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e\u2060-\u206f\u3164"
    "\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufffb\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff"
)

# Marks that writers may leave out: accents, Hebrew points, Arabic vowels and the tatweel. The vowel signs
# of Indic scripts and Thai are letters in all but name, and stay.
_OPTIONAL_MARKS = (
    "\u0300-\u036f\u0483-\u0489\u0591-\u05bd\u05bf\u05c1\u05c2\u0640\u064b-\u065f\u0670\u1ab0-\u1aff"
    "\u1dc0-\u1dff\u20d0-\u20ff\ufe20-\ufe2f"
)
_DROPPED = re.compile(f"[{INVISIBLE}{_OPTIONAL_MARKS}]")

# Scripts in which a word can begin or end without a space: Thai, Lao, Burmese, Khmer, Korean, kana and Han.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1100-\u11ff\u1780-\u17ff\u3005-\u3007\u3040-\u30ff\u3400-\u9fff"
    "\uac00-\ud7ff\U00020000-\U0003ffff]"
)

_LOOKS_LIKE = {
    "a": "аαɑꭺꓮ", "b": "вβꓐᏼ", "c": "сϲϹꮯꓚ", "d": "ԁðꭰꓓ", "e": "еεєɛꭼꓰ", "f": "ϝꓝ", "g": "ɡցԍꮐꓖ",
    "h": "нһΗհꮋꓧ", "i": "іιıɩӀꭵꓲ", "j": "јϳȷꭻꓙ", "k": "кκĸꮶꓗ", "l": "ӏǀꮮꓡ", "m": "мΜꮇꓟ", "n": "Νηոꓠ",
    "o": "оοօꓳ", "p": "рρꮲꓑ", "q": "ԛզ", "r": "ꭱꮢꓣ", "s": "ѕꮪꓢ", "t": "тτꭲꓔ", "u": "υμսꓴ", "v": "νѵꮩꓦ",
    "w": "ԝѡωꮃꓪ", "x": "хχꓫ", "y": "уүΥγꓬ", "z": "ζꮓꓜ", "ae": "æ", "oe": "œ", "th": "þ",
    "'": "‘’‚‛ʼ′", '"': "“”„‟«»‹›「」『』", "-": "‐‑‒–—―−", ".": "。।", "ي": "یى", "ك": "ک",
}  # fmt: skip
_LOOK_ALIKES = {char: plain for plain, chars in _LOOKS_LIKE.items() for char in chars}

# Small capitals, struck letters and boxed letters have no decomposition, but their names give the letter.
_LATIN_BY_NAME = re.compile(
    r"(?:LATIN (?:SMALL |CAPITAL )?LETTER(?: SMALL CAPITAL)?|REGIONAL INDICATOR SYMBOL LETTER)"
    r" ([A-Z])(?: WITH .*)?$"
)
_NON_ASCII = re.compile("[^\x00-\x7f][^\x00-\x7f]*")  # Unlike with "+", `re` skips quickly to a match.
_TABLE_SIZE = 1 << 16


class CharacterTable(dict[int, str]):
    """A table for `str.translate` that works out each entry on first use, and stays bounded."""

    def __init__(self, convert: Callable[[str], str]) -> None:
        self._convert = convert

    def __missing__(self, code: int) -> str:
        if len(self) >= _TABLE_SIZE:
            self.clear()
        converted = self[code] = chr(code) if code < 0x80 else self._convert(chr(code))
        return converted

    def apply(self, text: str) -> str:
        """Convert the characters of `text` that are not ASCII."""
        if text.isascii():
            return text
        if len(text.encode("ascii", "ignore")) < len(text) * 0.9:  # Too many runs to visit one by one.
            return text.translate(self)
        return _NON_ASCII.sub(lambda run: run[0].translate(self), text)


def fold_character(char: str) -> str:
    """Return `char` without case, accent, compatibility form or disguise. An invisible one gives ""."""
    parts = _LOOK_ALIKES.get(char) or _DROPPED.sub("", unicodedata.normalize("NFKD", char))
    # Some Greek letters resemble one Latin letter as capitals and another in lower case.
    return "".join(_LOOK_ALIKES.get(part) or "".join(map(_plain, part.casefold())) for part in parts)


def _plain(char: str) -> str:
    if char.isdecimal():
        return str(int(char))
    if named := _LATIN_BY_NAME.search(unicodedata.name(char, "")):
        return named[1].lower()
    return _LOOK_ALIKES.get(char) or _LOOK_ALIKES.get(char.lower(), char)


def fold_words(char: str) -> str:
    """Fold `char` for word matching: what is left outside ASCII is part of a word.

    Other symbols become spaces, and a character of a script without spaces becomes a word of its own.
    """
    if char == "\u200b" or char in "™℠":
        return " "
    folded = "".join(
        part if part.isascii() or unicodedata.category(part)[0] in "LMN" else " "
        for part in fold_character(char)
    )
    return f" {folded} " if _UNSPACED.match(folded) else folded
