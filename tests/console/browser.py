"""Drives Debian's Chromium, which is kept from reaching anything but the server under test."""

import contextlib
import os
import re
import subprocess
import sys

from playwright.sync_api import expect, sync_playwright

from harness.programs import from_debian

PATIENCE_MS = 30_000


@contextlib.contextmanager
def chromium():
    flags = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=from_debian("chromium"), args=flags)
        yield browser
        browser.close()


def new_page(browser, **options):
    return browser.new_context(**{"viewport": {"width": 1360, "height": 900}, **options}).new_page()


@contextlib.contextmanager
def watched(page, root):
    """Fails on a script's error, a breach of the page's policy, or a request outside `root`."""
    faults = []
    page.on("pageerror", lambda error: faults.append(error.stack))
    # The browser logs each refusal of the server too, and some tests ask for one.
    page.on("console", lambda it: "Failed to load resource" in it.text or faults.append(it.text))
    page.on("request", lambda it: it.url.startswith((root, "blob:")) or faults.append(it.url))
    yield page
    page.context.close()
    assert not faults


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def send(page):
    """Presses Send, and gives the answer once it is whole."""
    with page.expect_response(lambda it: it.request.method == "POST"):
        page.get_by_role("button", name="Send").click()
    expect(region(page, "Answer").get_by_role("button", name="Save")).to_be_visible()
    return region(page, "Answer")


def run_snippets(page, folder, env=None):
    """What curl and then Python print."""
    for language, program, marker in [("curl", "bash", "^curl "), ("Python", sys.executable, "^import ")]:
        page.get_by_role("radio", name=language).check()
        snippet = page.locator(".snippet pre")
        expect(snippet).to_have_text(re.compile(marker))
        save = page.get_by_role("button", name="Save request")
        if save.count():
            with page.expect_download() as saved:
                save.click()
            saved.value.save_as(folder / saved.value.suggested_filename)
        environment = {**os.environ, "no_proxy": "*", **(env or {})}
        command = [program, "-c", snippet.text_content()]
        done = subprocess.run(
            command, cwd=folder, env=environment, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stderr
        assert not (folder / "pwned").exists()
        yield done.stdout
