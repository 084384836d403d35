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
