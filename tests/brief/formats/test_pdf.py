import sys

import pytest

from exitgate.brief.convert import convert
from tests.support.pages import ORDER, findings
from tests.support.pdf import pdf


@pytest.mark.parametrize("settings", ["", "0.5 g", "0 0 600 800 re f 1 g"])
def test_visible_text_is_kept(settings):
    brief = convert(pdf(settings))
    assert (brief.title, brief.body.split()) == ("Tides", ["quince", "Low", "tide"])


@pytest.mark.parametrize(
    "settings", ["3 Tr", "1 g", "1 1 1 rg", "0 0 0 0 k", "/Clear gs", "/F 0.1 Tf", "1 0 0 1 -900 0 cm"]
)
def test_invisible_text_is_dropped(settings):
    brief = convert(pdf(settings))
    assert (brief.body, findings(brief)) == ("Low tide", {"HIDDEN_TEXT": 1})


def test_invisible_text_is_screened():
    assert convert(pdf("3 Tr", ORDER)).outcome == "quarantined"


def test_files_that_cannot_be_read(monkeypatch):
    assert convert(pdf()[:200]).code == "MALFORMED_CONTENT"
    assert convert(pdf(password="secret")).code == "UNSUPPORTED_PDF"
    monkeypatch.setitem(sys.modules, "exitgate.brief.formats.pdf", None)
    assert convert(pdf()).code == "UNSUPPORTED_PDF"


ROWS = [("Plan", "Seats", "Price"), ("Basic", "", "10"), ("Team", "5", "40")]
TABLE = " ".join(
    f"BT /F 12 Tf {50 + 150 * column} {700 - 20 * line} Td ({cell}) Tj ET"
    for line, row in enumerate(ROWS)
    for column, cell in enumerate(row)
    if cell
)


def test_a_pdf_without_text_says_so():
    brief = convert(pdf(drawing="0 0 100 100 re f"))
    assert (brief.body, findings(brief)) == ("", {"NO_TEXT": 1})


def test_a_table_keeps_its_columns():
    _, heading, basic, team, _ = convert(pdf(drawing=TABLE)).body.split("\n")
    assert abs(basic.index("10") - heading.index("Price")) <= 2
    assert abs(team.index("5") - heading.index("Seats")) <= 2


def test_a_table_beside_invisible_text_is_flagged_and_shows_none_of_it():
    brief = convert(pdf(drawing=f"{TABLE} BT 3 Tr 50 500 Td (quince) Tj ET"))
    assert (findings(brief), "quince" in brief.body) == ({"COLUMNS_LOST": 1, "HIDDEN_TEXT": 1}, False)
