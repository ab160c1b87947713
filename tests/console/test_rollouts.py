"""The Rollouts view, against real rollouts. Each test has its own model on one server."""

import json
import re
import signal

import numpy as np
import pytest
from playwright.sync_api import expect
from rollouts.trials import ROW, Site, adds, failing, infer, status, upload, wait_for
from security import keys

from console.browser import in_both_browsers, region, save
from console.zoo import MARKUP
from harness import graphs, wait_until
from harness.graphs import node, value

ADMIN = {"headers": keys.bearer("admin")}
LARGE = 2**53 + 1
# A busy machine must not make a candidate too slow.
PATIENT = 'max_slowdown = 100000\npromote = "manual"'
CAPTURE = 'capture = { to = "captured", share = "0%" }'
ROLLOUTS = {
    "chromium": 'stages = ["shadow", "50%"]\nrequests = 10',
    "firefox": 'stages = ["shadow", "50%"]\nrequests = 10',
    "fails": 'stages = ["shadow", "5%"]\nduration = "90m"',
    "replaced": 'stages = ["10%"]',
    "private": 'stages = ["shadow"]',
    "frozen": 'stages = ["shadow"]',
}


def doubles_above_one():
    """It adds 1 as the stable version does, until doubling gives more."""
    nodes = [
        node("Add", ["x", "one"], ["raised"]),
        node("Add", ["x", "x"], ["doubled"]),
        node("Max", ["raised", "doubled"], ["y"]),
    ]
    return graphs.model(nodes, [value("x", shape=ROW)], [value("y", shape=ROW)], {"one": np.float32(1)})


def picks(*order):
    """Gives its texts and its numbers in this order."""
    kinds = {"texts": object, "numbers": np.int64}
    nodes = [node("Gather", [name, "order"], [f"picked_{name}"]) for name in kinds]
    ports = ([value(prefix + name, kind, [2]) for name, kind in kinds.items()] for prefix in ("", "picked_"))
    return graphs.model(nodes, *ports, {"order": np.int64(order)})


@pytest.fixture(scope="module")
def server(module_start, module_repository, tmp_path_factory):
    site = Site(module_start, module_repository, tmp_path_factory.mktemp("site"))
    for name in [*ROLLOUTS, "plain"]:
        module_repository.add(name, picks(0, 1) if name == "private" else adds(1))
    site.configure(
        "".join(
            f"[models.{name}]\n{CAPTURE * (name != 'fails')}\n[models.{name}.rollout]\n{PATIENT}\n{rest}\n"
            for name, rest in ROLLOUTS.items()
        )
    )
    scopes = {name: {"scopes": [name]} for name in ("read", "admin")}
    return site.replica("--api-keys", keys.write(site.folder / "keys.toml", **scopes))


@pytest.fixture
def show(server, visit):
    def signed_in(path, key="admin"):
        page = visit(server.url, path)
        page.get_by_role("dialog").get_by_label("Key", exact=True).fill(keys.secret(key))
        page.keyboard.press("Enter")
        return page

    return signed_in


def figures(page, title):
    """The stable version's, and the candidate's."""
    return region(page, title).locator(".pair b")


def verdict_buttons(page):
    return page.get_by_role("button", name=re.compile("Promote|Reject"))


