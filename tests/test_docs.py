"""The manual stays true to the tree: links lead somewhere, policies load, and tables are whole."""

import re
from pathlib import Path

import pytest

from exitgate.cli.main import COMMANDS
from exitgate.config.source import Source
from exitgate.policy.codes import Code
from exitgate.policy.document import Document

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]}
POLICIES = [
    block
    for text in PAGES.values()
    for block in re.findall(r"```yaml\n(.*?)```", text, re.DOTALL)
    if re.search(r"^(allow|deny|presets|profiles|secrets):", block, re.MULTILINE)
]


def anchors(text):
    headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", PAGES[page]):
        target = (page.parent / name).resolve() if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(PAGES[target]), f"{name}#{anchor}"


@pytest.mark.parametrize("text", POLICIES, ids=range(len(POLICIES)))
def test_example_policies_load(text):
    assert Source(text, "example").validate(Document).model_fields_set


def test_every_code_is_listed_with_its_status():
    rows = re.findall(r"^\| (\d{3}) \| `(\w+)`", PAGES[ROOT / "docs/codes.md"], re.MULTILINE)
    assert {name: int(status) for status, name in rows} == {code.name: code.status for code in Code}


def test_every_command_is_shown():
    shown = set(re.findall(r"exitgate (\w+)", "".join(PAGES.values())))
    assert not {name for names in COMMANDS.values() for name in names} - shown
