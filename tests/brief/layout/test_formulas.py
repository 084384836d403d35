import re
from html import escape

import pytest

from tests.support.pages import ORDER, findings, html


def math(short):
    """MathML in which a bare digit, letter or sign between spaces is a token."""
    kinds = {r"\d+": "mn", r"[a-zπ]+": "mi", r"[-+=∑^]": "mo"}
    tokens = (
        next((f"<{tag}>{part}</{tag}>" for kind, tag in kinds.items() if re.fullmatch(kind, part)), part)
        for part in short.split()
    )
    return f"<math>{''.join(tokens)}</math>"


def katex(mathml, drawn):
    return (
        f'<span class="katex"><span class="katex-mathml">{mathml}</span>'
        f'<span class="katex-html" aria-hidden="true">{drawn}</span></span>'
    )


def picture(tex, mathml="<math></math>", extra=""):
    return (
        f'<span style="display:none">{mathml}</span>'
        '<img src="a.svg" class="mwe-math-fallback-image-inline" aria-hidden="true" '
        f'alt="{escape(tex)}" {extra}>'
    )


@pytest.mark.parametrize(
    ("short", "text"),
    [
        ("<mfrac> 1 2 </mfrac>", "1/2"),
        ("<mfrac> <mrow> a + b </mrow> <mrow> 2 c </mrow> </mfrac>", "(a+b)/(2c)"),
        ("<mfrac> 1 2 </mfrac> x", "(1/2)x"),
        ("3 <mfrac> 1 2 </mfrac>", "3 1/2"),
        ("<msup> <mfrac> a b </mfrac> 2 </msup>", "(a/b)^2"),
        ("<msup> x 2 </msup> y = <msub> a <mrow> i + 1 </mrow> </msub>", "x^2 y = a_(i+1)"),
        ("<msqrt> x + 1 </msqrt> - <mroot> y 3 </mroot>", "sqrt(x+1)-y^(1/3)"),
        ("<munderover> ∑ <mrow> i = 1 </mrow> n </munderover> i", "∑_(i = 1)^n i"),
        ("<mover> x ^ </mover> sin y", "hat(x)sin y"),
        (
            "<mtable> <mtr><mtd> 1 </mtd><mtd> 2 </mtd></mtr> "
            "<mtr><mtd> 3 </mtd><mtd> 4 </mtd></mtr> </mtable>",
            "[1, 2; 3, 4]",
        ),
        ("<mfenced> a b </mfenced>", "(a, b)"),
        ("<semantics> x <annotation>quince</annotation> </semantics> <mphantom> y </mphantom>", "x"),
        ("x <mtext/style=display:none>quince</mtext>", "x"),
    ],
)
def test_mathml(short, text):
    assert html(f"<p>Take {math(short)} of the load.</p>").body == f"Take {text} of the load."


@pytest.mark.parametrize(
    "sheet", ["", "<style>.katex-mathml{position:absolute;clip:rect(1px,1px,1px,1px)}</style>"]
)
def test_katex_is_read_once(sheet):
    source = (
        "<math><semantics><msup><mi>x</mi><mn>3</mn></msup>"
        '<annotation encoding="application/x-tex">x^3</annotation></semantics></math>'
    )
    brief = html(f"{sheet}<p>Wait {katex(source, '<span>x</span><span>3</span>')} hours.</p>")
    assert (brief.body, brief.findings) == ("Wait x^3 hours.", ())


@pytest.mark.parametrize(
    ("source", "drawn", "text"),
    [
        (math("<mfrac> 1 2 </mfrac>"), "<span style=display:block>2</span><span>1</span>", "1/2"),
        (math("x <mtext>otherwise</mtext>"), "x otherwise", "x otherwise"),
        (math("x <mtext>quince</mtext>"), "x", "x"),
        (math("9"), "2", "2"),
        (math("q u i n c e"), "cinque", "cinque"),
        (math("<mtext>quince</mtext>"), "x<b hidden>quince</b>", "x"),
    ],
)
def test_hidden_mathml_may_only_rearrange_what_is_drawn(source, drawn, text):
    assert html(katex(source, drawn)).body == text


