from hypothesis import given, settings
from hypothesis import strategies as st
from mitmproxy import http

from exitgate_addons.engine.heads import Headers, copy_of

NAMES = st.sampled_from([b"a", b"A", b"Host", b"host", b"\xff", "É".encode(), "é".encode()])


@settings(derandomize=True)
@given(st.lists(st.tuples(NAMES, st.binary(max_size=3)), max_size=5), NAMES)
def test_headers_are_found_as_mitmproxy_finds_them(fields, name):
    ours, theirs = Headers(fields), http.Headers(fields)

    for key in (name, name.decode(errors="surrogateescape")):
        assert (ours.get(key, "none"), key in ours) == (theirs.get(key, "none"), key in theirs)


def test_a_copied_head_is_whole_and_independent():
    original = http.Request.make("GET", "http://ok.test/", headers={"A": "1"})
    twin = copy_of(original)

    assert twin.get_state() == original.get_state()
    twin.headers["A"], twin.path = "2", "/changed"
    assert (original.headers["A"], original.path) == ("1", "/")
