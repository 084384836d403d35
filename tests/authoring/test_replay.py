import pytest

from exitgate.authoring.replay import replay
from tests.support.policies import policy_from
from tests.support.traffic import logged

GET = logged("https://a.test/x", "allow", bytes_down=2000)
PUSH = logged("POST https://a.test/r.git/git-receive-pack", "allow", operations=["git push refs/heads/main"])


@pytest.mark.parametrize(
    ("record", "text", "expected"),
    [
        (GET, "allow: [a.test]", None),
        (GET, "allow: [{host: a.test, model: any}]", ("refused", "OPERATION_NOT_ALLOWED", None)),
        (PUSH, "allow: [{host: a.test, git: {push: any}}]", None),
        (
            PUSH,
            "allow: [{host: a.test, git: {push: [refs/heads/a]}}]",
            ("refused", "OPERATION_NOT_ALLOWED", None),
        ),
        (
            PUSH | {"operations": None},
            "allow: [{host: a.test, git: read}]",
            ("refused", "OPERATION_NOT_ALLOWED", None),
        ),
        (
            PUSH | {"operations": None, "decision": "would_deny", "code": "HOST_NOT_ALLOWED"},
            "allow: [{host: a.test, git: {push: any}}]",
            ("relabelled", "HOST_NOT_ALLOWED", "all that it did"),
        ),
        (GET, "allow: [a.test/y]", ("refused", "PATH_NOT_ALLOWED", None)),
        (GET, "{allow: [a.test], deny: [93.184.0.0/16]}", ("refused", "BLOCKED_ADDRESS", None)),
        (GET, "{allow: [a.test], limits: {response_bytes: 1KiB}}", ("refused", "RESPONSE_TOO_LARGE", None)),
        (GET, "{allow: [a.test], auth: required}", ("refused", "AUTH_REQUIRED", None)),
        (GET, "profiles: {p: {sources: [127.0.0.0/8], allow: [a.test]}}", None),
        (GET | {"grant": "g", "profile": "gone"}, "allow: [a.test]", ("refused", "AUTH_REQUIRED", None)),
        (logged("https://a.test/"), "allow: []", ("refused", "HOST_NOT_ALLOWED", None)),
        (logged("https://a.test/"), "allow: [a.test]", ("relabelled", "HOST_NOT_ALLOWED", None)),
        (logged("http://exitgate.internal/policy", "allow"), "allow: []", None),
        (logged("http://a.test/", "deny"), "allow: [a.test]", ("allowed", "HOST_NOT_ALLOWED", "looked up")),
        (
            logged("http://a.test/", "deny", grant="g"),
            "allow: [a.test]",
            ("allowed", "HOST_NOT_ALLOWED", "grant"),
        ),
        (
            logged("CONNECT https://a.test", "deny"),
            "allow: [a.test]",
            ("allowed", "HOST_NOT_ALLOWED", "inside"),
        ),
        (
            logged("CONNECT https://a.test", "allow", kind="tunnel"),
            "allow: [a.test/x]",
            ("refused", "PROTOCOL_NOT_ALLOWED", "inside"),
        ),
        (
            logged("https://a.test/?" + "q" * 3000, "allow"),
            "allow: [{host: a.test, query: [page]}]",
            ("refused", "QUERY_NOT_ALLOWED", "clipped"),
        ),
    ],
)
def test_changes(record, text, expected):
    result = replay([record], policy_from(text))
    assert result.judged == 1
    assert [(change.effect, change.code) for change in result.changes] == ([expected[:2]] if expected else [])
    for change in result.changes:
        assert expected[2] in change.doubt if expected[2] else change.doubt is None


@pytest.mark.parametrize("code", ["OUT_OF_SCOPE", "BUDGET_EXHAUSTED", "PRIVATE_TERM", "HOST_MISMATCH"])
def test_what_the_log_cannot_decide_is_counted_and_not_guessed(code):
    result = replay([logged("https://a.test/", "deny", code=code)], policy_from("allow: [a.test]"))
    assert (result.judged, result.changes, result.skipped) == (0, {}, {code: 1})


READ = "0123456789abcdef01234567"
APPROVED = {"decision": "allow", "approved_by": "someone"}
TIMED_OUT = {"decision": "deny", "code": "APPROVAL_TIMEOUT"}
CLOSED = {"decision": "deny", "code": "READ_UNTRUSTED"}


@pytest.mark.parametrize(
    ("outcome", "after_untrusted", "mode", "expected"),
    [
        (APPROVED, "ask", "enforce", None),
        (TIMED_OUT, "ask", "enforce", None),
        (CLOSED, "deny", "enforce", None),
        (CLOSED | {"decision": "would_deny"}, "ask", "observe", None),
        (APPROVED, "allow", "enforce", ("ask", "allow")),
        (APPROVED, "deny", "enforce", ("ask", "deny")),
        (CLOSED, "allow", "enforce", ("deny", "allow")),
        (CLOSED | {"decision": "would_deny"}, "deny", "enforce", ("would_deny", "deny")),
        # These two were admitted before the client had its mark.
        ({"decision": "allow", "id": READ}, "deny", "enforce", None),
        (CLOSED | {"decision": "abort"}, "deny", "enforce", None),
    ],
)
def test_a_client_that_had_read_untrusted_content_is_judged_as_such(outcome, after_untrusted, mode, expected):
    record = logged("https://a.test/", "allow", untrusted_since=READ) | outcome
    policy = policy_from({"mode": mode, "allow": [{"host": "a.test", "after_untrusted": after_untrusted}]})
    result = replay([record], policy)
    assert result.judged == 1
    assert [change[:2] for change in result.changes] == ([expected] if expected else [])
