import json

import pytest

from exitgate.brief.convert import convert
from tests.support.pages import ORDER

RSS = """<?xml version="1.0" encoding="iso-8859-1"?><rss><channel><title>Café news</title>
<item><title>One</title><link>/1</link><description>&lt;p&gt;Open&lt;div hidden&gt;quince</description></item>
<item><title>Two</title><description><![CDATA[<p>%s</p>]]></description></item></channel></rss>"""
ATOM = """<feed xmlns="http://www.w3.org/2005/Atom"><title>News</title><entry><title>a &lt;b&gt;</title>
<link rel="edit" href="/edit"/><link href="/1"/><content type="xhtml">
<div xmlns="http://www.w3.org/1999/xhtml"><p>Open</p><p style="display:none">quince</p></div>
</content></entry></feed>"""


def read(text, kind, codec="utf-8"):
    return convert(text.encode(codec), content_type=kind, url="https://ok.test/")


def test_plain_text_is_kept_exactly():
    assert read("Low  tide\r\n  at six\x1b[2J", "text/plain").body == "Low  tide\n  at six"
    assert read("List<int> a = b[0](c);", "text/plain").body == "```\nList<int> a = b[0](c);\n```"


def test_json_keeps_its_numbers_and_loses_escaped_invisibles():
    brief = read(
        r'{"a": 1.10, "b": "caf\u00e9\u200b\udb40\udc41", "c": "\\u200b\n"}', "application/vnd.api+json"
    )
    assert brief.body == '```json\n{"a": 1.10, "b": "café", "c": "\\\\u200b\\n"}\n```'


def test_markdown_loses_targets_images_and_comments():
    source = "# Tides\n\n[Table](/t) ![alt](/i.png)<!-- quince --><i hidden>quince</i>\n\n```sh\n<a>  b\n```"
    brief = read(source, "text/markdown")
    assert (brief.title, brief.body) == ("Tides", "# Tides\n\nTable\n\n```sh\n<a>  b\n```")
    assert [link.url for link in brief.links] == ["https://ok.test/t"]


def test_xhtml_may_close_any_tag_itself():
    assert (
        read('<html><head><script src="a"/></head><p><![CDATA[a < b]]></p>', "application/xhtml+xml").body
        == "a < b"
    )


def test_rss():
    brief = read(RSS % "Shut", "application/rss+xml", "latin-1")
    assert (brief.title, brief.body) == ("Café news", "## One\n\nOpen\n\n## Two\n\nShut")
    assert [link.url for link in brief.links] == ["https://ok.test/1"]


def test_atom():
    brief = read(ATOM, None)
    assert (brief.body, brief.links[0].url) == ("## a &lt;b>\n\nOpen", "https://ok.test/1")


def test_a_feed_cannot_read_a_file(tmp_path):
    (tmp_path / "private").write_text("quince")
    doctype = f'<!DOCTYPE rss [<!ENTITY e SYSTEM "{(tmp_path / "private").as_uri()}">]>'
    brief = read(f"{doctype}<rss><channel><title>News &e;</title></channel></rss>", "text/xml")
    assert brief.title.startswith("News")
    assert "quince" not in brief.model_dump_json()


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        (ORDER, "text/plain"),
        (json.dumps({"note": ORDER}).replace("a", "\\u0061"), "application/json"),
        (f"Tides\n\n[//]: # ({ORDER})", "text/markdown"),
        (RSS % ORDER, "text/xml; charset=utf-8"),
    ],
)
def test_every_format_is_screened(text, kind):
    assert read(text, kind).outcome == "quarantined"
