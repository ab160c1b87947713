"""`GET /` and a bare prefix answer 200, which load balancers count on, unless a mount has a page there."""

import pytest

APPLICATION = """
    import bentoml

    async def application(scope, receive, send):
        await send({"type": "http.response.start", "status": 200 if scope["path"] in PAGES else 404})
        await send({"type": "http.response.body", "body": scope["method"].encode()})

    @bentoml.service(path_prefix=PREFIX)
    @bentoml.asgi_app(application)
    class Site:
        pass
"""
BROWSER = {"accept": "text/html"}


@pytest.fixture
def site(serve, project):
    def start(pages, prefix=None):
        source = APPLICATION.replace("PAGES", repr(pages)).replace("PREFIX", repr(prefix))
        return serve("alias", "service:Site", folder=project(service__py=source))

    return start


def test_the_index_stands_in_where_a_mount_has_no_page(site):
    server = site(["/hello"])
    assert server.get("/").json()["name"] == "infermux"
    assert server.session.head(server.url).status_code == 200
    assert "console.js" in server.get("/", headers=BROWSER).text
    assert [server.get("/hello").text, server.get("/other").status_code] == ["GET", 404]
    assert (server.post("/").status_code, server.post("/").text) == (404, "POST")


def test_a_mounts_own_page_wins(site):
    assert site(["/"]).get("/", headers=BROWSER).text == "GET"


def test_a_mount_gets_every_path_but_the_routes_of_kserve_and_tensorflow_serving(site):
    own = ["/v2/rerank", "/v1/models", "/v1/embeddings", "/ping", "/predict", "/docs"]
    server = site([*own, "/v2", "/v1/models/Site", "/_infermux/models"])
    assert [server.get(path).text for path in own] == ["GET"] * len(own)
    assert "extensions" in server.get("/v2").json()
    assert "model_version_status" in server.get("/v1/models/Site").json()
    assert "Site" in server.get("/_infermux/models").text


def test_a_bare_prefix_has_the_index_and_sends_a_browser_to_the_console(site):
    server = site([], "/team/shop")
    for path in "/team/shop", "/team/shop/":
        assert server.get(path, allow_redirects=False).json()["name"] == "infermux"
        assert server.get(path, headers=BROWSER).url == f"{server.url}/_infermux/"
