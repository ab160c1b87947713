"""Drives Debian's Chromium and Firefox, which are kept from reaching anything but the server under test."""

import base64
import contextlib
import functools
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from harness.programs import from_debian
from harness.server import HOST, wait_until

PATIENCE_MS = 30_000
CHROMIUM_FLAGS = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]

#: Runs a test that uses `visit` in each browser. Other tests run in Chromium.
in_both_browsers = pytest.mark.parametrize("browser_name", ["chromium", "firefox"])

#: Where each Firefox puts its downloads.
DOWNLOADS = {}


def launch_chromium(playwright, _):
    return playwright.chromium.launch(executable_path=from_debian("chromium"), args=CHROMIUM_FLAGS)


def launch_firefox(playwright, stack):
    # Firefox resolves no name, and sends all but loopback to a proxy whose port is held and never listens.
    proxy = stack.enter_context(socket.socket())
    proxy.bind((HOST, 0))
    preferences = {
        "network.dns.disabled": True,
        "network.trr.mode": 5,
        "network.proxy.type": 1,
        "network.proxy.http": HOST,
        "network.proxy.http_port": proxy.getsockname()[1],
        "network.proxy.ssl": HOST,
        "network.proxy.ssl_port": proxy.getsockname()[1],
        "network.proxy.allow_bypass": False,
        "network.proxy.failover_direct": False,
        "network.captive-portal-service.enabled": False,
        "media.peerconnection.enabled": False,
        "layout.css.prefers-color-scheme.content-override": 1,  # Light.
        # Spare processes only cost time.
        "dom.ipc.processPrelaunch.enabled": False,
    }
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    downloads = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    # This channel speaks WebDriver BiDi to a stock Firefox. The default needs Playwright's own build.
    firefox = playwright.firefox.launch(
        channel="moz-firefox",
        executable_path=Path(__file__).with_name("firefox.py"),
        env={**os.environ, "FIREFOX": from_debian("firefox-esr"), "PATH": path},
        firefox_user_prefs=preferences,
        downloads_path=downloads,
    )
    DOWNLOADS[firefox] = downloads
    return firefox


@contextlib.contextmanager
def browsers():
    """Gives a function from a browser's name to that browser, which starts when it is first asked for."""
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright, contextlib.ExitStack() as stack:
        launchers = {"chromium": launch_chromium, "firefox": launch_firefox}
        yield functools.cache(lambda name: stack.enter_context(launchers[name](playwright, stack)))


@contextlib.contextmanager
def chromium():
    with browsers() as named:
        yield named("chromium")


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
    assert not faults, "\n".join(faults)


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def send(page):
    """Presses Send, and gives the answer once it is whole."""
    with page.expect_response(lambda it: it.request.method == "POST" and "/preview/" not in it.url):
        page.get_by_role("button", name="Send").click()
    expect(region(page, "Answer").get_by_role("button", name="Save", exact=True)).to_be_visible()
    return region(page, "Answer")


def drop(target, name, content, media_type=""):
    """Drops a file on an element."""
    script = """(element, [name, bytes, type]) => {
        const dataTransfer = new DataTransfer();
        const content = Uint8Array.from(atob(bytes), (it) => it.charCodeAt(0));
        dataTransfer.items.add(new File([content], name, { type }));
        element.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
    }"""
    target.evaluate(script, [name, base64.b64encode(content).decode(), media_type])


def save(button, folder):
    """Presses a button that saves a file, which must not be empty, and gives its path in `folder`."""
    downloads = DOWNLOADS.get(button.page.context.browser)
    if downloads is None:
        with button.page.expect_download() as saved:
            button.click()
        saved.value.save_as(folder / saved.value.suggested_filename)
        return folder / saved.value.suggested_filename

    # Firefox's driver tells of no download of a blob. The file is empty until a `.part` file replaces it.
    def whole_file():
        files = list(downloads.iterdir())
        return len(files) == 1 and files[0].suffix != ".part" and files[0].stat().st_size and files[0]

    button.click()
    file = wait_until(whole_file)
    return Path(shutil.move(file, folder / file.name))


def run_snippets(page, folder, env=None):
    """What curl and then Python print."""
    for language, program, marker in [
        ("curl", "bash", "^curl "),
        ("Python", sys.executable, "^(import|from) "),
    ]:
        page.get_by_role("radio", name=language).check()
        snippet = page.locator(".snippet pre")
        expect(snippet).to_have_text(re.compile(marker))
        button = page.get_by_role("button", name="Save request")
        if button.count():
            save(button, folder)
        environment = {**os.environ, "no_proxy": "*", **(env or {})}
        command = [program, "-c", snippet.text_content()]
        done = subprocess.run(
            command, cwd=folder, env=environment, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stderr
        assert not (folder / "pwned").exists()
        yield done.stdout
