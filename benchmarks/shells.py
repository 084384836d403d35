"""Checks `renderRequired` on built apps. A page is a shell if running its scripts in Chromium adds words.

usage: python -m benchmarks.shells [--show] SITE...

benchmarks/sites/apps.sh builds the sites. The exit status is 1 if a page that is whole is flagged.
"""

import argparse
import sys
from collections import Counter
from pathlib import Path

from benchmarks.browser import chromium, evaluate, pages_of, read
from exitgate.brief.convert import convert

COUNT_WORDS = """() => {
    const shadows = [...document.querySelectorAll("*")].flatMap(host => [...host.shadowRoot?.children ?? []])
    return [document.body, ...shadows].flatMap(element => element.innerText.match(/\\w+/g) ?? []).length
}"""
AWAIT_WORDS = """async () => {
    const isThere = () => (%s)() >= %d
    for (let tries = 0; tries < 40 && !isThere(); tries++) await new Promise(done => setTimeout(done, 100))
    return isThere()
}"""
ADDED_WORDS = 10


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sites", type=Path, nargs="+")
    parser.add_argument("--show", action="store_true", help="name each page that is judged wrongly")
    arguments = parser.parse_args()
    pages, flagged = Counter[bool](), Counter[bool]()
    with chromium() as browser:
        for site in arguments.sites:
            for page in pages_of(site):
                served = evaluate(browser, site, page, COUNT_WORDS, scripts=False)
                wait = AWAIT_WORDS % (COUNT_WORDS, served + ADDED_WORDS)
                shell = evaluate(browser, site, page, wait, scripts=True)
                verdict = convert(read(page), content_type="text/html").render_required
                pages[shell] += 1
                flagged[shell] += verdict
                if arguments.show and verdict != shell:
                    print(" ", "missed" if shell else "flagged", page.relative_to(site.parent))
    print(f"shells flagged: {flagged[True]} of {pages[True]}")
    print(f"whole pages flagged: {flagged[False]} of {pages[False]}")
    return int(flagged[False] > 0)


if __name__ == "__main__":
    sys.exit(main())
