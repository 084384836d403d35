import pytest

from exitgate.authoring import lint as module
from exitgate.authoring.lint import lint
from tests.support.policies import policy_from


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("allow: [a.test, A.test.]", "allow[1]: a.test: shadowed by allow[0]"),
        ("allow: ['*.a.test', x.y.a.test]", "shadowed by allow[0]"),
        ("allow: ['*.a.test', '*.b.a.test']", "shadowed by allow[0]"),
        ("allow: [a.test/*/x, a.test/b/x/y]", "shadowed"),
        ("allow: [8.8.8.0/24, 8.8.8.8]", "shadowed"),
        ("allow: [a.test, {host: a.test, paths: [/x], deliver: text}]", "its `deliver` never applies"),
        ("{allow: [x.a.test], deny: ['*.a.test']}", "deny always wins"),
        ("{deny: [a.test], profiles: {p: {allow: [a.test]}}}", "p.allow[0]: a.test: shadowed by deny[0]"),
        ("allow: [x.a.test, {host: '*.a.test', paths: [/p], capture: true}]", "another `capture`"),
        ("allow: ['*.a.test/p', {host: x.a.test, limits: {redirects: 1}}]", "another `limits`"),
        ("allow: ['*.github.io']", "shared hosting"),
        ("allow: ['*.amazonaws.com']", "shared hosting at s3.amazonaws.com"),
        ("{presets: [github-read], allow: [github.com]}", "admits every method"),
        ("allow: [{host: a.test, git: {push: any}}]", "any repository"),
        ("allow: [{host: a.test, methods: [GET], mcp: {}}]", "needs POST"),
        ("allow: [a.test, {host: a.test, model: any}]", "admits what `model` would refuse"),
        (
            "allow: [{host: a.test, mcp: {}}, {host: a.test, methods: [POST]}]",
            "admits what `mcp` refuses in allow[0]",
        ),
        (
            "allow: [{host: a.test, methods: [POST]}, {host: a.test, mcp: {}}]",
            "`mcp` would refuse in allow[1]",
        ),
        ("allow: [{host: a.test, model: any}, a.test/v1/messages]", "admits what `model` refuses"),
        (
            "allow: [{host: a.test, graphql: {query: [me]}}, {host: a.test, methods: [GET]}]",
            "admits what `graphql` refuses",
        ),
        ("allow: ['*']", "write methods"),
        ("allow: [{host: '*', methods: [GET, POST]}]", "write methods"),
        ("allow: [10.0.0.5]", 'private_addresses: ["10.0.0.5/32"]'),
        ("allow: ['localhost:8080']", "private_addresses"),
        ("allow: [{host: 10.0.0.5, private_addresses: ['fc00::/7']}]", "private_addresses"),
        ("allow: [169.254.169.254]", "always refused"),
    ],
)
def test_warns(text, words):
    (finding,) = lint(policy_from(text))
    assert finding.level == "warning"
    assert words in finding.message


@pytest.mark.parametrize(
    "text",
    [
        "allow: ['*.a.test', a.test, xa.test]",
        "allow: [x.a.test, '*.a.test']",
        "allow: [{host: a.test, git: read}, {host: a.test, paths: [/x], git: {push: any}}]",
        "{presets: [github-read], allow: [{host: github.com, paths: [/a/b], git: {push: any}}]}",
        "allow: ['*.wikipedia.org', '*.sts.amazonaws.com']",
        "allow: [{host: a.test, model: any}, a.test/v1/files]",
        "allow: [{host: a.test, methods: [GET]}, {host: a.test, graphql: {query: any}}]",
        "allow: [a.test/x, a.test/xy]",
        "allow: [a.test, 'a.test:8443']",
        "allow: [{host: a.test, methods: [GET]}, a.test]",
        "allow: [{host: a.test, query: none}, a.test]",
        "allow: [{host: a.test, methods: [GET], deliver: text}, {host: a.test, methods: [POST]}]",
        "allow: [{host: a.test, paths: [/x], deliver: text}, a.test/y]",
        "allow: [{host: '*', methods: [GET, HEAD]}, {host: 8.8.8.8, methods: [GET]}]",
        "allow: [{host: 10.0.0.5, private_addresses: [10.0.0.0/8]}]",
        "{allow: ['*.a.test'], deny: [x.a.test, {methods: [DELETE]}]}",
    ],
)
def test_is_silent(text):
    assert lint(policy_from(text)) == []


def test_an_exception_in_front_of_a_wider_rule_is_only_a_note():
    (finding,) = lint(policy_from("allow:\n- {host: x.a.test, deliver: text}\n- '*.a.test'"))
    assert finding.level == "note"
    assert finding.where.endswith("policy.yaml:3")


@pytest.mark.parametrize("rule", ["h{}.test", "a.test/p{}", "a.test:1{}"])
def test_comparisons_grow_with_the_rules_and_not_their_square(monkeypatch, rule):
    compared = []
    monkeypatch.setattr(module, "_covers", lambda *pair: compared.append(pair))
    lint(policy_from({"allow": ["*.test", *map(rule.format, range(500))]}))
    assert 500 <= len(compared) <= 500 * (module.MAX_NEIGHBOURS + 1)