@in_both_browsers
def test_a_candidate_is_followed_through_its_stages_and_promoted(
    server, show, module_repository, browser_name
):
    name = browser_name
    page = show("/")
    line = region(page, "Rollouts").locator(".rollout-lines > div").filter(has_text=name)
    expect(line).to_contain_text("There is no candidate")
    upload(module_repository, 2, doubles_above_one(), name)
    expect(line).to_contain_text("Version 2 runs on copies of requests")
    expect(page.locator(".links").get_by_title(name)).to_contain_text("rollout")
    line.get_by_role("link").click()

    for number, x in enumerate([0, 0, 0, 3, 5, 0]):
        assert infer(server, x, name, headers={**ADMIN["headers"], "x-request-id": f"call-{number}"}).ok
    standing, stages = region(page, "Status"), page.get_by_role("list", name="Stages").get_by_role("listitem")
    expect(standing).to_contain_text("It has answered 6 of the 10 requests that this stage needs")
    expect(stages).to_contain_text([re.compile("Shadow.*now.*6 answered"), re.compile("Canary 50%.*to come")])
    expect(figures(page, "Requests")).to_have_text(["6", "6"])
    expect(figures(page, "Errors")).to_have_text(["0% (0)", "0% (0)"])
    expect(region(page, "Agreement").locator(".figure")).to_have_text("66.67%")
    expect(region(page, "Outputs").get_by_role("cell")).to_have_text(["y", "tolerance", "2 of 6", "4"])
    expect(region(page, "Scores").get_by_role("img")).to_have_accessible_name(
        "0.95 to 1: 66.67% of Version 1, 66.67% of Version 2; "
        "4 to 8: 33.33% of Version 1, 16.67% of Version 2; 8 to 16: 0% of Version 1, 16.67% of Version 2"
    )
    evidence = status(server, name, **ADMIN)["evidence"]
    for side, shown in zip(
        ["stable", "candidate"], figures(page, "Run time, p95").all_inner_texts(), strict=True
    ):
        number, unit = shown.split()
        millis = float(number) * {"µs": 1e-3, "ms": 1, "s": 1e3}[unit]
        assert millis == pytest.approx(evidence[side]["run_ms"]["p95"], rel=0.01)

    differences = region(page, "Requests that differ most")
    expect(differences.locator("summary")).to_contain_text(["Differs by 4call-4", "Differs by 2call-3"])
    differences.locator("summary").first.click()
    expect(differences.locator(".code")).to_have_text("[[5.0, 5.0, 5.0, 5.0]]")
    expect(differences.get_by_role("row").nth(4).get_by_role("cell")).to_have_text(["[0, 3]", "6.0", "10.0"])

    def has_passed():
        infer(server, 0, name, **ADMIN)
        return status(server, name, **ADMIN)["awaits_promotion"]

    wait_until(has_passed)
    expect(standing).to_contain_text("Version 2 has passed, and waits to be promoted")
    page.get_by_role("radio", name="Canary 50%").check()
    canary = status(server, name, **ADMIN)["stages"][1]["evidence"]
    expect(figures(page, "Requests")).to_have_text(
        [str(canary[it]["requests"]) for it in ("stable", "candidate")]
    )

    questions, orders = [], []
    page.on("dialog", lambda dialog: (questions.append(dialog.message), dialog.accept()))
    page.on("request", lambda request: request.method == "POST" and orders.append(request.url))
    page.get_by_role("button", name="Promote version 2").dblclick()
    expect(standing).to_have_text("Version 2 was promotedAn operator promoted it.")
    expect(verdict_buttons(page)).to_have_count(0)
    assert questions == [f"Promote version 2 of {name}? It will replace version 1 on every replica."]
    assert len(orders) == 1
    assert infer(server, 0, name, **ADMIN).json()["model_version"] == "2"


def test_the_page_says_why_a_candidate_waits_was_rejected_or_is_not_tried(server, show, module_repository):
    upload(module_repository, 2, failing(), "fails")
    page = show("/#/models/fails")
    region(page, "Rollout").get_by_role("link").click()
    standing = region(page, "Status")
    expect(standing).to_contain_text(re.compile(r"0 of the 1,000 requests.*lasted \d+ s of its 1 h 30 min"))
    for x in (0, 0, 5, 5):
        assert infer(server, x, "fails", **ADMIN).ok
    expect(figures(page, "Errors")).to_have_text(["0% (0)", "50% (2)"])
    expect(standing).to_contain_text("It may fail more requests than max_errors allows")
    expect(region(page, "Requests that differ most")).to_contain_text("only if the model has capture")

    wait_for(server, "rejected", 2, "fails", lambda: infer(server, 5, "fails", **ADMIN), **ADMIN)
    expect(standing).to_contain_text(re.compile(r"Version 2 was rejectedToo many errors: \d+ of its \d+ "))
    expect(page.get_by_role("list", name="Stages").locator(".word")).to_have_text(["rejected", "not reached"])
    expect(verdict_buttons(page)).to_have_count(0)

    upload(module_repository, 3, b"not a model", "fails")
    expect(standing).to_contain_text("Version 3 failed to load")
    expect(page.get_by_role("alert")).to_contain_text("Version 3 failed to load")
    expect(region(page, "Errors")).to_be_hidden()
    expect(verdict_buttons(page)).to_have_count(0)

    for name, why in [("plain", "has no rollout"), ("nope", "There is no model nope")]:
        page.goto(f"{server.url}/#/rollouts/{name}")
        expect(page.get_by_role("main")).to_contain_text(re.compile(f"Not found.*{why}"))