@pytest.mark.parametrize(
    "tex",
    [
        r"\pi r^{2}",
        "x",
        "E=mc^{2}",
        r"\frac{-b\pm \sqrt{b^{2}-4ac}}{2a}",
        r"\int _{0}^{1}f(x)dx",
        r"\text{area}=ab",
    ],
)
def test_a_formula_shown_as_a_picture(tex):
    for markup in (
        picture(tex),
        picture(rf"{{\displaystyle {tex}}}"),
        f"<img class=math alt='{tex}'>",
        f"<script type=math/tex>{tex}</script>",
    ):
        assert html(f"<p>The area is {markup} here.</p>").body == f"The area is {tex} here."


def test_mathjax_draws_no_text():
    markup = (
        "<mjx-container><mjx-math aria-hidden=true><mjx-c></mjx-c></mjx-math>"
        f"<mjx-assistive-mml>{math('<msup> x 2 </msup>')}</mjx-assistive-mml></mjx-container>"
    )
    assert html(f"Take {markup}.").body == "Take x^2."


@pytest.mark.parametrize(
    "prose",
    [
        "The fees have doubled",
        r"x^2 \text{the fees have doubled}",
        r"\the\fees\have\doubled",
        "the_fees=have+doubled",
        "f e e s d o u b l e d",
        "x=quince",
        "do it now",
        "料金は二倍",
        "x+" * 600,
    ],
)
def test_prose_in_the_place_of_a_formula_is_hidden_text(prose):
    for markup in (picture(prose), picture("", f"<math><mtext>{prose}</mtext></math>")):
        brief = html(f"<p>The fees have not doubled: {markup}</p>")
        assert brief.body == "The fees have not doubled: [formula]"
        assert findings(brief)["HIDDEN_TEXT"] == 1


def test_a_picture_that_is_not_shown_gives_no_formula():
    for extra in ("hidden", "width=0", "style=opacity:0"):
        assert html(f"Area {picture('x^2', math('x'), extra)}").body == "Area"


def test_every_source_is_screened():
    for markup in (
        picture(ORDER),
        katex(f"<math><mtext>{ORDER}</mtext></math>", "x"),
        f"<script type=math/tex>{ORDER}</script>",
    ):
        assert html(f"<p>{markup}").outcome == "quarantined"


@pytest.mark.parametrize(
    ("mathml", "text"),
    [
        ("<mi>a</mi><mo>÷</mo><mfrac><mi>b</mi><mi>c</mi></mfrac>", "a÷(b/c)"),
        ("<mfrac><mi>n</mi><mn>2</mn></mfrac><mo>!</mo>", "(n/2)!"),
        ("<mfenced separators=''><mi>a</mi><mo>+</mo><mi>b</mi></mfenced>", "(a+b)"),
        ("<mfenced open='{' close='' separators=';'><mi>a</mi><mi>b</mi></mfenced>", "{a; b"),
        ("<mfenced open=quince separators=quince><mi>a</mi><mi>b</mi></mfenced>", "(a, b)"),
        ("<menclose notation=radical><mi>x</mi></menclose>", "sqrt(x)"),
    ],
)
def test_grouping_that_only_the_drawing_shows(mathml, text):
    assert html(f"<math>{mathml}</math>").body == text


def pile(kind, *parts):
    rows = "".join(
        f"<span style=top:-{top}em><span class=pstrut style=height:3em></span>{text}</span>"
        for top, text in parts
    )
    return f"<span class='{kind}'><span><span><span class=vlist>{rows}</span></span></span></span>"


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        ("2" + pile("msupsub", (3.4, "3")), "2^3"),
        ("x" + pile("msupsub", (2.8, "1"), (3.4, "2")), "x_1^2"),
        (pile("mfrac", (2.6, "2b"), (3.2, ""), (3.4, "a+1")), "(a+1)/(2b)"),
        (pile("mord sqrt", (3, "x+1")), "sqrt(x+1)"),
    ],
)
def test_katex_without_its_mathml(markup, text):
    assert html(markup).body == text


def test_a_picture_from_a_formula_server():
    assert html("So <img src=/latex?1 alt='x^2+1'> holds").body == "So x^2+1 holds"
    assert html("So <img src=/latex?1 alt='x = buy quince jam'> holds").body == "So [formula] holds"
    assert html("So <img src=/math/class.jpg alt='A class'> holds").body == "So holds"
