"""Chromium as an oracle for saved pages. It reaches no network, and its answers are kept for the next run."""

import gzip
import hashlib
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import platformdirs
from playwright.sync_api import Browser, Route, sync_playwright

ORIGIN = "http://site.test"


def pages_of(site: Path) -> list[Path]:
    return sorted([*site.rglob("*.html"), *site.rglob("*.html.gz")])


def read(page: Path) -> bytes:
    return gzip.decompress(page.read_bytes()) if page.suffix == ".gz" else page.read_bytes()


@contextmanager
def chromium() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--host-resolver-rules=MAP * ~NOTFOUND"]
        )


def evaluate(browser: Browser, site: Path, page: Path, script: str, *, scripts: bool) -> Any:
    """What `script` returns on a page of the folder `site`, with or without the page's own scripts."""
    key = hashlib.sha256(read(page) + f"{script}{scripts}".encode()).hexdigest()
    cached = platformdirs.user_cache_path("exitgate-benchmarks", ensure_exists=True) / key
    if not cached.exists():
        address = f"{ORIGIN}/{page.relative_to(site).as_posix().removesuffix('index.html')}"
        with browser.new_page(viewport={"width": 1280, "height": 800}) as tab:
            tab.route("**/*", partial(_serve, site, address, page, scripts))
            tab.goto(address, wait_until="networkidle" if scripts else "load", timeout=120_000)
            cached.write_text(json.dumps(tab.evaluate(script)))
    return json.loads(cached.read_text())


def _serve(site: Path, address: str, page: Path, scripts: bool, route: Route) -> None:
    url = route.request.url
    file = (site / unquote(urlsplit(url).path).lstrip("/")).resolve()
    if url == address:
        policy = "default-src 'self' 'unsafe-inline' data:; img-src 'none'" + "; script-src 'none'" * (
            not scripts
        )
        headers = {"content-type": "text/html; charset=utf-8", "content-security-policy": policy}
        route.fulfill(body=read(page), headers=headers)
    elif url.startswith(ORIGIN + "/") and file.is_relative_to(site.resolve()) and file.is_file():
        route.fulfill(path=file)
    else:
        route.abort("aborted")
