"""Compares each page's body with what Chromium shows, and its listings with what a reader would copy.

usage: python -m benchmarks.fidelity [--show] SITE...

A SITE is a folder of .html or .html.gz files, with whatever style sheets they link to. Scripts do not run.
benchmarks/sites/docs.sh builds some.
"""

import argparse
import re
import unicodedata
from collections import Counter
from pathlib import Path

from markdown_it import MarkdownIt

from benchmarks.browser import chromium, evaluate, pages_of, read
from exitgate.brief.convert import convert
from exitgate.brief.invisible import strip_invisible

# A reader can open every <details>, tab and accordion.
OBSERVE = """() => {
    const all = selector => [...document.querySelectorAll(selector)]
    all("details").forEach(details => details.open = true)
    const controlled = all("[aria-controls]").filter(control => control.checkVisibility())
        .map(control => document.getElementById(control.getAttribute("aria-controls")))
    for (const panel of [...controlled, ...all("[role=tabpanel], .sd-tab-content, .tabbed-block")]) {
        panel?.style.setProperty("display", "block", "important")
        panel?.style.setProperty("visibility", "visible", "important")
    }
    const copy = element => (getSelection().selectAllChildren(element), getSelection().toString())
    return {text: document.body?.innerText ?? "", listings: all("pre").map(copy)}
}"""
# Chromium gives no text for what `content-visibility: auto` has yet to draw. Looking for that is slow.
OBSERVE_ALL = f"""() => {{
    const lazy = [...document.querySelectorAll("*")]
        .filter(element => getComputedStyle(element).contentVisibility == "auto")
    lazy.forEach(element => element.style.setProperty("content-visibility", "visible", "important"))
    return ({OBSERVE})()
}}"""
WORD = re.compile(r"[^\W_]+")
PROMPT = re.compile(r"^(?:\$|>>>?|\.\.\.) ?", re.MULTILINE)
LINK_NUMBER = re.compile(r" \[\d+\]")


def words(text: str) -> list[str]:
    return WORD.findall(unicodedata.normalize("NFKC", strip_invisible(text)[0]).upper().casefold())


def lines(code: str) -> str:
    code = strip_invisible(code)[0].replace("\xa0", " ")
    return "\n".join(line.rstrip() for line in code.split("\n")).strip("\n")


def compare(body: str, text: str, copies: list[str]) -> dict[str, list[str]]:
    tokens = MarkdownIt("commonmark").enable("table").parse(body)
    listings = [lines(token.content) for token in tokens if token.type == "fence"]
    prose = ["".join(child.content or " " for child in token.children or []) for token in tokens]
    ours = words(LINK_NUMBER.sub("", " ".join(prose)) + " " + " ".join(listings))
    shown = set(words(text))
    spelled = " ".join(shown)
    lacking = [word for word in ours if word not in shown]
    copied = {PROMPT.sub("", lines(copy)) for copy in copies}
    uncopied = [code for code in listings if code not in set(map(lines, copies))]
    return {
        "words": ours,
        # Chromium's text runs a power into its base, and boxes with a margin into each other.
        "split": [word for word in lacking if word in spelled],
        "unseen": [word for word in lacking if word not in spelled],
        "listings": listings,
        # A prompt is kept on purpose: nothing else tells a command from its output.
        "with prompts": [code for code in uncopied if PROMPT.sub("", code) in copied],
        "differ": [code for code in uncopied if PROMPT.sub("", code) not in copied],
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sites", type=Path, nargs="+")
    parser.add_argument("--show", action="store_true", help="print the start of each difference")
    arguments = parser.parse_args()
    with chromium() as browser:
        for site in arguments.sites:
            totals = Counter[str]()
            for page in pages_of(site):
                script = OBSERVE_ALL if b"content-visibility" in read(page) else OBSERVE
                seen = evaluate(browser, site, page, script, scripts=False)
                brief = convert(
                    read(page), content_type="text/html; charset=utf-8", quarantine="flag", max_chars=10**7
                )
                found = compare(brief.body, seen["text"], seen["listings"])
                # What a script is about to show, and a page that is all <noscript>, are read on purpose.
                unscripted = b"<noscript" in read(page) and len(found["unseen"]) > len(found["words"]) / 2
                if unscripted or any(finding.code == "AWAITED_TEXT" for finding in brief.findings):
                    totals["left out"] += 1
                    continue
                totals.update({"pages": 1} | {name: len(items) for name, items in found.items()})
                for name in ("unseen", "differ") if arguments.show else ():
                    if found[name]:
                        print(" ", page.relative_to(site), name, len(found[name]), repr(found[name])[:200])
            print(f"{site.name}:", ", ".join(f"{count} {name}" for name, count in totals.items()))


if __name__ == "__main__":
    main()