def test_a_verdict_is_for_the_candidate_that_was_shown(server, show, module_repository):
    def undecided():
        now = status(server, "replaced", **ADMIN)
        return now["waits_for"] == ["requests"] and now["undecided"]

    def answer_after_an_upload(version, graph):
        def answer(dialog):
            before = undecided()
            upload(module_repository, version, graph, "replaced")
            # While the folder is being replaced, an older version is the candidate.
            wait_until(lambda: (now := undecided()) and now != before and now["version"] == version)
            dialog.accept()

        page.once("dialog", answer)

    upload(module_repository, 2, adds(2), "replaced")
    page = show("/#/rollouts/replaced")
    expect(region(page, "Status")).to_contain_text("Version 2 answers 10% of requests")
    for shown, graph, refusal in [(2, adds(3), "is version 3, not 2"), (3, adds(4), "now has other files")]:
        answer_after_an_upload(3, graph)
        page.get_by_role("button", name=f"Promote version {shown}").click()
        expect(page.get_by_role("alert")).to_contain_text(refusal)
        assert status(server, "replaced", **ADMIN)["stable"] == 1

    page.once("dialog", lambda dialog: dialog.dismiss())
    page.get_by_role("button", name="Promote version 3").click()
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Reject version 3").click()
    expect(region(page, "Status")).to_have_text("Version 3 was rejectedAn operator rejected it.")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_captured_requests_stay_text_and_reach_only_an_admin(server, show, module_repository, tmp_path):
    upload(module_repository, 2, picks(1, 0), "private")
    wait_for(server, "shadow", 2, "private", **ADMIN)
    inputs = [
        {"name": "texts", "datatype": "BYTES", "shape": [2], "data": [MARKUP, "a secret"]},
        {"name": "numbers", "datatype": "INT64", "shape": [2], "data": [LARGE, 7]},
    ]
    assert server.post("/v2/models/private/infer", json={"inputs": inputs}, **ADMIN).ok

    page = show("/#/rollouts/private", "read")
    expect(region(page, "Agreement")).to_contain_text("0%Of 1 request compared")
    expect(region(page, "Requests that differ most")).to_contain_text("only an admin key")
    expect(page.locator(".facts")).to_contain_text("Promote and Reject need an admin key")
    expect(verdict_buttons(page)).to_have_count(0)
    for path in ("overview", "rollouts", "rollouts/private", "rollouts/private?tensors=true"):
        assert "secret" not in server.get(f"/_infermux/{path}", headers=keys.bearer("read")).text
    assert "secret" not in server.get("/_infermux/rollouts/private?tensors=false", **ADMIN).text
    assert server.get("/_infermux/rollouts/private?tensors=no", **ADMIN).status_code == 400

    page = show("/#/rollouts/private")
    differences = region(page, "Requests that differ most")
    differences.locator("summary").click()
    expect(differences.locator(".code")).to_have_text([f'["{MARKUP}", "a secret"]', f"[{LARGE}, 7]"])
    expect(differences.get_by_role("row").nth(1).get_by_role("cell")).to_have_text(
        ["[0]", f'"{MARKUP}"', '"a secret"']
    )
    assert page.locator("main img").count() == 0
    assert json.loads(save(differences.get_by_role("button"), tmp_path).read_text())["inputs"] == inputs


def test_nothing_looks_live_or_can_be_decided_while_the_server_is_stopped(server, show, module_repository):
    upload(module_repository, 2, adds(2), "frozen")
    page = show("/#/rollouts/frozen")
    expect(page.locator(".title .pill")).to_have_text("shadow")
    server.process.send_signal(signal.SIGSTOP)
    try:
        expect(page.locator(".title .pill")).to_have_text("unknown")
        expect(region(page, "Status")).to_contain_text("When last seen: Version 2")
        expect(page.locator(".rollout")).to_have_css("filter", "grayscale(1)")
        expect(verdict_buttons(page)).to_have_count(0)
    finally:
        server.process.send_signal(signal.SIGCONT)
    expect(verdict_buttons(page)).to_have_count(2)
