"""The console works in both browsers, and its faults are noticed in both."""

import json
import re

import pytest
from playwright.sync_api import expect

from console.browser import in_both_browsers, new_page, region, save, send, watched

FAULTS = """() => {
    setTimeout(() => { throw new Error("thrown on purpose"); });
    document.body.setAttribute("style", "color: red");
}"""


@in_both_browsers
def test_a_call_is_made_and_saved_and_the_reference_opens(server, visit, tmp_path):
    page = visit(server.url, model="plus")
    page.get_by_role("textbox").fill("5 6 7 8")
    answer = save(send(page).get_by_role("button", name="Save"), tmp_path)
    assert json.loads(answer.read_text())["outputs"][0]["data"] == [7, 8, 9, 10]
    expect(region(page, "Latency").locator(".figure")).to_contain_text("s")
    page.get_by_role("link", name="API reference").click()
    expect(page).to_have_url(re.compile("docs"))
    page.get_by_role("link", name="colour").click()
    expect(send(page)).to_contain_text("[[1.0, 1.0, 1.0]]")


@in_both_browsers
def test_a_scripts_error_and_a_breach_of_the_policy_fail_a_test(server, browsers, browser_name):
    page = new_page(browsers(browser_name))
    with pytest.raises(AssertionError) as failure, watched(page, server.url):
        page.goto(server.url)
        with page.expect_event("pageerror", lambda error: "on purpose" in error.message):
            page.evaluate(FAULTS)
        expect(region(page, "Models")).to_be_visible()
    assert "thrown on purpose" in str(failure.value) and "inline style" in str(failure.value)
