import pytest

from tests.support.pages import ORDER, findings, html, paragraphs

PYTHON, GO = "<pre>pip install quay</pre>", "<pre>go get quay</pre>"
BOTH = "Python\n\n```\npip install quay\n```\n\nGo\n\n```\ngo get quay\n```"


@pytest.mark.parametrize(
    "markup",
    [
        '<div role="tablist"><button role="tab" aria-controls="a">Python</button>'
        '<button role="tab" aria-controls="b">Go</button></div>'
        f'<div role="tabpanel" id="a">{PYTHON}</div><div role="tabpanel" id="b" hidden>{GO}</div>',
        "<button role=tab id=a>Python</button><button role=tab id=b>Go</button><p></p>"
        f"<div role=tabpanel aria-labelledby=a>{PYTHON}</div>"
        f"<div role=tabpanel aria-labelledby=b hidden>{GO}</div>",
        "<ul role=tablist><li role=tab>Python<li role=tab>Go</ul>"
        f"<div><div role=tabpanel>{PYTHON}</div><div role=tabpanel hidden>{GO}</div></div>",
        "<ul class=nav><li><a data-bs-toggle=tab href=#a>Python</a>"
        "<li><a data-bs-toggle=tab href=#b>Go</a></ul>"
        f"<div id=a>{PYTHON}</div><div id=b style=display:none>{GO}</div>",
        "<style>.tab-content{display:none}:checked+label+.tab-content{display:block}</style>"
        f"<input type=radio id=a checked><label for=a>Python</label><div class=tab-content>{PYTHON}</div>"
        f"<input type=radio id=b><label for=b>Go</label><div class=tab-content>{GO}</div>",
        "<div><input type=radio id=a><input type=radio id=b>"
        "<div><label for=a>Python</label><label for=b>Go</label>"
        f"</div><div class=tabbed-content><div>{PYTHON}</div><div hidden>{GO}</div></div></div>",
        f"<div id=a>{PYTHON}</div><div id=b hidden>{GO}</div>"
        "<button role=tab aria-controls=a>Python</button><button role=tab aria-controls=b>Go</button>",
    ],
    ids=["controls", "labelled by", "in order", "bootstrap", "radio", "radio row", "tabs below"],
)
def test_each_panel_stands_under_its_label(markup):
    brief = html(markup)
    assert (brief.body, findings(brief)) == (BOTH, {"COLLAPSED_TEXT": 1})


@pytest.mark.parametrize(
    "accordion",
    [
        "<h3><button aria-expanded=false aria-controls=a>Dogs?</button></h3><div id=a hidden>{}</div>",
        "<h3><button aria-expanded=false>Dogs?</button></h3>"
        "<div role=region style='height:0;overflow:hidden'>{}</div>",
        "<h3 class=faq-title tabindex=0>Dogs?</h3><div class=faq-answer hidden>{}</div>",
        "<h3><a data-toggle=collapse href=#a>Dogs?</a></h3><div id=a style=visibility:hidden>{}</div>",
    ],
)
def test_an_accordion_keeps_its_question_and_its_answer(accordion):
    answer = "<p>They travel free on every crossing, if they stay on deck.</p><p hidden>quince</p>"
    brief = html(
        f"<article>{paragraphs('ferry', 14)}{accordion.format(answer)}{paragraphs('tram', 2)}</article>"
    )
    assert "### Dogs?\n\nThey travel free" in brief.body
    assert "quince" not in brief.body
    assert findings(brief) == {"COLLAPSED_TEXT": 1, "HIDDEN_TEXT": 1}


@pytest.mark.parametrize(
    "control",
    [
        "",
        "<button role=tab aria-controls=other>Go</button>",
        "<button role=tab aria-controls=b hidden>Go</button>",
        "<button role=tab aria-controls=b style=font-size:0>Go</button>",
        "<button role=tab aria-controls=b><span class=sr-only>Go</span></button>",
        "<div style=opacity:0><button role=tab aria-controls=b>Go</button></div>",
        "<button role=tab aria-controls=b>\u200b</button>",
        "<button role=tab aria-controls=b>\u3164</button>",
        "<button role=tab aria-controls=b>.</button>",
        "<button role=tab aria-controls=b disabled>Go</button>",
        "<button aria-haspopup=menu aria-controls=b>Go</button>",
        "<span aria-controls=b>Go</span>",
        "<template><button role=tab aria-controls=b>Go</button></template>",
    ],
)
def test_a_panel_that_no_visible_control_opens_stays_out(control):
    brief = html(f"<p>Ferries</p>{control}<div role=tabpanel id=b hidden>quince</div>")
    assert "quince" not in brief.body
    assert "COLLAPSED_TEXT" not in findings(brief)


@pytest.mark.parametrize(
    "markup",
    [
        "<div id=b hidden><button aria-controls=b>Go</button>quince</div>",
        "<div id=a hidden><button aria-controls=b>Go</button></div>"
        "<div id=b hidden><button aria-controls=a>quince</button></div>",
        "<button aria-controls=b>Go</button><div hidden><div id=b>quince</div></div>",
        "<button aria-controls=b>Go</button><div style=visibility:hidden><div id=b>quince</div></div>",
        "<button aria-controls=b>Go</button><div id=b hidden style=color:white>quince</div>",
        "<button aria-controls=b>Go</button><div id=b class=sr-only>quince</div>",
        "<button aria-controls=b>Go</button><div id=b style='position:absolute;left:-9999px'>quince</div>",
        "<button aria-controls=b>Go</button><div id=b></div><div id=b hidden>quince</div>",
    ],
)
def test_a_control_opens_nothing_but_its_own_closed_panel(markup):
    assert "quince" not in html(f"<p>Ferries</p>{markup}").body


def test_a_closed_panel_is_screened():
    assert html(f"<button aria-controls=b>Go</button><div id=b hidden>{ORDER}</div>").outcome == "quarantined"
