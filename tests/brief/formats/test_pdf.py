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
