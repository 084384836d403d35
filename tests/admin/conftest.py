import shutil

import pytest
from playwright.sync_api import expect, sync_playwright


@pytest.fixture(scope="class")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium")
    expect.set_options(timeout=30_000)
    # Playwright runs an event loop in its thread while it is open, and other tests start their own.
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    """A page on which no script may fail, and no security policy be broken."""
    page, errors = browser.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: "Policy" in message.text and errors.append(message.text))
    yield page
    page.close()
    assert errors == []
