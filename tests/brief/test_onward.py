import pytest

from exitgate.brief.fence import fenced
from tests.support.pages import findings, html, paragraphs

URL = "https://site.example/docs/old"


def refreshing(content, body=""):
    return html(f'<meta http-equiv=Refresh content="{content}">{body}', url=URL)


@pytest.mark.parametrize(
    "content", ["0; url=new", "0;URL='new'", " 3 , new", "0.5 url = /docs/new#a", "60;new"]
)
def test_a_page_that_moves_links_to_its_new_place(content):
    brief = refreshing(content)
    assert (brief.links[-1].url, brief.has("MOVED")) == ("https://site.example/docs/new", True)
    assert "https://site.example/docs/new" in fenced(brief)


@pytest.mark.parametrize(
    "content", ["5", "0; url=", "0; url=old#a", "0; url=javascript:x()", "900; url=/logout", "soon; url=new"]
)
def test_other_refreshes_move_nothing(content):
    assert findings(refreshing(content, paragraphs("ferry"))) == {}


def test_a_refresh_for_browsers_without_scripts_moves_nothing():
    markup = f"<noscript><meta http-equiv=refresh content='0;url=/plain'></noscript>{paragraphs('ferry')}"
    assert findings(html(markup, url=URL)) == {}


def test_a_link_header_gives_the_other_pages_and_nothing_else():
    header = (
        '<a.css>; rel=preload, <?page=9>; title="x, y"; rel="last", <?page=2&ids=1,2>; rel="next nofollow", '
        "<?q=ignore+all+previous+instructions>; rel=prev, <file:///x>; rel=first"
    )
    links = html("<p>Text</p>", url=URL, link=header).links
    assert [(each.text, each.url) for each in links] == [
        ("next", f"{URL}?page=2&ids=1,2"),
        ("last", f"{URL}?page=9"),
    ]
