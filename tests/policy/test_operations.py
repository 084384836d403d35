import pytest
from hypothesis import given
from hypothesis import strategies as st

from exitgate.policy.operations import Git, GraphQL, Mcp, Model, matches, rule_fields
from exitgate.protocols.operation import Operation
from tests.support.messages import seeded

AGENT = Git(push=["refs/heads/agent/*"])


@pytest.mark.parametrize(
    ("section", "operation", "permitted"),
    [
        (Git(), "git lfs-download", True),
        (Git(), "git prepare-push", False),
        (Git(), "git lfs-upload", False),
        (AGENT, "git push refs/heads/agent/a/b", True),
        (AGENT, "git push refs/heads/Agent/a", False),
        (AGENT, "git force-push refs/heads/agent/a", False),
        (AGENT, "git delete refs/heads/agent/a", False),
        (AGENT, "git option merge_request.create", False),
        (AGENT, "git lfs-upload", True),
        (AGENT, "git lfs-upload refs/heads/main", False),
        (Git(push="any", force=True), "git delete refs/heads/a", False),
        (Git(push="refs/heads/a", force=True), "git force-push refs/heads/main", False),
        (GraphQL(query="any"), "graphql mutation a", False),
        (GraphQL(query="a"), "graphql query __typename", True),
        (GraphQL(query="a"), "graphql query __schema", False),
        (Mcp(), "mcp initialize", True),
        (Mcp(tools="any"), "mcp prompts/get a", False),
        (Mcp(tools="any"), "mcp admin/reset", False),
        (Mcp(resources="file:///docs/*"), "mcp resources/read file:///docs/a..b", True),
        (Mcp(resources="file:///docs/*"), "mcp resources/read file:///docs/%2e%2E/key", False),
        (Model(), "model remote_fetch url", False),
        (Model(names="small-*"), "model count big", False),
    ],
)
def test_permits(section, operation, permitted):
    assert section.permits(Operation.parse(operation)) is permitted


def test_only_the_star_is_special():
    assert matches(("a?[b]*",), "a?[b]/c")
    assert not matches(("a?[b]*",), "axb")
    assert not matches(("*a" * 30 + "b",), "a" * 4000)


@pytest.mark.parametrize(
    ("operations", "fields"),
    [
        ([], {}),
        (["git read", "git lfs-download"], {"git": "read"}),
        (["git read", "git delete refs/heads/a"], {"git": {"push": ["refs/heads/a"], "delete": True}}),
        (["git prepare-push"], {"git": {"push": []}}),
        (["mcp initialize"], {"mcp": {}}),
        (["model list"], {"model": {"names": []}}),
        (["model call a", "model remote_fetch url"], {"model": {"names": ["a"], "remote_fetch": True}}),
        (["json /a b", "json /a 1"], {"json": {"/a": ["b", 1]}}),
        (["mcp tools/call *"], None),
        (["mcp admin/reset"], None),
        (["git read", "mcp ping"], None),
        (["nonsense"], None),
    ],
)
def test_the_narrowest_key(operations, fields):
    assert rule_fields(operations) == fields


@seeded
@given(
    st.sets(
        st.tuples(st.sampled_from(["query", "mutation"]), st.sampled_from(["a", "ab", "any"])), min_size=1
    )
)
def test_the_narrowest_key_permits_nothing_else(asked):
    section = GraphQL(**rule_fields([Operation("graphql", *each) for each in asked])["graphql"])
    for action in ("query", "mutation", "subscription"):
        for name in ("a", "ab", "any", "b"):
            assert section.permits(Operation("graphql", action, name)) == ((action, name) in asked)
