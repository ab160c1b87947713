"""Addresses and searches lead to what was asked for, or say that it is not there."""

import pytest
from playwright.sync_api import expect

from console.browser import send
from harness import graphs
from harness.traffic import QUICK, wait_for_state


@pytest.fixture(scope="module")
def berts(module_start, module_repository):
    for name in ("albert", "bert", "a-bert", "bert-large"):
        module_repository.add(name, graphs.add_constant(1))
    return module_start("serve", module_repository, *QUICK)


def heading(page):
    return page.get_by_role("heading", level=1)


@pytest.mark.parametrize("path", ["/", "/docs"])
def test_what_does_not_exist_is_not_found_until_it_does(berts, module_repository, visit, path):
    name = f"nope{len(path)}"
    page = visit(berts.url, path, model=name)
    expect(heading(page)).to_have_text("Not found")
    expect(page.locator("main")).to_contain_text(name)
    page.goto(f"{berts.url}{path}#/no/such/page")
    expect(page.locator("main")).to_contain_text("has no such page")
    module_repository.add(name, graphs.add_constant(1))
    wait_for_state(berts, name, 1, "ready")
    page.goto(f"{berts.url}{path}#/models/{name}")
    expect(heading(page)).to_have_text(name)


def test_a_version_that_does_not_exist_is_not_found(berts, visit):
    page = visit(berts.url, "/#/models/bert/9")
    expect(page.locator("main")).to_contain_text("Not foundThe model bert has no version 9")


@pytest.mark.parametrize("path", ["/", "/docs"])
def test_a_search_puts_the_closest_name_first(berts, visit, path):
    page = visit(berts.url, path)
    expect(page.locator(".links")).to_contain_text("albert")
    page.keyboard.type("/bert\n")
    expect(heading(page)).to_have_text("bert")
    models = page.locator(".links a[href^='#/models/'] .name")
    expect(models).to_have_text(["bert", "bert-large", "a-bert", "albert"])


def test_a_search_of_the_reference_finds_routes_and_a_services_apis(server, visit):
    page = visit(server.url, "/docs")
    expect(page.locator(".links")).to_contain_text("Shop")
    page.keyboard.type("/shout\n")
    expect(heading(page)).to_have_text("POST /shout")
    expect(send(page)).to_contain_text("A SAMPLE")
    for words, title in [
        ("repository", "POST /v2/repository/index"),
        ("prometheus", "GET /_infermux/metrics"),
    ]:
        page.get_by_role("searchbox").fill(words)
        page.keyboard.press("Enter")
        expect(heading(page)).to_have_text(title)


@pytest.mark.parametrize("path", ["/docs/", "/_infermux/docs/"])
def test_the_reference_opens_with_a_last_slash(berts, visit, path):
    page = visit(berts.url, path, model="bert")
    expect(heading(page)).to_have_text("bert")
    assert page.url == f"{berts.url}{path[:-1]}#/models/bert"
