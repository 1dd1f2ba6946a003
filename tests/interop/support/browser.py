"""Chromium, for the status page."""

import shutil
from contextlib import ExitStack

import pytest
from playwright.sync_api import Locator, Page, expect, sync_playwright

from .wait import TIMEOUT


@pytest.fixture
def page(stack: ExitStack) -> Page:
    chromium = shutil.which("chromium")
    assert chromium, "chromium is not on PATH"
    launcher = stack.enter_context(sync_playwright()).chromium
    browser = launcher.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])
    expect.set_options(timeout=TIMEOUT * 1000)
    return stack.enter_context(browser).new_page()


def figure(card: Locator, label: str) -> Locator:
    return card.locator(f"dt:text-is('{label}') + dd")
