"""Times hostile and very large pages in the confined converter, under its default limits.

usage: python benchmarks/hard_pages.py
"""

import gzip
import time
from collections.abc import Callable

from exitgate.brief.child import Converter

PARAGRAPH = (
    "<p class=c{0}>Sailing {0} leaves the <a href=/{0}>north quay</a> at nine, and returns by dusk.</p>"
)
ROW = "<tr><td>Pier {0}<td>{0}:30"


def repeated(unit: str, count: int) -> str:
    return "".join(map(unit.format, range(count)))


def styled(rule: str, rules: int, paragraphs: int) -> str:
    return f"<style>{repeated(rule, rules)}</style>{repeated(PARAGRAPH, paragraphs)}"


HOSTILE = {
    "100,000 nested elements": "<div>" * 100_000,
    "100,000 rules, 1,000 of which match": styled(".c{0}{{color:red}}", 100_000, 1000),
    "100,000 rules that each try 1,000 elements": styled("p:not(.x{0}){{color:red}}", 100_000, 1000),
}
SCALED: dict[str, Callable[[int], str]] = {
    "article": lambda size: styled(".c{0}{{margin:{0}px 0}}", size // 4, size),
    "table": lambda size: f"<table>{repeated(ROW, size)}</table>",
}


def timed(converter: Converter, content: bytes, coding: str | None = None) -> tuple[float, str]:
    started = time.perf_counter()
    brief = converter.convert(
        content, url="https://ok.test/", content_type="text/html", content_encoding=coding
    )
    return time.perf_counter() - started, brief.code or brief.outcome


def main() -> None:
    with Converter() as converter:
        timed(converter, b"")
        results = {"1 GiB of zeros, as gzip": timed(converter, gzip.compress(bytes(2**20)) * 1024, "gzip")}
        results |= {name: timed(converter, page.encode()) for name, page in HOSTILE.items()}
        for name, (seconds, result) in results.items():
            print(f"{name:44}{seconds:6.2f} s  {result}")
        for name, page_of in SCALED.items():
            small, large = (
                min(timed(converter, page_of(n).encode())[0] for _ in range(3)) for n in (1000, 10_000)
            )
            print(f"{name}, ten times the size: {large / small:.1f} times the time")


if __name__ == "__main__":
    main()
