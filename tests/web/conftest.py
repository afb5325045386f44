"""Headless Chromium, which reaches nothing but loopback. PITSTOP_SCREENSHOTS names a folder for pictures."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

OFFLINE = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
LOOKS = {"light": (1400, 860, "light"), "dark": (1400, 860, "dark"), "phone": (390, 800, "light")}


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or pytest.skip("this needs `chromium` on the PATH")
    expect.set_options(timeout=90_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


def picture(page, name, **how):
    if folder := os.environ.get("PITSTOP_SCREENSHOTS"):
        page.wait_for_timeout(500)
        page.screenshot(path=f"{folder}/{name}.png", **how)


def look_at(page, name):
    """In both themes and on a phone. Nothing may stick out, or show only on hover."""
    for look, (width, height, scheme) in LOOKS.items():
        page.set_viewport_size({"width": width, "height": height})
        page.emulate_media(color_scheme=scheme)
        assert page.evaluate("document.documentElement.scrollWidth") <= width, (name, look)
        picture(page, f"{name}-{look}")
    assert page.locator("body [title]").count() == 0
    page.set_viewport_size({"width": 1400, "height": 860})
