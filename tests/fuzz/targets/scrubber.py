"""The scrubber: no secret can be decoded from its output, nothing else changes, and cuts make no odds."""

import html
import json
from urllib.parse import quote, unquote

from exitgate.policy.scrub import MASK, Scrubber

SECRETS = ["tok_4fQz9Lm2", "aa/aa+aa/aa", 'p &"\\é%41😀']
SCRUBBER = Scrubber(secret.encode() for secret in SECRETS)

SPELLINGS = (str, quote, html.escape, json.dumps, lambda text: text.encode().hex())
SEEDS = [b"\3" + spell(secret).encode() * 2 for secret in SECRETS for spell in SPELLINGS]
WORDS = [*SECRETS, "%2F", "%2b", "%61", "%5F", "%25", "&#97;", "&#x2f;", "&amp;", "\\/", "\\u0061"]


def check(data):
    """The first byte is the size of the chunks."""
    size, body = (data[0] if data else 0) + 1, data[1:]
    scrubbed = SCRUBBER.scrub(body)
    assert all(after in (before, MASK[0]) for before, after in zip(body, scrubbed, strict=True))

    stream = SCRUBBER.stream()
    chunks = [stream.feed(body[start : start + size]) for start in range(0, len(body), size)]
    assert b"".join(chunks) + stream.close() == scrubbed

    text = scrubbed.decode(errors="replace")
    for secret in SECRETS:
        assert secret not in text
        assert secret not in unquote(text)
        assert secret.encode().hex() not in text
