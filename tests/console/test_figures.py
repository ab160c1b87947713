"""The console's figures are right and current, or are not shown as such."""

import re
import shutil
import signal
import time

import pytest
from playwright.sync_api import expect
from security import keys
from security.keys import bearer, secret

from console.browser import region
from console.clock import next_round, stop_time, wait_for_round
from harness import ROOT, graphs, wait_until
from harness.traffic import BODY, QUICK

KEYS = {
    "admin": {"scopes": ["admin"]},
    "team": {"scopes": ["read"], "models": ["steady"]},
    "metered": {"scopes": ["read", "infer"], "rate": 2},
    "scarce": {"scopes": ["read", "infer"], "rate": 0.001, "burst": 2},
}
ADMIN = bearer("admin")


@pytest.fixture(scope="module")
def key_file(tmp_path_factory):
    return keys.write(tmp_path_factory.mktemp("keys") / "keys.toml", **KEYS)


@pytest.fixture(scope="module")
def server(module_start, module_repository, key_file):
    (module_repository / "digits").symlink_to(ROOT / "examples/digits/models/digits")
    for name in ("steady", "other", "deleted"):
        module_repository.add(name, graphs.add_constant(1))
    for version in (1, 2):
        module_repository.add("both", graphs.add_constant(1), "version_policy { all {} }", version=version)
    control = ["--model-control-mode=explicit", "--load-model=*"]
    return module_start("serve", module_repository, *control, "--api-keys", key_file)


@pytest.fixture
def watch(server, visit):
    """Opens the console with a key, and with its time stopped."""

    def open_page(path="/", key="admin"):
        page = visit(server.url, path, timezone_id="UTC")
        page.evaluate("key => sessionStorage.setItem('infermux-key', key)", secret(key))
        return stop_time(page)

    return open_page


def call(server, model, times=1):
    for _ in range(times):
        assert server.post(f"/v2/models/{model}/infer", json=BODY, headers=ADMIN).ok


def control(server, verb, model):
    assert server.post(f"/v2/repository/models/{model}/{verb}", headers=ADMIN).ok


def figure(page, chart="Requests per second"):
    return region(page, chart).locator(".figure")


def number(text):
    return float(text.replace("K", "e3"))


def assert_rate(page, requests, meanwhile):
    """The rate shown must be `requests`, which `meanwhile` makes, over the time between two rounds."""
    earliest = time.monotonic()
    next_round(page)
    began = time.monotonic()
    meanwhile()
    ended = time.monotonic()
    next_round(page)
    slowest, fastest = requests / (time.monotonic() - earliest), requests / (ended - began)
    assert slowest * 0.99 <= number(figure(page).inner_text()) <= fastest * 1.01


@pytest.mark.parametrize(("stop", "width"), [(signal.SIGSTOP, 1360), (signal.SIGKILL, 400)])
def test_a_dead_server_shows_a_warning_and_no_live_figure(start, repository, visit, stop, width):
    repository.add("m", graphs.add_constant(1))
    server = start("serve", repository)
    page = stop_time(
        visit(server.url, model="m", viewport={"width": width, "height": 500}, timezone_id="UTC")
    )
    call(server, "m", 20)
    next_round(page)
    expect(figure(page)).to_have_text(re.compile("^[1-9]"))
    expect(page.locator(".links")).to_contain_text("/s")
    page.get_by_role("textbox").fill("7")

    warning = page.locator(".banner").get_by_role("alert")
    server.process.send_signal(stop)
    try:
        wait_until(lambda: page.clock.fast_forward(5000) or warning.count(), what="a warning")
        expect(warning).to_contain_text("No data from the server since 12:00:02")
        page.locator(".snippet").scroll_into_view_if_needed()
        expect(warning).to_be_in_viewport(ratio=1)
        expect(page.get_by_role("textbox")).to_have_value("7")
        for title in ("m", "Overview"):
            page.locator(".links").get_by_title(title, exact=True).click()
            expect(page.get_by_role("heading", level=1)).to_have_text(title)
            expect(page.locator(".figure")).to_have_text(["–"] * 4)  # noqa: RUF001
            assert set(page.locator(".pill").all_inner_texts()) == {"unknown"}
            assert not re.search(r"\bready|serving|\d/s", page.locator("body").inner_text())
    finally:
        server.process.send_signal(signal.SIGCONT)

    if stop == signal.SIGKILL:
        server.process.wait()
        start("serve", repository, ports=server.ports)
    wait_until(lambda: page.clock.fast_forward(1000) or figure(page).inner_text() == "0", what="a rate")
    expect(page.locator("header .pill")).to_have_text("ready")


def test_requests_that_come_one_at_a_time_are_said_to_seldom_queue(server, watch):
    body = (ROOT / "examples/digits/request.json").read_bytes()
    for _ in range(50):
        assert server.post("/v2/models/digits/infer", data=body, headers=ADMIN).ok
    why = region(watch("/#/models/digits"), "Batching").locator(".why")
    expect(why).to_contain_text("Requests seldom queue")
    expect(why).to_contain_text("Batches average 1.0 rows since this version loaded.")


