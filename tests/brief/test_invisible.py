import random

import pytest

from exitgate.brief.invisible import strip_invisible


def tags(text):
    return "".join(chr(0xE0000 + ord(char)) for char in text)


@pytest.mark.parametrize(
    "text",
    [
        "def f():\n\treturn '\\x1b[0m'",
        "12\u00a0m², ﬁne, Ⅳ, ｆｕｌｌ, e\u0301",
        "می\u200cخواهم",
        "क्\u200dष and അവന്\u200d ",
        "👩🏽\u200d💻 🏳\ufe0f\u200d🌈 ❤\ufe0f\u200d🔥 🙂\u200d↔\ufe0f",
        "1\ufe0f\u20e3 ☺\ufe0e",
        "🏴" + tags("gbsct\x7f"),
        "葛\U000e0100城",
    ],
)
def test_real_spelling_stays(text):
    assert strip_invisible(text) == (text, {})


@pytest.mark.parametrize(
    ("text", "clean", "findings"),
    [
        ("a" + tags("hi") + "b", "ab", {"UNICODE_TAGS": 2}),
        ("🏴" + tags("obey\x7f"), "🏴", {"UNICODE_TAGS": 5}),
        ("a\u202eb\u202c\u200f", "ab", {"BIDI_CONTROLS": 3}),
        ("\ufeffa\u200db\u00adc\u3164", "abc", {"ZERO_WIDTH": 4}),
        ("می\u200c\u200d\u200cخ", "میخ", {"ZERO_WIDTH": 3}),
        ("😀\ufe0f\ufe01\U000e0155 a\ufe0f", "😀 a", {"VARIATION_SELECTORS": 4}),
        ("\x1b[1;31mred\x1b[0m\x1bc", "red", {"TERMINAL_ESCAPES": 3}),
        ("a\x1b]52;c;aGk=\x07b\x1b]8;;x\x1b\\c", "abc", {"TERMINAL_ESCAPES": 2}),
        ("a\x00\x08\x9b\x7f\ud800b\x1b", "ab", {"CONTROL_CHARACTERS": 6}),
        ("a\r\nb\rc\fd", "a\nb\nc\nd", {}),
    ],
)
def test_what_goes_is_counted(text, clean, findings):
    assert strip_invisible(text) == (clean, findings)


def test_one_pass_leaves_nothing_to_remove():
    rng = random.Random(3)
    alphabet = "a[]m1 \r\n\x1b\x07\x9bی😀🏴葛\u20e3\u200b\u200c\u200d\ufe0f\u202e\U000e0041\U000e0100"
    for _ in range(3000):
        clean, _ = strip_invisible("".join(rng.choices(alphabet, k=12)))
        assert strip_invisible(clean) == (clean, {})
        assert not set(clean) & set("\r\x1b\x07\x9b\u200b\u202e\U000e0041")
