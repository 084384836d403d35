import json

import pytest

from exitgate.config.load import load_policy
from exitgate.errors import ExitgateError
from tests.support.policies import policy_from

CLEAN = "version: 1\nallow:\n  - host: example.com\n    methods: [GET]\nlimits: {response_bytes: 10MB}\n"
AS_DATA = {
    "version": 1,
    "allow": [{"host": "example.com", "methods": ["GET"]}],
    "limits": {"response_bytes": 10**7},
}


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace("\n", "\r").encode("utf-16-be"),
        CLEAN.replace("10MB", "10 MB").replace("[GET]", "get").replace("example.com", "Example.COM."),
        "---\n# ünïcode\n" + CLEAN + "deny:\n",
        json.dumps(AS_DATA, indent="\t"),
    ],
)
def test_the_same_policy_however_it_was_saved_or_typed(saved):
    assert (
        policy_from(saved).digest == policy_from(CLEAN).digest != policy_from(CLEAN + "mode: observe").digest
    )


def test_every_default_of_a_rule_may_be_written_out():
    defaults = "redirects: check, private_terms: refuse, quarantine: withhold, tls: inspect, capture: false"
    written = f"allow: [{{host: a.test, schemes: [http, https], query: any, deliver: raw, {defaults}}}]"

    assert policy_from(written).digest == policy_from("allow: [a.test]").digest


def test_of_several_merged_rules_the_earlier_wins():
    rules = "allow:\n- &a {host: a.test, methods: [GET]}\n- &b {host: b.test, methods: [PUT], paths: [/b]}\n"
    merged, written = "- {<<: [*a, *b], host: c.test}", "- {host: c.test, methods: [GET], paths: [/b]}"

    assert policy_from(rules + merged).digest == policy_from(rules + written).digest


SECRET = "secrets: [{name: a, from_env: EXITGATE_TEST_UNSET, header: X, hosts: [%s]}]"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the file is empty"),
        ("- a.test", ":1: expected keys"),
        ("version: 2", ":1: version: this Exitgate reads version 1"),
        ("allow: []\nalow: []", ":2: alow: unknown key: did you mean 'allow'"),
        ("allow: []\n\nallow: []", ":3: allow: repeats the key on line 1"),
        ("allow:\n  - *.a.test", ":2: not valid YAML .* put a wildcard in quotes"),
        ('{"allow": ["\\ud83d\\ude00.test"]}', ":1: not valid YAML .* write the character itself"),
        ("---\nallow: []\n---\n", ":3: this `---` starts a second document"),
        ("allow: [{host: a.test, <<: [b.test]}]", "<<: unknown key"),
        ("allow:\n\t- a.test", ":2: not valid YAML .* spaces, not tabs"),
        ("allow:\n  - a.test\n  - '*.co.uk'", r":3: allow\[1\].host: anyone can register"),
        ("allow:\n  - host: a.test\n    methods:", ":3: .*methods: has no value"),
        ("allow:\n  - host: a.test\n    methods: []", ":3: .*an empty list matches nothing"),
        ("deny:\n  - methods: [DELTE]", ":2: .*did you mean DELETE"),
        ("deny: [{}]", "needs a host"),
        ("deny:\n  -bad.test", ":1: .*put a space after the dash"),
        ("deny:\n  \u00ad-bad.test", ":1: .*put a space after the dash"),
        ("deny: ['10.0.0.0/8:22']", "a range or a path"),
        ("deny: ['http://10.0.0.0/8']", "a range or a path"),
        ("deny: [{host: a.test, methods: [all]}]", "leave `methods` out"),
        ("```yaml\nallow: []\n```", ":1: .*remove the Markdown fence"),
        ("mode:\u00a0enforce\nallow: []", "no-break spaces"),
        ('{\n// hosts\n"allow": [],\n"deny": []}', "a comment starts with #"),
        ('secrets: [{name: a, from_file: "a\\0", header: X, hosts: [a.test]}]', "is not a file's name"),
        ("allow:\n  - host: a.test\n    tls: tunnel\n    paths: [/a]", ":4: .*paths: cannot be enforced"),
        ("allow: [{host: a.test, tls: tunel}]", "'tunel' should be 'inspect' or 'tunnel'"),
        ("allow: [{host: a.test, paths: ['/a*']}]", "one whole segment"),
        ("allow: [{host: a.test, deliver: text, websocket: true}]", "past `deliver`"),
        ("allow: [{host: a.test, private_addresses: [169.254.169.254]}]", "can never be excepted"),
        ("allow: [{host: a.test, quarantine: flag}]", "no page is converted here"),
        ("allow: [012.0.0.1]", "standard form"),
        ("allow: ['https://a.test/x?y']", "no query"),
        ("limits: {request_bytes: 10M}", "write a size such as"),
        ("presets: [nope]", "unknown preset 'nope': choose from"),
        ("private_terms_file: missing.txt", ":1: private_terms_file: cannot read"),
        (
            "profiles:\n  a: {sources: [10.0.0.0/8]}\n  b: {sources: [10.1.0.0/16]}",
            ":3: .*overlaps 10.0.0.0/8",
        ),
        (SECRET % "a.test", "EXITGATE_TEST_UNSET is not set"),
        (SECRET % "'*'", "only to named hosts"),
        (SECRET % "a.test" + "\nallow: [{host: a.test, tls: tunnel}]", "no secret can be added"),
        ("allow: !!python/object/apply:os.getpid []", "has no meaning here"),
        ("allow: " + "[" * 100_000, "nested more than|nesting depth"),
        ("allow: &a [*a]", "too large once its aliases"),
        (b"allow: [caf\xe9.test]", ":1: this is not UTF-8"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_an_error_names_the_line_and_the_fix(text, message):
    with pytest.raises(ExitgateError, match=message):
        policy_from(text, with_secrets=True)


def test_rules_on_the_command_line():
    texts = ["a.test:8443", "*.b.test", "[2606:4700::1]:443", "8.8.8.0/24", "{host: c.test, methods: [get]}"]

    assert [allow.rule.spelled() for allow in load_policy(None, texts).default.allow] == [
        {"host": "a.test", "ports": [8443]},
        {"host": "*.b.test"},
        {"host": "2606:4700::1", "ports": [443]},
        {"host": "8.8.8.0/24"},
        {"host": "c.test", "methods": ["GET"]},
    ]


def test_a_secrets_value_is_in_neither_the_digest_nor_a_repr(monkeypatch):
    policies = []
    for value in ("first-value", "other-value\n"):
        monkeypatch.setenv("EXITGATE_TEST_UNSET", value)
        policies.append(policy_from(SECRET % "a.test", with_secrets=True))

    assert policies[0].digest == policies[1].digest
    assert policies[1].default.secrets[0].value == b"other-value"
    assert "-value" not in repr(policies)
