import json
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator

from exitgate.authoring.schema import json_schema
from exitgate.config.load import PRESETS
from exitgate.errors import ExitgateError
from tests.support.policies import policy_from

EVERY_KEY = """
version: 1
mode: observe
auth: required
presets: [github-read]
allow:
  - "*.a.test"
  - {host: b.test, schemes: [https], ports: [443], methods: [GET], paths: [/x], query: [page]}
  - {host: ws.test, websocket: true}
  - {host: c.test, limits: {response_bytes: 10MiB, redirects: 3}, redirects: pass, private_terms: ignore}
  - {host: d.test, tls: tunnel, private_addresses: [10.0.0.0/8]}
  - {host: e.test, deliver: text, capture: true, quarantine: flag, query: none}
deny: [f.test, {ports: [25]}]
limits: {request_bytes: unlimited, idle_timeout: 10m}
budget: {requests: 5000, per: 1h, rate: 10/s}
secrets:
  - {name: s, from_env: S, hosts: [b.test, {host: c.test}], header: Authorization, format: "Bearer {secret}"}
profiles:
  reader: {sources: [10.42.0.0/16], allow: [{host: "*", methods: [GET]}]}
"""
FILES = [*PRESETS.glob("*.yaml"), Path(__file__).parents[2] / "config" / "policy.yaml"]
VALIDATOR = Draft202012Validator(json_schema())


def test_is_a_valid_schema_in_strict_json():
    Draft202012Validator.check_schema(json.loads(json.dumps(json_schema(), allow_nan=False)))


@pytest.mark.parametrize(
    "text",
    [
        EVERY_KEY,
        "allow:",
        "{presets: openai, allow: a.test}",
        "allow: [{host: a.test, methods: get, ports: 8443, paths: /x, schemes: https}]",
        *(pytest.param(path.read_text(), id=path.name) for path in FILES),
    ],
)
def test_accepts_what_the_loader_does(text):
    policy_from(text)
    VALIDATOR.validate(yaml.safe_load(text))


@pytest.mark.parametrize(
    "text",
    [
        "alow: [a.test]",
        "mode: watch",
        "allow: [{methods: [GET]}]",
        "allow: [{host: a.test, method: [GET]}]",
        "allow: [{host: a.test, methods: []}]",
        "allow: [{host: a.test, methods: }]",
        "allow: [{host: a.test, ports: [70000]}]",
        "allow: {host: a.test}",
    ],
)
def test_rejects_what_the_loader_does(text):
    with pytest.raises(ExitgateError):
        policy_from(text)
    assert not VALIDATOR.is_valid(yaml.safe_load(text))
