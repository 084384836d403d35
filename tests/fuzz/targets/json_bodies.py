"""Whatever the strict parser accepts, the standard library reads as the same value."""

import contextlib
import json

from exitgate.protocols import strict_json
from exitgate.protocols.operation import Unreadable
from tests.support.messages import message

SEEDS = [b'{"a": [{"b": "\\u00e9\\ud83d\\ude00"}, 1.5e3, -0, null], "c": true}']
WORDS = ['"a"', '"A"', '"\\u0061"', '"\\ud800"', "NaN", "1e999", "9" * 30, "[]", "{}", "/**/", "\ufeff"]


def check(data):
    with contextlib.suppress(Unreadable):
        assert strict_json.parse(data) == json.loads(data)
        (operation,) = strict_json.read(message(data), ["/a/0/b"])
        holder = json.loads(data)["a"]
        value = holder[0 if isinstance(holder, list) else "0"]["b"]
        assert strict_json.pointer_and_value(operation) == ("/a/0/b", value)
