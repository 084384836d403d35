"""The credentials that are known by their shape, and where one stands in plain bytes.

Only formats with a prefix of their own are listed. Guessing from entropy or from a variable's name would
refuse ordinary source code, and a JWT is as often a signed link as a login.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ahocorasick_rs import BytesAhoCorasick

PRIVATE_KEY = "private-key"
GOOGLE_KEY = "google-api-key"
MAX_MATCH_BYTES = 512
"""Any credential is recognised within this many bytes of its start."""


class Format(NamedTuple):
    """`pattern` is tried wherever one of the `prefixes` begins."""

    kind: str
    prefixes: list[bytes]
    pattern: re.Pattern[bytes]


def _token(kind: str, prefixes: str, rest: str, *, not_after: str = "") -> Format:
    before = f"(?<!{not_after})" if not_after else ""
    pattern = f"{before}(?:{'|'.join(map(re.escape, prefixes.split()))})(?P<secret>{rest})"
    return Format(kind, prefixes.encode().split(), re.compile(pattern.encode()))


# Programs mention the first line of a key, so key material must follow it. A form has + for each space.
_PEM = re.compile(
    rb"---[- ]BEGIN[ +](?:[A-Z0-9]{1,12}[ +]){0,3}PRIVATE[ +]KEY(?:[ +]BLOCK)?[- ]----"
    rb"(?:(?!----).){0,256}?(?<![A-Za-z0-9+/])(?P<secret>[A-Za-z0-9+/]{40,80})",
    re.DOTALL,
)
_PUTTY = re.compile(rb"Private-Lines: [0-9]{1,3}\s{1,2}(?P<secret>[A-Za-z0-9+/]{40,80})")
# A signed URL or form shows its key's id, which gives nothing away.
_AWS = re.compile(
    rb"(?<![A-Z0-9])(?<!Credential=)(?<!Credential%3D)(?<!AccessKeyId=)(?<!AccessKeyId%3D)"
    rb"A[KS]IA(?P<secret>[A-Z0-9]{16})(?![A-Za-z0-9+]|(?:/|%2F|\\/)[0-9]{8})"
)

FORMATS = (
    Format(PRIVATE_KEY, [b"----BEGIN", b"--- BEGIN"], _PEM),
    Format(PRIVATE_KEY, [b"Private-Lines:"], _PUTTY),
    _token(PRIVATE_KEY, "AGE-SECRET-KEY-1", "[A-Z0-9]{58}"),
    Format("aws-access-key", [b"AKIA", b"ASIA"], _AWS),
    _token(
        "aws-secret-key",
        "aws_secret_access_key AWS_SECRET_ACCESS_KEY SecretAccessKey",
        r"[\"' +]{0,4}[=:][\"' +]{0,4}[A-Za-z0-9+/]{40}(?![A-Za-z0-9+/])",
    ),
    _token("anthropic-key", "sk-ant-", r"[a-z]{3,8}[0-9]{2}-[\w-]{40,200}"),
    _token("azure-storage-key", "AccountKey=", "[A-Za-z0-9+/]{86}=="),
    _token("databricks-token", "dapi", "[a-f0-9]{32}(?![A-Za-z0-9])", not_after="[A-Za-z0-9]"),
    _token("digitalocean-token", "dop_v1_ doo_v1_ dor_v1_", "[a-f0-9]{64}"),
    _token("docker-token", "dckr_pat_ dckr_oat_", r"[\w-]{27,64}"),
    _token("github-token", "ghp_ gho_ ghu_ ghs_ ghr_", "[A-Za-z0-9]{36,200}"),
    _token("github-token", "github_pat_", r"[A-Za-z0-9]{22}\w{40,200}"),
    _token("gitlab-token", "glpat- gldt- glrt- glptt- gloas-", r"[\w-]{20,200}(?:\.[\w.]{1,40})?"),
    # Four letters turn up by chance in any large image in base64, so this key must stand alone.
    _token(GOOGLE_KEY, "AIza", r"[\w-]{35}(?![\w+/-])", not_after=r"[\w-]"),
    _token("google-oauth-secret", "GOCSPX-", r"[\w-]{28}"),
    _token("google-oauth-token", "ya29.", r"(?:c\.)?[\w-]{60,2000}"),
    _token("grafana-token", "glsa_", "[A-Za-z0-9]{32}_[a-f0-9]{8}"),
    _token("groq-key", "gsk_", "[A-Za-z0-9]{52}", not_after=r"[\w-]"),
    _token("huggingface-token", "hf_", r"[A-Za-z0-9]{34}(?![\w-])", not_after=r"[\w-]"),
    _token("linear-key", "lin_api_", "[A-Za-z0-9]{40}"),
    _token("npm-token", "npm_", r"[A-Za-z0-9]{36}(?![\w-])"),
    _token("openai-key", "sk-proj- sk-svcacct- sk-admin-", r"[\w-]{40,300}"),
    _token("openai-key", "sk-", r"[A-Za-z0-9]{48}(?![\w-])", not_after=r"[\w-]"),
    _token("openrouter-key", "sk-or-v1-", "[a-f0-9]{64}"),
    _token("pypi-token", "pypi-AgE", r"[\w-]{50,1000}"),
    _token("rubygems-key", "rubygems_", "[a-f0-9]{48}"),
    _token("sendgrid-key", "SG.", r"[\w-]{22}\.[\w-]{43}"),
    _token("shopify-token", "shpat_ shpca_ shppa_ shpss_", "[a-fA-F0-9]{32}"),
    _token("slack-token", "xoxb- xoxp- xoxa- xoxs- xapp-1-", r"(?:[A-Z0-9]{8,14}-){1,3}[A-Za-z0-9]{20,80}"),
    _token("stripe-key", "sk_live_ rk_live_", "[A-Za-z0-9]{24,200}"),
    _token("vault-token", "hvs. hvb.", r"[\w-]{90,1000}"),
)

PREFIXES = [prefix for each in FORMATS for prefix in each.prefixes]
_FORMAT_OF = [each for each in FORMATS for _ in each.prefixes]
_AUTOMATON = BytesAhoCorasick(PREFIXES)
# What manuals show in a credential's place. The last is the published key of Azure's storage emulator.
_EXAMPLE = re.compile(rb"[xX]{8}|EXAMPLE|(?i:your[_-][a-z]{3})|Eby8vdM02xNOcqFl")


class Found(NamedTuple):
    kind: str
    start: int
    end: int


def find(data: bytes) -> Iterator[Found]:
    """Yield the credentials that stand in `data` as they are, without overlaps."""
    end = 0
    for index, start, _ in _AUTOMATON.find_matches_as_indexes(data, overlapping=True):
        kind, _, pattern = _FORMAT_OF[index]
        if start >= end and (match := pattern.match(data, start)):
            end = match.end()
            if not _EXAMPLE.search(match["secret"]):
                yield Found(kind, start, end)
