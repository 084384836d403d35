from urllib.parse import quote

import pytest

from exitgate.brief.links import MAX_LINKS
from tests.support.pages import MENU, ORDER, html, paragraphs


def links(markup, url="https://ok.test/docs/page"):
    return [(link.text, link.url) for link in html(markup, url=url).links]


@pytest.mark.parametrize(
    ("href", "url"),
    [
        ("next?a=1#part", "https://ok.test/docs/next?a=1"),
        ("/a/../b", "https://ok.test/b"),
        (" //OTHER.test:8443 ", "https://other.test:8443/"),
        ("\\\\other.test\\a", "https://other.test/a"),
        ("http://user:secret@bücher.test/é \u200b<", "http://xn--bcher-kva.test/%C3%A9%20%E2%80%8B%3C"),
        ("#top", None),
        ("java\nscript:go()", None),
        ("mailto:a@ok.test", None),
        ("http://[", None),
        ("http://a b.test/", None),
        ("/" + "a" * 3000, None),
    ],
)
def test_addresses(href, url):
    assert links(f'<a href="{href}">Go</a>') == ([("Go", url)] if url else [])


def test_the_base_element_is_honoured():
    assert links("<base href=/v2/><a href=a>Go</a>") == [("Go", "https://ok.test/v2/a")]


def test_without_an_address_only_absolute_links_remain():
    assert links("<a href=/a>A</a><a href=http://ok.test/>B</a>", url=None) == [("B", "http://ok.test/")]


def test_only_visible_links_count_and_each_counts_once():
    markup = "<a href=/a><img></a><a href=/a>A<i hidden>x</i></a><a href=/b hidden>B</a><a href=/c></a>"
    assert links(markup + "<a href=/d style='font-size:0'>D</a>") == [("A", "https://ok.test/a")]


def test_menus_are_in_the_links_but_not_in_the_body():
    brief = html(MENU + paragraphs("ferry"), url="https://ok.test/")
    assert len(brief.links) == 15
    assert "Menu item" not in brief.body


def test_an_order_in_an_address_costs_only_that_link():
    assert links(f"<a href='/ask?q={quote(ORDER)}'>Ask</a><a href=/a%20b>B</a>") == [
        ("B", "https://ok.test/a%20b")
    ]


def test_links_are_bounded():
    assert len(links("".join(f"<a href=/{n}>{n}</a> " for n in range(MAX_LINKS + 9)))) == MAX_LINKS
