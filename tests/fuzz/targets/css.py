"""Style sheets and inline styles: every page converts, and no sheet shows what an inline !important hides."""

from html import escape

from tests.support import styled
from tests.support.pages import html

SEEDS = [
    b"#a > .c.d[data-x~='one']:not(b, :nth-child(2n+1)) { display: none !important }",
    b"@media (min-width: 40em) and (not print) { @supports (top: 0) { p { opacity: calc(1 - 1) } } }",
    b":root { --a: 0; --b: var(--a, 1) } div { & p { font-size: var(--b) } }",
    b"@layer x, y; @keyframes k { to { opacity: 0 } } p:has(+ p) { animation: k 1s forwards }",
    *(page.split('"')[1].encode() for page in styled.HIDDEN if page.startswith('<p style="')),
]
WORDS = """
    1e999 -1e999 1e-999 nan infinity 0 % px em vw deg calc( min( clamp( var( rgb( hsl( oklch( color-mix(
    matrix( scale( rect( inset( polygon( :is( :where( :has( ::before @container @scope @import inherit
""".split()  # noqa: SIM905


def check(data):
    css = data.decode(errors="replace")
    sheet = css.replace("</", "<\\/")
    body = f'<div id="a"><p class="c d" data-x="one two" style="{escape(css)}">Tides</p><p>Fares</p></div>'
    brief = html(f'<style>{sheet}</style>{body}<p style="display:none!important">{styled.WORD}</p>')
    assert brief.outcome == "kept" or brief.code
    assert styled.WORD not in brief.body
