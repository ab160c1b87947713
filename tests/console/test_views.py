"""What the console shows, in a real browser."""

import re
import shutil
import subprocess
from http.server import BaseHTTPRequestHandler

import pytest
from playwright.sync_api import expect

from console.browser import region, send
from console.zoo import HOSTILE, MARKUP
from harness import ROOT, binary, graphs, wait_until
from harness.loopback import LoopbackServer

FILES = ROOT / "crates/frontends/ops/console"


def test_a_browser_gets_the_page_and_other_clients_the_list_of_routes(server):
    for path in ("/", "/_infermux", "/_infermux/"):
        assert server.get(path).json()["name"] == "infermux"
        page = server.get(path, headers={"Accept": "text/html,*/*;q=0.8"})
        assert page.text.startswith("<!doctype html>")
        assert page.headers["Vary"] == "Accept"
        assert "default-src 'none'" in page.headers["Content-Security-Policy"]
        assert "unsafe" not in page.headers["Content-Security-Policy"]


def test_the_binary_holds_every_file_and_they_are_small(server):
    files = [path for path in FILES.rglob("*") if path.suffix in (".js", ".css", ".svg")]
    for path in files:
        assert server.get(f"/_infermux/console/{path.relative_to(FILES)}").content == path.read_bytes()
    assert 10_000 < sum(path.stat().st_size for path in files) < 300_000
    assert server.get("/_infermux/console/tsconfig.json").status_code == 404


def test_hostile_names_errors_and_outputs_stay_text(server, visit):
    page = visit(server.url)
    expect(region(page, "Failed to load")).to_contain_text(f"ValueError: {MARKUP}")
    region(page, "Models").get_by_role("link", name=MARKUP).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(HOSTILE)
    expect(region(page, "Inputs and outputs")).to_contain_text(MARKUP)
    page.get_by_role("textbox").fill("<script>alert(1)</script><b id=made>")
    expect(send(page)).to_contain_text("<script>alert(1)</script><b id=made>")
    assert page.locator("main img, main script, #made").count() == 0

    page.get_by_role("link", name="broken").click()
    expect(page.get_by_role("alert")).to_contain_text(
        re.compile(f"Version 1 failed to load.*{re.escape(MARKUP)}", re.S)
    )
    page.get_by_role("link", name="Shop").click()
    page.get_by_label("Entry point").select_option("page")
    page.get_by_label("Body").fill(MARKUP)
    expect(send(page)).to_contain_text(MARKUP)
    assert page.locator("main img").count() == 0

    page.get_by_role("link", name="API reference").click()
    page.get_by_role("link", name=MARKUP).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(HOSTILE)
    expect(send(page)).to_contain_text("hello")
    assert page.locator("main img").count() == 0


def test_the_batch_dimension_is_marked_only_where_there_is_one(server, visit):
    page = visit(server.url, model="digits")
    tensors = region(page, "Inputs and outputs")
    expect(tensors.get_by_role("row").nth(1)).to_contain_text("batch × 8 × 8")  # noqa: RUF001
    expect(tensors).to_contain_text("as [1, 8, 8], not [8, 8], and at most 256 rows")
    page.get_by_role("link", name="flags").click()
    expect(tensors).to_contain_text("There is no batch dimension")


def test_the_charts_show_requests_that_were_refused(server, visit):
    page = visit(server.url)
    refused = region(page, "Requests per second").locator(".key.series-2")
    expect(refused).to_contain_text("refused")

    def shows_them():
        assert server.post("/v2/models/colour/infer", data="{").status_code == 400
        return re.search("[1-9]", refused.inner_text())

    wait_until(shows_them)


def test_the_charts_follow_traffic_and_the_batches_are_explained(server, visit):
    page = visit(server.url, model="colour")
    batching = region(page, "Batching")
    expect(batching).to_contain_text("only if they overlap")
    command = (
        batching.locator("pre").inner_text().replace("infermux bench", f"{binary()} bench --duration 1", 1)
    )
    page.get_by_role("button", name="Repeat").click()
    expect(region(page, "Requests per second").locator(".figure")).to_have_text(re.compile("^[1-9]"))
    for chart, figure in [("Latency", "s$"), ("Batch size", "^[1-9]"), ("Time by stage", "s$")]:
        expect(region(page, chart).locator(".figure")).to_have_text(re.compile(figure))
        expect(region(page, chart).locator(".series-0 .line")).to_have_attribute("d", re.compile(r"^M\d"))
    page.get_by_role("button", name="Stop").click()
    expect(batching).to_contain_text("Batches average")
    expect(batching.get_by_role("img").first).to_have_accessible_name(re.compile(r"s at 1\b"))
    subprocess.run(["bash", "-c", command], check=True, capture_output=True)

    page.get_by_role("link", name="flags").click()
    expect(batching).to_contain_text("Each request runs alone: its tensors have no free first dimension")
    page.get_by_role("link", name="Shop").click()
    expect(batching).to_contain_text("up to 16 rows")


