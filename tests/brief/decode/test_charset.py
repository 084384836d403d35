import pytest

from exitgate.brief.convert import convert

PAGE = "<html><head>%s</head><body>\n<p>%s</p>\n<pre>one\n  two</pre></body></html>"


def body(content, content_type=None):
    return convert(content, content_type=content_type).body


@pytest.mark.parametrize(
    ("label", "codec", "text"),
    [
        ("iso-8859-1", "cp1252", "“Café” – €5"),
        ("windows-1251", "cp1251", "Паром уходит"),
        ("koi8-r", "koi8-r", "Паром уходит"),
        ("shift_jis", "cp932", "①フェリー"),
        ("gb2312", "gb18030", "渡轮 𠀀"),
        ("euc-kr", "cp949", "똠 여객선"),
        ("big5", "big5", "渡輪"),
    ],
)
def test_every_way_to_save_a_page_gives_the_same_body(label, codec, text):
    plain, expected = PAGE % ("", text), f"{text}\n\n```\none\n  two\n```"
    assert body(plain.encode()) == expected
    assert body(plain.replace("\n", "\r\n").encode()) == expected
    assert body(plain.encode(codec), f'text/html; charset="{label}"') == expected
    for meta in (
        f"<meta charset={label}>",
        f"<META content='text/html; charset={label}' http-equiv=Content-Type>",
    ):
        assert body((PAGE % (meta, text)).encode(codec)) == expected
        assert body((PAGE % (meta, text)).encode(), "text/html; charset=utf-8") == expected
    for marked in ("utf-8", "utf-16-le", "utf-16-be"):
        assert body(f"\ufeff{plain}".encode(marked), f"text/html; charset={label}") == expected
        assert body(f"\ufeff{plain}".encode(marked)) == expected


@pytest.mark.parametrize(
    "head", ["<meta charset=utf-16>", "<meta charset=utf-7>", "<!-- <meta charset=koi8-r> -->"]
)
def test_declarations_that_a_browser_ignores(head):
    assert body((PAGE % (head, "café +AGE-")).encode()).startswith("café +AGE-")


def test_undeclared_bytes_that_are_not_utf8_are_windows_1252():
    assert body((PAGE % ("", "café")).encode("cp1252")).startswith("café")


@pytest.mark.parametrize(
    ("codec", "text"),
    [
        ("shift_jis", "フェリーは北の岸壁から九時に出発します。"),
        ("euc-jp", "フェリーは北の岸壁から九時に出発します。"),
        ("gbk", "渡轮九点从北码头出发，然后返回港口。"),
        ("euc-kr", "여객선은 아홉 시에 북쪽 부두에서 출발합니다."),
        ("cp1251", "Паром уходит от северного причала в девять часов."),
        ("cp1252", "The ferry’s café is open, and a ticket is £5 or €6."),
    ],
)
def test_an_undeclared_encoding_is_recognised(codec, text):
    assert body((PAGE % ("", text)).encode(codec)).startswith(text)
    assert body(text.encode(codec), "text/plain") == text


def test_a_stray_byte_or_a_quoted_declaration_does_not_garble_utf8():
    text = "Паром уходит в девять"
    assert body((PAGE % ("", text)).encode() + b"\xff ").startswith(text)
    assert text in body(f"Write <meta charset=koi8-r> first. {text}".encode(), "text/plain")
