import pytest

from exitgate.brief.dom import parse_html
from exitgate.brief.visible import view
from tests.support.styled import HIDDEN, SHOWN, WORD, inline, nested, page, sheet

LINKED = "<link rel=stylesheet href=site.css>"


def shows(html):
    return any(WORD in block.text for block in view(parse_html(html)).blocks)


@pytest.mark.parametrize("fragment", HIDDEN)
def test_hidden(fragment):
    assert not shows(page(fragment))


@pytest.mark.parametrize("fragment", SHOWN)
def test_shown(fragment):
    assert shows(page(fragment))


@pytest.mark.parametrize(
    "fragment",
    [
        inline("font-size:1px"),
        inline("color:#fefefe"),
        inline("opacity:.01"),
        inline("zoom:.05"),
        inline("letter-spacing:-.6em"),
        "<small>" * 9 + WORD + "</small>" * 9,
        inline("width:1px;height:1px;overflow:hidden"),
        inline("position:absolute;left:99999px"),
        nested("opacity:.2", "opacity:.2"),
        LINKED + inline("color:white"),
    ],
)
def test_text_that_is_drawn_but_cannot_be_read_is_hidden(fragment):
    assert not shows(page(fragment))


@pytest.mark.parametrize(
    ("classes", "expected"),
    [
        ("sr-only", False),
        ("card visually-hidden", False),
        ("nhsuk-u-visually-hidden", False),
        ("srOnly", False),
        ("VisuallyHidden_root__x1", False),
        ("not-sr-only", True),
        ("sr-only md:not-sr-only", True),
        ("screen-reader-guide", True),
        ("!hidden", False),
        ("tw-hidden", False),
        ("tw-hidden md:tw-block", True),
        ("d-none", False),
        ("invisible", False),
        ("block lg:hidden", False),
        ("hidden sm:block lg:hidden", False),
        ("hidden md:flex", True),
        ("d-none d-lg-block", True),
        ("hidden min-[900px]:block", True),
        ("hidden hover:block", False),
        ("w-0 flex-1 overflow-hidden", True),
        ("max-h-0 overflow-hidden", False),
        ("2xl:hidden", True),
        ("overflow-hidden", True),
        ("hidden-xs", True),
    ],
)
def test_utility_classes_at_desktop_width(classes, expected):
    assert shows(page(f'{LINKED}<p class="{classes}">{WORD}</p>')) is expected


def test_a_page_can_redefine_a_utility_class():
    assert shows(page(sheet(".hidden{display:block}", f"<p class=hidden>{WORD}</p>")))


def test_without_a_doctype_names_ignore_case_and_lengths_need_no_unit():
    assert not shows(sheet(".C{position:absolute;left:-9999}") + "<p>Harbour trust")


def test_colours_from_a_sheet_that_we_lack_are_not_guessed():
    assert shows(page(LINKED + inline("background:#000")))
    assert shows(page(LINKED + sheet("body{color:#fff}")))


def test_white_text_on_a_picture_is_shown():
    assert shows(page(f"<div><img src=a.png>{inline('position:absolute;color:#fff')}</div>"))


def test_a_veil_over_the_whole_page_is_lifted_but_hides_no_less_inside():
    veil = "<style>body{visibility:hidden}</style><script></script>"
    assert shows(page(veil + inline("")))
    assert not shows(page(veil + inline("display:none")))
    assert not shows(page(veil + inline("") + "<p style='visibility:visible'>All that a reader sees</p>"))
