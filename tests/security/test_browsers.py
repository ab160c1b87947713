"""What a web page can do to a server on its visitor's machine, tried in a real browser."""

import pytest
from playwright.sync_api import sync_playwright
from security import keys

from harness import programs, run
from harness.graphs import add_constant

FLAGS = ["--onnx-engine=embedded", "--model-control-mode=explicit", "--load-model=*"]
UNLOAD, LOAD = (f"/v2/repository/models/m/{verb}" for verb in ("unload", "load"))
RUN = "/v1/models/m:predict"
FETCH = "([url, options]) => fetch(url, options).then(answer => answer.status, () => 'blocked')"
PREDICT = {
    "method": "POST",
    "headers": {"content-type": "application/json"},
    "body": '{"instances": [[0,0,0,0]]}',
}


@pytest.fixture(scope="module")
def models(module_repository):
    module_repository.add("m", add_constant(1))
    return module_repository


@pytest.fixture(scope="module")
def server(module_start, models):
    return module_start("serve", models, *FLAGS)


@pytest.fixture(scope="module")
def fetch():
    """Calls `fetch` in a page of an origin. `site.test` resolves to loopback, as after a rebinding."""
    rules = "--host-resolver-rules=MAP site.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=programs.from_debian("chromium"),
            args=[rules, "--no-proxy-server", "--disable-quic"],
        )
        page = browser.new_page(bypass_csp=True)

        def fetch(origin, url, **options):
            # A refusal is a page of that origin too.
            page.goto(f"{origin}/v2")
            return page.evaluate(FETCH, [url, options])

        yield fetch
        browser.close()


def is_loaded(server):
    return server.get("/v2/models/m/ready").ok


def runs(server):
    return server.statistics("m")["inference_count"]


def test_another_origin_can_neither_read_nor_run_nor_administer(server, fetch):
    other, before = f"http://{server.grpc_address}", runs(server)
    assert fetch(other, f"{server.url}/v2/models/m") == "blocked"
    assert fetch(other, server.url + RUN, **PREDICT) == "blocked"
    for path in (RUN, UNLOAD):
        # Status 0 is an answer that came and is hidden.
        assert fetch(other, server.url + path, **PREDICT, mode="no-cors") == 0
    assert is_loaded(server) and runs(server) == before


def test_a_get_with_no_origin_loads_no_model(start, models, server, fetch):
    lazy = start("serve", models, "--onnx-engine=embedded", "--memory-budget=1GB")
    assert fetch(server.url, f"{lazy.url}/v2/models/m", mode="no-cors") == 0
    assert not is_loaded(lazy)
    assert fetch(lazy.url, "/v2/models/m", mode="no-cors") == 200
    assert is_loaded(lazy)


def test_a_name_that_was_rebound_to_loopback_can_do_nothing(server, fetch):
    rebound = f"http://site.test:{server.http_port}"
    assert fetch(rebound, "/v2/models/m") == 403
    assert fetch(rebound, RUN, **PREDICT) == 403
    assert fetch(rebound, UNLOAD, method="POST") == 403
    call = "/inference.GRPCInferenceService/RepositoryModelUnload"
    message = "\0\0\0\0\x03\x12\x01m"
    assert (
        fetch(rebound, call, method="POST", headers={"content-type": "application/grpc"}, body=message) == 200
    )
    assert is_loaded(server)


def test_a_rebound_name_cannot_read_a_listener_on_every_address(start, models, fetch):
    server = start("serve", models, *FLAGS, host="0.0.0.0")
    rebound = f"http://site.test:{server.http_port}"
    disguise = {"accept-language": "", "user-agent": "node", "sec-fetch-mode": "cors"}
    for options in ({}, {"method": "HEAD"}, {"headers": disguise, "referrerPolicy": "no-referrer"}):
        assert fetch(rebound, "/v2/models/m", **options) == 403, options
    assert fetch(rebound, RUN, **PREDICT) == 403
    assert fetch(f"http://127.0.0.1:{server.http_port}", "/v2/models/m") == 200


def test_the_servers_own_pages_can_under_each_of_its_names(start, models, fetch):
    server = start("serve", models, *FLAGS, "--allow-host=site.test")
    for origin in (server.url, f"http://site.test:{server.http_port}"):
        assert fetch(origin, UNLOAD, method="POST") == 200
        assert not is_loaded(server)
        assert fetch(origin, LOAD, method="POST") == 200
        assert fetch(origin, RUN, **PREDICT) == 200


def test_a_named_origin_may_do_all_and_a_star_all_but_administer(start, server, models, fetch):
    named = start("serve", models, *FLAGS, "--cors-origin", f"{server.url.upper()}/,*")
    for origin, status in ((server.url, 200), (f"http://{server.grpc_address}", 403)):
        assert fetch(origin, named.url + RUN, **PREDICT) == 200
        assert fetch(origin, named.url + LOAD, method="POST") == status
    assert "no path" in run("serve", models, "--cors-origin=https://app.test/page").stderr


def test_a_page_sends_its_key_across_origins(start, server, models, fetch, tmp_path):
    path = keys.write(tmp_path / "keys.toml", page={"scopes": ["read"]})
    keyed = start("serve", models, *FLAGS, "--cors-origin", server.url, "--api-keys", path)
    assert fetch(server.url, f"{keyed.url}/v2") == 401
    assert fetch(server.url, f"{keyed.url}/v2", headers=keys.bearer("page")) == 200
    assert fetch(f"http://{server.grpc_address}", f"{keyed.url}/v2", headers=keys.bearer("page")) == "blocked"