def test_the_rate_is_steady_while_other_models_reload_and_leave(server, watch, module_repository):
    for model in ("other", "deleted"):
        call(server, model, 40)

    def changes():
        call(server, "steady", 10)
        control(server, "load", "other")
        control(server, "unload", "deleted")
        shutil.rmtree(module_repository / "deleted")
        wait_until(lambda: "deleted" not in server.get("/_infermux/overview", headers=ADMIN).text)
        call(server, "steady", 10)

    assert_rate(watch(), 20, changes)


def test_a_models_rate_is_steady_through_its_own_reload_and_swap(server, watch, module_repository):
    def changes():
        call(server, "steady", 10)
        control(server, "load", "steady")
        call(server, "steady", 10)
        module_repository.add("steady", graphs.add_constant(2), version=2)
        control(server, "load", "steady")
        call(server, "steady", 10)

    assert_rate(watch("/#/models/steady"), 30, changes)


def test_a_change_of_key_makes_up_no_rate(server, watch, key_file):
    call(server, "other", 40)
    page = watch(key="team")
    # One reading is no rate, whatever the load.
    expect(region(page, "Requests per second").locator(".figures")).to_have_text("–measuring")  # noqa: RUF001
    next_round(page)
    expect(figure(page)).to_have_text("0")

    keys.write(key_file, **{**KEYS, "team": {"scopes": ["read"], "models": ["steady", "other"]}})
    wait_until(lambda: "other" in server.get("/_infermux/overview", headers=bearer("team")).text)
    for _ in range(2):
        next_round(page)
        assert figure(page).inner_text() == "0"

    keys.write(key_file, **{name: fields for name, fields in KEYS.items() if name != "team"})
    wait_until(lambda: server.get("/_infermux/overview", headers=bearer("team")).status_code == 401)
    done = page.evaluate("window.rounds")
    page.clock.fast_forward(2000)
    page.get_by_role("dialog").get_by_label("Key", exact=True).fill(secret("admin"))
    page.keyboard.press("Enter")
    wait_for_round(page, done)
    assert figure(page).inner_text() == "0"
    assert_rate(page, 10, lambda: call(server, "steady", 10))


def test_traffic_to_an_older_version_shows_on_the_models_page(server, watch):
    page = watch("/#/models/both")
    assert_rate(page, 20, lambda: call(server, "both/versions/1", 20))
    expect(region(page, "Batching")).to_contain_text("Version 1: Batches average 1.0 rows")
    rates = region(page, "Versions").locator("td:nth-child(3)")
    expect(rates).to_have_text(["0", re.compile("^[1-9]")])

    region(page, "Versions").get_by_role("link", name="2").click()
    expect(region(page, "Batching")).to_contain_text("No request has run yet")
    assert_rate(page, 0, lambda: call(server, "both/versions/1"))


@pytest.mark.parametrize("key", ["metered", "scarce"])
def test_an_open_page_leaves_a_keys_rate_to_its_clients(server, watch, key):
    page = watch("/#/models/other", key)
    for _ in range(2):
        next_round(page)
    answers = [server.post("/v2/models/other/infer", json=BODY, headers=bearer(key)) for _ in range(2)]
    assert [answer.status_code for answer in answers] == [200, 200]
    assert (figure(page).inner_text(), page.get_by_role("alert").count()) == ("0", 0)

    def refusal():
        answer = server.get("/_infermux/traffic", headers=bearer(key))
        return answer.status_code == 429 and answer.text

    assert "over its rate limit for reads" in wait_until(refusal)


def test_charts_have_a_time_axis_and_say_what_is_estimated_or_old(server, watch):
    page = watch("/#/models/other")
    call(server, "other")
    next_round(page)
    latency = region(page, "Latency")
    expect(latency.locator("time")).to_have_text(["11:59:42", "12:00:02"])
    expect(latency.locator(".key.series-1")).to_have_text(re.compile(r"^estimated p99 [\d.]+ .?s$"))
    expect(latency.locator(".figures")).not_to_contain_text("since")
    next_round(page)
    expect(latency.locator(".figures")).to_contain_text("since start")

    # The time in which a page was hidden or asleep is a gap, and its average is not the rate of now.
    call(server, "other", 5)
    done = page.evaluate("window.rounds")
    page.clock.fast_forward(60_000)
    wait_for_round(page, done)
    expect(latency.locator("time")).to_have_text(["12:00:00", "12:01:04"])
    expect(figure(page)).to_have_text("–")  # noqa: RUF001


def test_the_busiest_models_are_those_that_are_busy_now(start, repository, visit):
    names = [f"m{number:02}" for number in range(51)]
    for name in names:
        repository.add(name, graphs.add_constant(1))
    server = start("serve", repository, *QUICK)
    for name in names[:50]:
        call(server, name, 2)
    page = stop_time(visit(server.url))
    call(server, "m50")
    next_round(page)
    models = region(page, "Models")
    expect(models.get_by_role("link").last).to_have_text("m50")
    expect(models).to_contain_text("The 50 busiest now")
    expect(models.get_by_role("columnheader").last).to_have_text("Since start")
