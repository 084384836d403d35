"""Writes rules and policies as the YAML that a person would."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from exitgate.text.printable import printable

type Fields = dict[str, Any]

_BARE = re.compile(r"(?!(?:null|true|false|yes|no|on|off)$)[a-z/][\w./*-]*", re.ASCII | re.IGNORECASE)
_RULE_LISTS = ("allow", "ask", "deny", "secrets")


class Remarked(NamedTuple):
    """A rule with a comment above it."""

    rule: Fields
    remark: str


def spell(value: object) -> str:
    """Flow-style YAML. Whatever a client chose is quoted unless it is plainly a word."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{spell(key)}: {spell(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(spell, value)) + "]"
    return value if isinstance(value, str) and _BARE.fullmatch(value) else json.dumps(value)


def spell_policy(document: Mapping[str, Any]) -> str:
    return "".join(f"{line}\n" for line in _section(document, ""))


def _section(section: Mapping[str, Any], indent: str) -> Iterator[str]:
    for key, value in section.items():
        if key == "profiles" and value:
            yield "profiles:"
            for name, profile in value.items():
                yield f"  {spell(name)}:{'' if profile else ' {}'}"
                yield from _section(profile, "    ")
        elif key in _RULE_LISTS and value:
            yield f"{indent}{key}:"
            for item in value:
                rule, remark = item if isinstance(item, Remarked) else (item, "")
                if remark:
                    yield f"{indent}  # {printable(remark)}"
                yield f"{indent}  - {spell(rule['host'] if rule.keys() == {'host'} else rule)}"
        else:
            yield f"{indent}{key}: {spell(value)}"
