"""Reads robots.txt (RFC 9309). A site writes it, so it is parsed in the confined child as a page is."""

from protego import Protego

from exitgate.brief.decode.compression import decompress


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
    rules = Protego.parse(content.decode("utf-8-sig", "replace"))
    return rules.can_fetch(url, agent), rules.crawl_delay(agent) or 0
