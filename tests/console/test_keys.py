"""The console and the OpenAPI document under API keys, and loading from the console."""

import pytest
from playwright.sync_api import expect
from security import keys
from security.keys import bearer, secret

from console.browser import region, run_snippets, send
from harness import graphs

KEYS = {
    "admin": {"scopes": ["admin"]},
    "team": {"scopes": ["read", "infer"], "models": ["ours"]},
    "caller": {"scopes": ["infer"]},
}
DATA = [
    "overview",
    "traffic",
    "performance",
    "openapi.json",
    "details?model=ours",
    "example?model=ours&api=infer",
]


@pytest.fixture(scope="module")
def server(module_start, module_repository, tmp_path_factory):
    for name in ("ours", "theirs"):
        module_repository.add(name, graphs.add_constant(1))
    key_file = keys.write(tmp_path_factory.mktemp("keys") / "keys.toml", **KEYS)
    control = ["--model-control-mode=explicit", "--load-model=*"]
    return module_start("serve", module_repository, *control, "--api-keys", key_file)


def sign_in(page, key):
    page.get_by_role("dialog").get_by_label("Key", exact=True).fill(key)
    page.keyboard.press("Enter")


def test_data_needs_the_read_scope_and_shows_only_the_keys_models(server):
    def get(page, key):
        return server.get(f"/_infermux/{page}", headers=bearer(key))

    for page in DATA:
        assert [get(page, key).status_code for key in ("nobody", "caller", "team")] == [401, 403, 200]
        assert "theirs" not in get(page, "team").text
        if "ours" in page:
            assert get(page.replace("ours", "theirs"), "team").status_code == 403
    for key, may_load in [("team", False), ("admin", True)]:
        paths = get("openapi.json", key).json()["paths"]
        assert (
            ("/v2/repository/models/{model}/load" in paths)
            == ("/v2/models/theirs/infer" in paths)
            == may_load
        )


def test_the_console_asks_for_a_key_and_keeps_it_out_of_snippets(server, visit, tmp_path):
    page = visit(server.url, model="ours")
    sign_in(page, "wrong")
    expect(page.get_by_role("dialog")).to_contain_text("does not know that key")
    sign_in(page, secret("team"))
    expect(send(page)).to_contain_text("2.0")
    expect(page.locator(".links a")).to_contain_text(["Overview", "ours"])
    assert "theirs" not in page.content()
    assert page.get_by_role("button", name="load").count() == 0
    assert all(
        "2." in output for output in run_snippets(page, tmp_path, {"INFERMUX_API_KEY": secret("team")})
    )
    assert secret("team") not in page.content() + page.url

    page.get_by_role("link", name="API reference").click()
    expect(send(page)).to_contain_text("2.0")
    page.get_by_role("button", name="Key").click()
    sign_in(page, secret("caller"))
    expect(page.get_by_role("alert")).to_contain_text("lacks the scope 'read'")


def test_without_a_key_the_page_points_at_its_own_button(server, visit):
    page = visit(server.url)
    page.get_by_role("button", name="Cancel").click()
    expect(page.get_by_role("alert")).to_contain_text("Fix: press Key, at the top of the page")
    expect(page.get_by_role("alert")).not_to_contain_text("Bearer")
    page.get_by_role("button", name="Key").click()
    sign_in(page, secret("team"))
    expect(region(page, "Models")).to_contain_text("ours")


def test_an_admin_loads_and_unloads(server, visit, module_repository):
    page = visit(server.url, model="theirs")
    sign_in(page, secret("admin"))
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Unload").click()
    expect(page.locator(".title")).to_contain_text("unloaded")
    page.get_by_role("button", name="Load", exact=True).click()
    expect(send(page)).to_contain_text("2.0")

    module_repository.add("theirs", graphs.add_constant(1, shape=("n", 7)))
    page.get_by_role("button", name="Reload").click()
    expect(region(page, "Inputs and outputs")).to_contain_text("[1, 7]")
    module_repository.add("theirs", b"not a model")
    page.get_by_role("button", name="Reload").click()
    expect(page.get_by_role("alert").filter(has_text="Version 1 failed to load")).to_be_visible()
    expect(page.locator(".title")).to_contain_text("ready")
