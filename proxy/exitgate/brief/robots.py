"""Reads robots.txt (RFC 9309). A site writes it, so it is parsed in the confined child as a page is."""

import re

from protego import Protego

from exitgate.brief.decode.compression import decompress

_AGENT_LINE = re.compile(
    r"^([ \t]*user[ -]?agent[ \t]*:?[ \t]*)([a-z_-]+)[^\r\n#]*", re.IGNORECASE | re.MULTILINE
)


def consult(
    content: bytes,
    *,
    url: str = "/",
    agent: str = "*",
    content_encoding: str | None = None,
    max_bytes: int | None = None,
) -> tuple[bool, float]:
    """Return whether `agent` may fetch `url`, and the seconds that the site wants between requests."""
    content, complete = decompress(content, content_encoding)
    if not complete or (max_bytes and len(content) >= max_bytes):
        content = content[:max_bytes].rpartition(b"\n")[0]  # Half of a rule is another rule.
    # Protego looks for a group's name anywhere in the agent's. The RFC compares whole product tokens.
    text = "\n".join(content.decode("utf-8-sig", "replace").splitlines())
    rules = Protego.parse(_AGENT_LINE.sub(lambda line: line[1] + _group(line[2], agent), text))
    return rules.can_fetch(url, agent), rules.crawl_delay(agent) or 0


def _group(token: str, agent: str) -> str:
    return agent if token.lower() == agent.lower() else "another-crawler"
