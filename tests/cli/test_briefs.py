import asyncio
import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from exitgate.brief.model import BriefInput
from exitgate.cli.main import build
from exitgate.errors import ExitgateError
from tests.support.stores import Store, capture

HOSTILE = "\x1b[2J\x9b\u202e"


def add(store, name, client="agent", pending=False, **fields):
    async def main():
        async with store.opened:
            captures = store.captures()
            await captures.put(capture(name, client=client))
            if not pending:
                brief = BriefInput(id=name, final_url=f"https://site.example/{name}", **fields)
                await captures.finish(await captures.claim(), brief.model_dump_json(), brief.outcome)

    asyncio.run(main())


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path)
    add(store, "one", outcome="kept", title=f"Title{HOSTILE}", body=f"# One\n\ntext{HOSTILE}")
    add(store, "two", client=f"other{HOSTILE}", outcome="quarantined", code="ADDRESSES_MODEL")
    return store


def briefs(store, *arguments):
    return CliRunner().invoke(build("briefs"), ["briefs", *store.options(), *arguments])


def test_the_table_and_a_page_are_inert(store):
    table, page = briefs(store).stdout, briefs(store, "one").stdout
    assert "quarantined ADDRESSES_MODEL" in table.splitlines()[2]
    assert "\n\n# One\n\ntext" in page
    assert not set(HOSTILE) - set("[2J") & set(table + page)


@pytest.mark.parametrize(
    ("arguments", "ids"),
    [([], ["one", "two"]), (["--client", "agent"], ["one"]), (["-n", "1"], ["two"]), (["one"], ["one"])],
)
def test_json_lines(store, arguments, ids):
    lines = briefs(store, "--json", *arguments).stdout.splitlines()
    assert [json.loads(line)["id"] for line in lines] == ids


def test_an_id_without_a_brief_is_a_negative_verdict(store):
    add(store, "pending", pending=True)
    for arguments, hint in (
        (["nope"], "No brief"),
        (["pending"], "waits"),
        (["two", "--client", "x"], "No brief"),
    ):
        result = briefs(store, *arguments)
        assert (result.exit_code, result.stdout) == (1, "")
        assert hint in result.stderr


def test_a_mistyped_state_folder_is_not_created(tmp_path):
    assert isinstance(briefs(Store(tmp_path)).exception, ExitgateError)
    assert not list(tmp_path.iterdir())


def test_follow_prints_each_as_it_comes(store):
    command = [sys.executable, "-m", "exitgate", "briefs", *store.options(), "--json", "-f", "-n", "1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            assert json.loads(process.stdout.readline())["id"] == "two"
            add(store, "three", outcome="kept")
            assert json.loads(process.stdout.readline())["id"] == "three"
        finally:
            process.kill()
