"""Keeps text from clients and pages inert on a terminal."""


def printable(text: str, limit: int | None = None) -> str:
    """Return `text` on one line, at most `limit` long, with control and invisible characters escaped."""
    if limit is not None:
        text = text[: limit + 1]
    if not text.isprintable():
        text = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
    return text if limit is None or len(text) <= limit else text[: limit - 1] + "…"


def printable_lines(text: str) -> str:
    """The same for a message of ours that has several lines."""
    return "\n".join(map(printable, text.split("\n")))
