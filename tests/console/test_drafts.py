"""What a user has typed is kept, and is stored nowhere."""

from pathlib import Path

import pytest
from playwright.sync_api import expect
from security import keys
from security.keys import secret

from console.browser import CHROMIUM_FLAGS, in_both_browsers, region, send
from console.test_keys import sign_in
from harness import graphs
from harness.programs import from_debian

TYPED = "31 41 59 26"


@pytest.fixture(scope="module")
def server(module_start, module_repository, tmp_path_factory):
    for name in ("ours", "theirs"):
        module_repository.add(name, graphs.add_constant(1))
    scopes = {"scopes": ["read", "infer"]}
    key_file = keys.write(tmp_path_factory.mktemp("keys") / "keys.toml", first=scopes, second=scopes)
    return module_start(
        "serve", module_repository, "shop:Shop", "--api-keys", key_file, cwd=Path(__file__).parent
    )


def show(page, model):
    page.locator(".links").get_by_title(model, exact=True).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(model)


def visit_the_reference(page):
    page.get_by_role("link", name="API reference").click()
    expect(page.get_by_role("button", name="Save openapi.json")).to_be_visible()
    page.get_by_role("link", name="Models").click()
    expect(page.locator(".links").get_by_title("Overview")).to_be_visible()
    show(page, "ours")


def forget_the_key(page):
    with page.expect_event("load"):
        page.get_by_role("button", name="Forget the key").click()


def as_people_run_it():
    """Chromium then keeps the last page alive, which changes what Back shows and the next page inherits."""
    options = {"executable_path": from_debian("chromium"), "args": CHROMIUM_FLAGS}
    return {**options, "ignore_default_args": ["--disable-back-forward-cache"]}


def stored(page):
    return page.evaluate("JSON.stringify([{ ...sessionStorage }, { ...localStorage }, document.cookie])")


@in_both_browsers
def test_input_is_kept_over_a_change_of_tab_model_or_key(server, visit):
    page = visit(server.url, model="ours")
    sign_in(page, secret("first"))
    box = region(page, "Try it").get_by_role("textbox")
    example = box.input_value()
    box.fill(TYPED)
    page.get_by_role("radio", name="TensorFlow Serving").check()
    show(page, "theirs")
    expect(box).to_have_value(example)
    show(page, "ours")
    expect(box).to_have_value(TYPED)
    expect(box).to_have_attribute("autocomplete", "off")
    assert TYPED not in stored(page)

    visit_the_reference(page)
    expect(box).to_have_value(TYPED)

    page.get_by_role("button", name="Key").click()
    with page.expect_event("load"):
        sign_in(page, secret("second"))
    expect(box).to_have_value(TYPED)
    expect(page.get_by_role("radio", name="TensorFlow Serving")).to_be_checked()
    expect(send(page)).to_contain_text("[32.0, 42.0, 60.0, 27.0]")
    assert TYPED not in stored(page)

    page.get_by_role("button", name="Key").click()
    forget_the_key(page)
    sign_in(page, secret("first"))
    expect(box).to_have_value(example)


def test_forgetting_a_key_that_was_refused_drops_the_input(server, visit):
    page = visit(server.url, model="ours")
    sign_in(page, secret("first"))
    box = region(page, "Try it").get_by_role("textbox")
    example = box.input_value()
    box.fill(TYPED)
    page.evaluate("sessionStorage.setItem('infermux-key', 'revoked')")
    expect(page.get_by_role("dialog")).to_contain_text("does not know that key")
    forget_the_key(page)
    sign_in(page, secret("second"))
    expect(box).to_have_value(example)


def test_back_does_not_bring_the_input_of_a_forgotten_key(server, chromium):
    with chromium.browser_type.launch(**as_people_run_it()) as browser:
        page = browser.new_context().new_page()
        page.goto(f"{server.url}/#/models/ours")
        sign_in(page, secret("first"))
        box = region(page, "Try it").get_by_role("textbox")
        example = box.input_value()
        box.fill(TYPED)
        page.get_by_role("link", name="API reference").click()
        expect(page.get_by_role("button", name="Save openapi.json")).to_be_visible()
        page.get_by_role("button", name="Key").click()
        forget_the_key(page)
        # A page that comes back from memory has no such event.
        with page.expect_event("load"):
            page.evaluate("history.back()")
        sign_in(page, secret("second"))
        expect(box).to_have_value(example)


def test_a_services_entry_fields_and_files_are_kept(server, visit):
    page = visit(server.url, model="Shop")
    sign_in(page, secret("first"))
    entry = page.get_by_label("Entry point")
    entry.select_option("buy")
    page.get_by_role("combobox", name="express").select_option("true")
    for api in ("KServe V2", "BentoML"):
        page.get_by_role("radio", name=api).check()
    expect(page.get_by_role("combobox", name="express")).to_have_value("true")

    entry.select_option("weigh")
    page.get_by_label("label", exact=True).fill("flour")
    file = {"name": "sack.bin", "mimeType": "application/octet-stream", "buffer": b"12345"}
    page.locator("[type=file]").set_input_files(file)
    show(page, "ours")
    show(page, "Shop")
    expect(entry).to_have_value("weigh")
    expect(send(page)).to_contain_text("flour 5")
    entry.select_option("buy")
    expect(page.get_by_role("combobox", name="express")).to_have_value("true")


def test_input_never_reaches_the_browsers_profile(server, chromium, tmp_path):
    with chromium.browser_type.launch_persistent_context(tmp_path, **as_people_run_it()) as context:
        page = context.new_page()
        page.goto(f"{server.url}/#/models/ours")
        sign_in(page, secret("first"))
        box = region(page, "Try it").get_by_role("textbox")
        box.fill(TYPED)
        page.evaluate("sessionStorage.setItem('control', 'this is written')")
        visit_the_reference(page)
        expect(box).to_have_value(TYPED)
        assert page.evaluate("window.name") == ""

    files = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    for text, is_written in [("this is written", True), (TYPED, False)]:
        spellings = [text.encode(), text.encode("utf-16-le")]
        assert any(spelling in file for file in files for spelling in spellings) == is_written


def test_input_is_kept_over_a_restart_of_the_server(start, repository, visit):
    repository.add("plus", graphs.add_constant(1))
    server = start("serve", repository)
    page = visit(server.url, model="plus")
    region(page, "Try it").get_by_role("textbox").fill(TYPED)
    server.stop()
    repository.add("plus", graphs.add_constant(2), version=2)
    start("serve", repository, ports=server.ports)
    expect(page.locator(".facts")).to_contain_text("Version 2")
    expect(region(page, "Try it").get_by_role("textbox")).to_have_value(TYPED)
    page.get_by_role("radio", name="TensorFlow Serving").check()
    expect(send(page)).to_contain_text("[33.0, 43.0, 61.0, 28.0]")
