"""Splits a brief input's Markdown into passages."""

from exitgate.brief.paging import cut


def split(markdown: str, size: int) -> list[str]:
    pieces = []
    while markdown:
        piece, markdown = cut(markdown, size)
        pieces.append(piece)
    return pieces
