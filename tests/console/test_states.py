"""What the console says of versions and failures, and its buttons that change them."""

import os
import re
import shutil
import signal

import pytest
from playwright.sync_api import expect

from console.browser import region
from console.clock import next_round, stop_time
from harness import Repository, graphs, wait_until
from harness.traffic import QUICK, rows, wait_for_state


@pytest.fixture(scope="module")
def following(module_start, module_repository, tmp_path_factory):
    for version in (1, 2):
        module_repository.add("labelled", graphs.add_constant(version), version=version)
    settings = tmp_path_factory.mktemp("settings") / "settings.toml"
    settings.write_text("[models.labelled]\nlabels = { stable = 1, canary = 2 }")
    return module_start("serve", module_repository, "--config", settings, *QUICK)


@pytest.fixture(scope="module")
def controlled(module_start, tmp_path_factory):
    repository = Repository(tmp_path_factory.mktemp("controlled"))
    for name in ("replaced", "clicked", "mended"):
        repository.add(name, graphs.add_constant(1))
    control = ["--model-control-mode=explicit", "--load-model=replaced", "--load-model=mended"]
    return module_start("serve", repository, *control), repository


def versions_of(page, model):
    row = region(page, "Models").get_by_role("row").filter(has=page.get_by_role("link", name=model))
    return row.get_by_role("cell").nth(2)


@pytest.mark.parametrize(("remedy", "serving"), [("deleted", 1), ("superseded", 3)])
def test_a_failure_clears_once_its_version_is(following, module_repository, visit, remedy, serving):
    server, folder = following, module_repository.add(remedy, graphs.add_constant(1))
    wait_for_state(server, remedy, 1, "ready")
    module_repository.add(remedy, b"junk", version=2)
    wait_for_state(server, remedy, 2, "failed")
    page = stop_time(visit(server.url))
    expect(region(page, "Failed to load")).to_contain_text("not a whole ONNX model")

    if remedy == "deleted":
        shutil.rmtree(folder / "2")
    else:
        module_repository.add(remedy, graphs.add_constant(3), version=3)
    wait_until(lambda: next_round(page) or region(page, "Failed to load").is_hidden())
    wait_for_state(server, remedy, serving, "ready")
    next_round(page)
    expect(versions_of(page, remedy)).to_contain_text(f"{serving} serving")
    assert 2 not in rows(server, remedy)
    pages = [server.post("/v2/repository/index"), server.get(f"/v1/models/{remedy}")]
    assert all(page.ok and "ONNX model" not in page.text for page in pages)
    assert "infermux_model_load_failed{" not in server.get("/metrics").text


def test_the_overview_says_which_version_serves_and_which_failed(following, module_repository, visit):
    folder = module_repository.add("mixed", graphs.add_constant(1))
    wait_for_state(following, "mixed", 1, "ready")
    module_repository.add("mixed", b"junk", version=2)
    try:
        wait_for_state(following, "mixed", 2, "failed")
        page = visit(following.url)
        expect(versions_of(page, "mixed")).to_have_text("1 serving · 2 failed")
        expect(region(page, "Failed to load")).to_contain_text("Version 2 failed to load")
    finally:
        shutil.rmtree(folder)
    expect(versions_of(page, "labelled")).to_have_text("1 serving · 2 ready")
    region(page, "Models").get_by_role("link", name="labelled").click()
    expect(page.locator(".facts")).to_contain_text("Version 1")


def test_a_failed_reload_clears_with_the_next_good_one(controlled, visit):
    server, repository = controlled
    page = visit(server.url, model="mended")
    repository.add("mended", b"junk", version=2)
    page.get_by_role("button", name="Reload").click()
    expect(page.get_by_role("alert").filter(has_text="Version 2 failed to load")).to_be_visible()
    expect(page.get_by_role("alert").filter(has_text="Loading failed")).to_be_visible()
    repository.add("mended", graphs.add_constant(3), version=3)
    assert server.post("/v2/repository/models/mended/load").ok
    expect(page.locator(".facts")).to_contain_text("Version 3")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_versions_page_says_that_its_buttons_act_on_the_whole_model(controlled, visit):
    server, repository = controlled
    page = visit(server.url, "/#/models/replaced/1")
    expect(page.locator("main")).to_contain_text("The buttons act on the whole model")
    repository.add("replaced", graphs.add_constant(2), version=2)
    page.get_by_role("button", name="Reload model").click()
    expect(page.get_by_role("status").filter(has_text="The server now has version 2.")).to_be_visible()

    questions = []
    page.once("dialog", lambda dialog: (questions.append(dialog.message), dialog.accept()))
    page.get_by_role("button", name="Unload model").click()
    expect(page.get_by_role("button", name="Load model", exact=True)).to_be_focused()
    assert questions == ["Unload the whole model replaced, with version 2? Its requests will fail."]


def test_a_double_click_loads_once(controlled, visit):
    server, _ = controlled
    page = visit(server.url, model="clicked")
    held = []
    page.route("**/load", lambda route: held.append(route))
    button = page.get_by_role("button", name=re.compile("^(Load|Reload)$"))
    button.hover()
    page.mouse.down()
    page.mouse.up()
    # While the load is under way, and then the second half of a double click after a quick one.
    page.keyboard.press("Enter")
    wait_until(lambda: page.evaluate("true") and held)[0].continue_()
    expect(button).to_have_text("Reload")
    button.click(trial=True)
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    with page.expect_response("**/overview"):
        pass
    assert (len(held), server.log.count("loaded model=clicked")) == (1, 1)


def test_a_version_whose_worker_is_down_is_not_shown_as_ready(start, repository, visit, tmp_path):
    once = f"""
    import os

    class TritonPythonModel:
        def initialize(self, args):
            with open({str(tmp_path / "pid")!r}, "x") as file:
                file.write(str(os.getpid()))

        def execute(self, requests):
            return []
    """
    tensor = "data_type: TYPE_INT32 dims: 1"
    repository.add(
        "m", once, f'backend: "python" input {{ name: "x" {tensor} }} output {{ name: "y" {tensor} }}'
    )
    server = start("serve", repository)
    os.kill(int((tmp_path / "pid").read_text()), signal.SIGKILL)
    wait_until(lambda: not server.get("/v2/models/m/ready").ok)
    expect(visit(server.url, model="m").locator(".title .pill")).to_have_text("not ready")
