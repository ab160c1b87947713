import contextlib
from pathlib import Path
from urllib.parse import quote

import pytest

from console import browser, zoo
from harness import Repository, Server


@pytest.fixture(scope="package")
def zoo_targets(tmp_path_factory):
    """What to serve, from this folder."""
    return [zoo.fill(Repository(tmp_path_factory.mktemp("zoo"))), "shop:Shop", "shop:sums"]


@pytest.fixture(scope="package")
def server(zoo_targets):
    with Server("serve", *zoo_targets, cwd=Path(__file__).parent) as running:
        yield running


# Playwright runs an event loop in this thread, which must be gone before other tests start their own.
@pytest.fixture(scope="module")
def browsers():
    with browser.browsers() as named:
        yield named


@pytest.fixture(scope="module")
def chromium(browsers):
    return browsers("chromium")


@pytest.fixture
def browser_name():
    """`browser.in_both_browsers` overrides it."""
    return "chromium"


@pytest.fixture
def visit(browsers, browser_name):
    """Opens a path under `root`, or the console's view of a model, in a page that is watched for faults."""
    with contextlib.ExitStack() as pages:

        def open_page(root, path="/", model=None, **options):
            page = browser.new_page(browsers(browser_name), **options)
            pages.enter_context(browser.watched(page, root + "/"))
            page.goto(root + path + (f"#/models/{quote(model, safe='')}" if model else ""))
            return page

        yield open_page
