import posixpath
from urllib.parse import unquote, urljoin

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from exitgate.policy.paths import parse_prefix, query_names, read_path


@pytest.mark.parametrize(
    ("prefix", "path", "admitted"),
    [
        ("/", "/anything/../at/all", True),
        ("/a", "/a", True),
        ("/a/", "/a", True),
        ("/a", "/a/x/../y;v=1", True),
        ("/a", "/ab", False),
        ("/a", "/A", False),
        ("/a", "/%61", False),
        ("/a", "/b/../a", False),
        ("/a", "/a/%2e%2e/b", False),
        ("/a", "/a/%252e%252e/b", False),
        ("/a", "/a/..;/b", False),
        ("/a", "/a/..\\b", False),
        ("/a", "/a//../b", False),
        ("/a", "/a/x%2fy/../../b", False),
        ("/a", "/a/..%3f/a", False),
        ("/*/b", "/x/b/c", True),
        ("/*/b", "/x/y/b", False),
        ("/@scope%2fname", "/@scope%2Fname/1.0", True),
        ("/wiki/Köln", "/wiki/K%c3%b6ln", True),
    ],
)
def test_an_allowed_path_matches_in_every_reading(prefix, path, admitted):
    assert parse_prefix(prefix).admits(read_path(path)) is admitted


@pytest.mark.parametrize(
    "path",
    [
        "/admin",
        "/ADMIN/x",
        "/%61dmin",
        "//admin",
        "/x/../admin",
        "/admin/..",
        "/admin;x",
        "/admin.",
        "/admin%00",
        "/.%2fadmin",
    ],
)
def test_a_denied_path_matches_in_any_reading(path):
    assert parse_prefix("/admin").touches(read_path(path))
    assert not parse_prefix("/admins").touches(read_path(path))


@settings(derandomize=True, max_examples=1000, deadline=None)
@given(
    st.lists(st.sampled_from(["/", "/", "a", "b", ".", "..", "%2e", "%2f", "\\", ";"]), max_size=9).map(
        "".join
    )
)
def test_no_admitted_path_resolves_outside_its_prefix(tail):
    path = "/a/" + tail
    resolved = [posixpath.normpath(unquote(path)), posixpath.normpath(path), urljoin("http://h/", path)[8:]]

    if parse_prefix("/a").admits(read_path(path)):
        assert all((each + "/").startswith("/a/") for each in resolved)


def test_query_names():
    assert query_names("a=1&&b&%63=x;d=2&e=1;2&=3") == {"a", "b", "c", "d", "e", ""}
