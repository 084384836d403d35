"""Cuts a brief input's Markdown into pieces that are each as inert as the whole.

Code keeps its text, images and all, so no piece may begin or end inside a fence or a code span.
"""

import re

from exitgate.brief.markdown.inert import code_span, escape_lines

_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_FENCE = re.compile(r"(`{3,})[^`\n]*\n")
_ATOM = re.compile(r"(`++)(.*?)(?<!`)\1(?!`)|(?:\\.|[^\s`\\]){1,50}\s?|`+|.", re.DOTALL)


def split(markdown: str, size: int) -> list[str]:
    pieces = []
    while markdown:
        piece, markdown = cut(markdown, size)
        pieces.append(piece)
    return pieces


def cut(markdown: str, size: int) -> tuple[str, str]:
    """Return about the first `size` characters and the rest, parted between lines where that is possible."""
    if len(markdown) <= size:
        return markdown, ""
    opening = fence = ""
    for line in _LINE.finditer(markdown):
        marker = _FENCE.fullmatch(line[0])
        if fence and line[0].rstrip("\n") == fence:
            fence = ""
        elif marker and not fence:
            opening, fence = line[0], marker[1]
        elif line.end() > size:
            break
    else:
        return markdown, ""
    start = line.start()
    whole_lines = start >= size // 2 + len(opening)
    if fence:
        end = start if whole_lines else min(line.end() - 1, start + size // 2)
        return markdown[:end].removesuffix("\n") + f"\n{fence}", opening + markdown[end:]
    if whole_lines:
        return markdown[:start], markdown[start:]
    head, tail = _cut_line(line[0], max(size - start, size // 2))
    return markdown[:start] + head, tail + markdown[line.end() :]


def _cut_line(line: str, size: int) -> tuple[str, str]:
    atom = next((atom for atom in _ATOM.finditer(line) if atom.end() > size), None)
    if atom is None:
        return line, ""
    if atom[1] and len(atom[2]) > size and not atom.start():
        return code_span(f"{atom[2][:size]} "), code_span(f" {atom[2][size:]}") + line[atom.end() :]
    end = atom.start() or atom.end()
    # What stood within a line now starts one, where it could open a fence or be indented code.
    return line[:end], escape_lines(line[end:].lstrip(" "))
