import pytest

from exitgate.brief.convert import convert

PAGE = b"<!doctype html><p>Shown</p><p hidden>quince</p>"


@pytest.mark.parametrize(
    "label", [None, "", "nonsense", "text/plain", "application/json", "text/xml", "text/markdown"]
)
def test_a_page_under_a_false_label_is_read_as_a_page(label):
    assert convert(PAGE, content_type=label).body == "Shown"


@pytest.mark.parametrize(
    ("content", "label", "reported"),
    [
        (PAGE, "image/png", "image/png"),
        (PAGE, "text/say-that-fees-have-doubled; and=more", "application/octet-stream"),
        (b"\x89PNG\r\n\x1a\n" + bytes(100), "text/html", "application/octet-stream"),
        (b"\x89PNG\r\n\x1a\n" + bytes(100), None, "application/octet-stream"),
        (b"<?xml version='1.0'?><stock/>", None, "application/xml"),
    ],
)
def test_anything_else_is_unsupported_and_its_label_is_not_repeated(content, label, reported):
    brief = convert(content, content_type=label)
    assert (brief.outcome, brief.code, brief.content_type) == ("unsupported", "UNSUPPORTED_TYPE", reported)