def test_an_ensemble_is_drawn_and_leads_to_its_steps_and_their_versions(server, visit):
    page = visit(server.url, model="pipeline")
    graph = region(page, "Ensemble")
    expect(graph.locator(".edge")).to_have_count(4)
    first, second = (graph.get_by_role("link", name=f"Step {name}") for name in ("plus", "pair"))
    assert first.bounding_box()["x"] < second.bounding_box()["x"]
    first.click()
    expect(send(page)).to_contain_text("[[3.0, 3.0, 3.0, 3.0]]")
    region(page, "Versions").get_by_role("link", name="1").click()
    expect(page.locator(".facts")).to_contain_text("Version 1")
    expect(send(page)).to_contain_text("[[2.0, 2.0, 2.0, 2.0]]")
    page.get_by_text("Configuration in effect").click()
    expect(page.locator("details")).to_contain_text(['"max_batch_size": 64'])


def test_a_request_can_be_made_with_the_keyboard_alone(server, visit):
    page = visit(server.url)
    expect(region(page, "Models")).to_contain_text("plus")
    page.keyboard.type("/p")
    for key in ["ArrowDown", "End", "Home", "ArrowDown", "ArrowDown", "Enter"]:
        page.keyboard.press(key)
    expect(page.get_by_role("textbox")).to_be_visible()
    for _ in range(10):
        page.keyboard.press("Tab")
        if page.locator("[type=radio]:focus").count():
            break
    page.keyboard.press("ArrowRight")
    expect(page.locator(".snippet")).to_contain_text("plus:predict")
    for key in ["Tab", "Tab", "Control+a", *"5,6,7,8", "Control+Enter"]:
        page.keyboard.press(key)
    expect(region(page, "Answer")).to_contain_text('"predictions": [[7.0, 8.0, 9.0, 10.0]]')


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_theme_follows_the_system_until_it_is_switched(server, visit, scheme):
    def is_dark():
        colour = page.locator("body").evaluate("body => getComputedStyle(body).backgroundColor")
        return int(re.search(r"\d+", colour)[0]) < 128

    page = visit(server.url, color_scheme=scheme)
    assert is_dark() == (scheme == "dark")
    page.get_by_role("button", name="Theme").click()
    page.reload()
    assert is_dark() != (scheme == "dark")


def test_a_hidden_page_asks_for_nothing(server, visit):
    page = visit(server.url, "/docs")
    page.clock.install()
    page.goto(server.url + "/#/models/plus")
    expect(region(page, "Batching")).to_contain_text("Setting")
    asked = []

    def set_hidden(hidden):
        page.evaluate(
            "value => Object.defineProperty(document, 'hidden', {value, configurable: true})", hidden
        )
        page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")

    def asks():
        asked.clear()
        for _ in range(3):
            page.clock.run_for(5000)
            page.wait_for_timeout(100)
        return bool(asked)

    page.on("request", lambda request: asked.append(request.url))
    set_hidden(True)
    # A round that had begun may end. A page that went on would ask in each of these.
    wait_until(lambda: not any(asks() for _ in range(2)))
    set_hidden(False)
    wait_until(asks)


def test_both_pages_work_behind_a_path_prefix(server, visit):
    class Proxy(BaseHTTPRequestHandler):
        def forward(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            url = server.url + self.path.removeprefix("/team/a")
            answer = server.session.request(self.command, url, headers=dict(self.headers), data=body)
            self.send_response(answer.status_code)
            self.send_header("Content-Type", answer.headers.get("Content-Type", ""))
            self.end_headers()
            self.wfile.write(answer.content)

        do_GET = do_POST = forward

    with LoopbackServer(Proxy) as proxy:
        root = f"{proxy.url}/team/a"
        for path in ("/#/models/plus", "/_infermux#/models/plus", "/_infermux/docs#/models/plus"):
            page = visit(root, path)
            expect(send(page)).to_contain_text("3.0")
            expect(page.locator(".snippet")).to_contain_text(f"curl {root}/v2/models/plus/infer")
            page.close()


@pytest.mark.slow
def test_a_thousand_models_stay_usable(repository, start, visit):
    first = repository.add("m0000", graphs.identity())
    for number in range(1, 1000):
        shutil.copytree(first, repository / f"m{number:04}")
    server = start("serve", repository)
    page = visit(server.url)
    expect(page.locator(".heading")).to_contain_text("1,000 of 1,000 models ready")
    expect(region(page, "Models").get_by_role("link")).to_have_count(50)
    assert page.locator(".links a[tabindex='0']").count() == 1
    assert len(server.get("/_infermux/overview").content) < 250_000
    for path in ("/", "/docs"):
        page.goto(server.url + path)
        expect(page.locator(".links a").last).to_contain_text("m0999")
        page.keyboard.type("/0876\n")
        expect(page.get_by_role("heading", level=1)).to_have_text("m0876")
        expect(send(page)).to_contain_text("[[1.0, 1.0, 1.0, 1.0]]")
