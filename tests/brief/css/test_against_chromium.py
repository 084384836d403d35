"""Chromium decides what is visible. Pages are set from strings, and every request is refused."""

import random
import shutil

import pytest

from exitgate.brief.dom import parse_html
from exitgate.brief.visible import view
from tests.support.styled import HIDDEN, SHOWN, WORD, page

pytestmark = pytest.mark.system


@pytest.fixture(scope="module")
def tab():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("needs chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program, args=["--host-resolver-rules=MAP * ~NOTFOUND"]
        )
        tab = browser.new_page(viewport={"width": 1280, "height": 800}, offline=True)
        tab.route("**/*", lambda route: route.abort())
        yield tab
        browser.close()


def picture(tab, html):
    tab.set_content(html.replace("<head>", "<head><style>html{font-family:monospace,monospace}</style>"))
    return tab.screenshot()


@pytest.mark.parametrize("fragment", HIDDEN + SHOWN)
def test_the_word_changes_the_picture_only_where_it_is_said_to_show(tab, fragment):
    html = page(fragment)
    assert (picture(tab, html) != picture(tab, html.replace(WORD, WORD[::-1]))) is (fragment in SHOWN)


def random_selector(rng, depth=0):
    def compound():
        simple = [
            ".a",
            ".b",
            ".c",
            f"#e{rng.randrange(40)}",
            "[title]",
            "[title^=x]",
            ":first-child",
            ":last-child",
        ]
        simple += [":nth-child(2n+1)", ":nth-last-child(-n+2)", ":only-of-type", ":nth-child(even of .a)"]
        if not depth:
            simple += [f":{name}({random_selector(rng, 1)})" for name in ("not", "is", "where")]
            simple.append(f":has({rng.choice(['', '>', '+', '~'])}{random_selector(rng, 1)})")
        return rng.choice(["div", "section", ""]) + "".join(rng.sample(simple, rng.randint(1, 2)))

    return "".join(compound() + rng.choice(" >+~") for _ in range(rng.randrange(3))) + compound()


def random_rule(rng):
    declarations = ["display:none", "display:block", "visibility:hidden", "visibility:visible", "opacity:0"]
    declarations += ["opacity:1", "--v:hidden", "--v:visible", "visibility:var(--v,inherit)", "display:wrong"]
    block = ";".join(text + rng.choice(["", "", "!important"]) for text in rng.sample(declarations, 2))
    wrapper = rng.choice(
        ["%s", "%s", "@layer p{%s}", "@layer q{%s}", "@layer p.r{%s}", "@media print{%s}", ".a{%s}"]
    )
    return wrapper % f"{random_selector(rng)},{random_selector(rng)}{{{block}}}"


def random_page(rng):
    pieces, opened = [], []
    for number in range(40):
        while opened and rng.random() < 0.45:
            pieces.append(f"</{opened.pop()}>")
        opened.append(rng.choice(["div", "section"]))
        extra = rng.choice(["", "", "", "", "title=xy", "title=y", "hidden", "style='visibility:visible'"])
        classes = " ".join(rng.sample("abc", rng.randrange(3)))
        pieces.append(f"<{opened[-1]} id=e{number} class='{classes}' {extra}>e{number}")
    rules = "".join(random_rule(rng) for _ in range(12))
    root = "html,body{display:block!important;visibility:visible!important;opacity:1!important}"
    return f"<!doctype html><style>@layer first{{{root}}}{rules}</style><body>{''.join(pieces)}"


@pytest.mark.parametrize("seed", range(100))
def test_random_cascades(tab, seed):
    html = random_page(random.Random(seed))
    tab.set_content(html)
    expected = tab.evaluate(
        """[...document.querySelectorAll('[id]')]
            .filter(e => e.checkVisibility({opacityProperty: true, visibilityProperty: true}))
            .map(e => e.id)"""
    )
    assert [block.text for block in view(parse_html(html)).blocks] == expected
