import hashlib
import json
from urllib.parse import urlencode

import pytest
from graphql import build_schema, graphql_sync
from hypothesis import given
from hypothesis import strategies as st

from exitgate.protocols import graphql
from exitgate.protocols.operation import Unreadable
from tests.support.messages import message, said, seeded

SCHEMA = build_schema("type Query {a: Int, b: Int, c: Int} type Mutation {a: Int, b: Int, c: Int}")
TWO = "query Read {a} mutation Write {b}"


def get(**parameters):
    return message(path=f"/graphql?{urlencode(parameters, doseq=True)}", method="GET")


def persisted(query):
    return {"persistedQuery": {"version": 1, "sha256Hash": hashlib.sha256(query.encode()).hexdigest()}}


@seeded
@given(st.data())
def test_the_reader_names_just_the_fields_that_a_server_runs(data):
    fragments = []

    def selections(kind, depth):
        parts = []
        for shape in data.draw(st.lists(st.integers(0, 3 if depth else 1), min_size=1, max_size=3)):
            if shape < 2:
                field = data.draw(st.sampled_from("abc"))
                parts.append(f"c_{field}: {field} # b\n" if shape else field)
                continue
            inner = f"on {kind} {selections(kind, depth - 1)}"
            parts.append(f"... {inner}" if shape == 2 else f"...F{len(fragments)}")
            fragments.extend([f"fragment F{len(fragments)} {inner}"] if shape == 3 else [])
        return "{" + " ".join(parts) + "}"

    query = f"query Query {selections('Query', 2)} mutation Mutation {selections('Mutation', 2)}"
    query, chosen = " ".join([query, *fragments]), data.draw(st.sampled_from(["Query", "Mutation"]))
    ran = set()
    result = graphql_sync(
        SCHEMA, query, operation_name=chosen, field_resolver=lambda _, info: ran.add(info.field_name)
    )
    assert not result.errors
    read = graphql.read(message({"query": query, "operationName": chosen}))
    assert set(said(read)) == {f"graphql {chosen.lower()} {field}" for field in ran}


@pytest.mark.parametrize(
    ("request_", "operations"),
    [
        (message([{"query": "{a}"}, {"query": "mutation {a: b}"}]), ["query a", "mutation b"]),
        (message({"query": "{a {b}}", "operationName": None, "variables": {"a": 1, "A": 2}}), ["query a"]),
        (message({"query": "subscription {a @skip(if: true)}"}), ["subscription a"]),
        (message({"query": "{...F} fragment F on Query {a ...F}"}), ["query a"]),
        (message({"query": '{a(x: "#\u2028", y: """ # \\""" \r""")}\r\n'}), ["query a"]),
        (message({"query": "{a}", "extensions": persisted("{a}")}), ["query a"]),
        (message("mutation {b}", content_type="application/graphql"), ["mutation b"]),
        (get(query=TWO, operationName="Write"), ["mutation b"]),
    ],
)
def test_what_is_read(request_, operations):
    assert said(graphql.read(request_)) == [f"graphql {each}" for each in operations]


@pytest.mark.parametrize(
    "request_",
    [
        message([]),
        message({"query": TWO}),
        message({"query": TWO, "operationName": "Other"}),
        message({"query": TWO, "operationName": "Read", "operationname": "Write"}),
        message({"query": TWO, "operationName": "Read"}, "/?operation_name=Write"),
        message({"query": "query A {a} mutation A {b}", "operationName": "A"}),
        message({"query": "{...F} fragment F on Query {a} fragment F on Query {b}"}),
        message({"query": "{...F}"}),
        message({"query": "{}"}),
        message({"query": "{a #\u2028 b\n}"}),
        message({"query": "{a" * 150 + "}" * 150}),
        message({"query": "{a" * 5000 + "}" * 5000}),
        message({"query": "{a}"}, "/?query=mutation{b}"),
        message({"query": "{a}"}, "/?doc_id=1"),
        message({"query": "{a}", "documentId": "1"}),
        message({"query": "{a}", "extensions": {"operationId": "1"}}),
        message({"query": "{a}", "extensions": persisted("mutation {b}")}),
        message({"extensions": persisted("{a}")}),
        message("query={a}", content_type="application/x-www-form-urlencoded"),
        message({"query": "mutation {b}"}, "/?query={a}", method="GET"),
        get(query=["{a}", "mutation {b}"]),
        get(query=TWO, operationName="Read", OPERATIONNAME="Write"),
        get(query="{a}", extensions=json.dumps(persisted("{b}"))),
        get(query="{a}", **{"extensions[persistedQuery][sha256Hash]": "1"}),
        get(),
    ],
)
def test_what_is_refused(request_):
    with pytest.raises(Unreadable):
        graphql.read(request_)


def test_messages_of_a_websocket():
    def read(**frame):
        return said(graphql.read_frame(json.dumps(frame).encode()))

    assert read(type="connection_init", payload={"token": "a"}) == []
    assert read(type="start", id="1", payload={"query": "mutation {b}"}) == ["graphql mutation b"]
    for frame in ({"type": "other"}, {"type": "ping", "Type": "subscribe"}, {"type": "subscribe"}):
        with pytest.raises(Unreadable):
            read(**frame)
