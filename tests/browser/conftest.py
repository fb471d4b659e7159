"""Headless Chromium, as the system has it. Set SHUNTER_SCREENSHOTS to a folder to keep the tests' screenshots."""

import os
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.harness.processes import program

PATIENCE_MS = 30_000
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        path = program("chromium", "chromium-browser", "google-chrome")
        browser = playwright.chromium.launch(executable_path=path, args=["--disable-background-networking"])
        yield browser
        browser.close()


@pytest.fixture
def new_page(browser):
    """Takes the options of a browser context, such as `http_credentials`. A script error on a page fails the test."""
    contexts, errors = [], []

    def new_page(**options):
        contexts.append(browser.new_context(**{"viewport": {"width": 1280, "height": 720}, **options}))
        contexts[-1].set_default_timeout(PATIENCE_MS)
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: errors.append(error))
        return page

    yield new_page
    for context in contexts:
        context.close()
    assert errors == []


@pytest.fixture
def page(new_page):
    return new_page()


@pytest.fixture
def screenshot(tmp_path):
    def screenshot(page, name):
        page.screenshot(path=Path(os.environ.get("SHUNTER_SCREENSHOTS") or tmp_path, f"{name}.png"), full_page=True)

    return screenshot
