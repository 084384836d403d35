"""The policy's JSON Schema. It is for editors: the loader checks more, and forgives letter case."""

import math
from typing import Any

from exitgate.policy.document import Document


def json_schema() -> dict[str, Any]:
    schema = Document.model_json_schema()
    definitions = schema.pop("$defs")
    # pydantic names a definition for each kind of list after its Python type. Those are written in place.
    lists = {
        name: definitions.pop(name) for name in list(definitions) if definitions[name]["type"] == "array"
    }

    def tidy(node: Any) -> Any:
        if isinstance(node, list):
            return [tidy(item) for item in node]
        if not isinstance(node, dict):
            return node
        node = {key: value for key, value in node.items() if key != "default" or _can_be_written(value)}
        if {"type": "null"} in node.get("anyOf", ()):  # A key without a value is an error.
            choices = node.pop("anyOf")
            node |= choices[0] if len(choices) == 2 else {"anyOf": choices[:-1]}
        if listed := lists.get(node.get("$ref", "").rpartition("/")[2]):
            del node["$ref"]
            empty = [] if listed.get("minItems") else [{"type": "null"}]
            one = {"allOf": [listed["items"], {"type": ["string", "integer"]}]}
            node["anyOf"] = [listed, one, *empty]
        return {key: tidy(value) for key, value in node.items()}

    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **tidy(schema),
        "$defs": tidy(definitions),
    }


def _can_be_written(default: object) -> bool:
    return default not in (None, math.inf) and not (isinstance(default, list) and None in default)
