"""Headless Chromium or Firefox, and a playground server for it to visit."""

import contextlib
import os
import shutil
import threading

import pytest
from playwright.sync_api import sync_playwright

from glassfit.playground.server import address_of, listen, make_server

PATIENCE = 240_000  # milliseconds: a first answer waits for its engine to compile
_OFFLINE = (
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
)
_NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
IS_FIREFOX = "firefox" in os.environ.get("GLASSFIT_BROWSER", "")
NO_BROWSER = "no Chromium on PATH: install it, or name it in GLASSFIT_BROWSER"


def find_chromium():
    names = [os.environ["GLASSFIT_BROWSER"]] if "GLASSFIT_BROWSER" in os.environ else _NAMES
    return next(filter(None, map(shutil.which, names)), None)


def _launch(playwright):
    if not IS_FIREFOX:
        return playwright.chromium.launch(executable_path=find_chromium(), args=_OFFLINE)
    # An ordinary Firefox, driven through WebDriver BiDi.
    offline = {"network.dns.disabled": True}
    return playwright.firefox.launch(
        channel="moz-firefox", executable_path=find_chromium(), firefox_user_prefs=offline
    )


@contextlib.contextmanager
def chromium():
    with sync_playwright() as playwright, contextlib.closing(_launch(playwright)) as launched:
        yield launched


@contextlib.contextmanager
def serving(table=None):
    """The address of a playground on a free port."""
    server = make_server(table)
    with listen(0) as listener:
        address, thread = address_of(listener), threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            yield address
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def browser():
    if find_chromium() is None:
        (pytest.fail if os.environ.get("GLASSFIT_REQUIRE_BROWSER") else pytest.skip)(NO_BROWSER)
    with chromium() as launched:
        yield launched


@contextlib.contextmanager
def watched_page(browser, home, **context):
    """A page that may log no error, open no dialog and ask for nothing that does not start with `home`."""
    if IS_FIREFOX:  # Playwright cannot emulate these there
        context = {key: value for key, value in context.items() if key not in ("offline", "has_touch")}
    page = browser.new_page(**{"viewport": {"width": 1280, "height": 720}} | context)
    page.set_default_timeout(PATIENCE)
    faults = []
    own = (home, "data:", "blob:")
    page.on("console", lambda message: message.type in ("error", "warning") and faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
    with contextlib.closing(page):
        yield page
    assert faults == [], faults
