import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

_QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]


@pytest.fixture(scope="session")
def browser():
    """Playwright turns the sandbox off unless asked, and only root needs that."""
    path = shutil.which("chromium") or pytest.fail("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=path, args=_QUIET, chromium_sandbox=os.geteuid() != 0
        )


@pytest.fixture
def visit(browser):
    """Opens a file. Any other request, or an error in the console, fails the test."""
    context = browser.new_context(offline=True, viewport={"width": 1200, "height": 1100})
    faults = []

    def opened(path, width=1200, ready=True):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 1100})
        local = path.as_uri(), "data:", "blob:"
        page.on("request", lambda asked: asked.url.startswith(local) or faults.append(asked.url))
        page.on("console", lambda said: said.type == "error" and faults.append(said.text))
        page.on("pageerror", lambda error: faults.append(error))
        page.goto(path.as_uri())
        if ready:
            page.wait_for_selector("body[data-ready]")
        return page

    yield opened
    context.close()
    assert faults == []
