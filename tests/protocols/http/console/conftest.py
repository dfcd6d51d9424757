"""Headless Chromium."""

import contextlib
import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

FLAGS = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
OWN_URLS = ("http://127.0.0.1:", "https://127.0.0.1:", "blob:")
# The console waits 2 s between refreshes, and most steps of a test would wait with it.
REFRESH_SOONER = "{ const wait = setTimeout; window.setTimeout = (run, ms) => wait(run, ms === 2000 ? 400 : ms); }"

expect.set_options(timeout=30_000)


@pytest.fixture(scope="package")
def browser():
    program = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "put chromium on PATH, or name a Chromium or Chrome in $CHROMIUM"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=[*FLAGS.split(), "--disable-sync"])


@pytest.fixture
def open_tab(browser):
    """A tab fails the test on a script error, a breach of the content policy, or a request to another host."""
    faults = []
    with contextlib.ExitStack() as stack:

        def open_one(**options):
            options = {"viewport": {"width": 1280, "height": 800}} | options
            page = stack.enter_context(browser.new_context(**options)).new_page()
            page.add_init_script(REFRESH_SOONER)
            page.on("pageerror", faults.append)
            page.on("console", lambda line: "Failed to load resource" in line.text or faults.append(line.text))
            page.on("request", lambda request: request.url.startswith(OWN_URLS) or faults.append(request.url))
            return page

        yield open_one
    assert faults == []


@pytest.fixture
def page(open_tab):
    return open_tab()
