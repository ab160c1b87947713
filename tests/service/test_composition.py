"""Dependencies and mounted applications, and a warning for each thing in them that has no effect."""

import json

import pytest

from harness import wait_until


@pytest.fixture(scope="module", params=["alias", "installed"])
def server(request, module_serve):
    options = {"BENTOML_CONFIG_OPTIONS": "api_server.workers=2"}
    return module_serve(request.param, "composed:Composed", env=options)


def test_a_dependencys_status_and_cookies_do_not_reach_the_client(server):
    answer = server.post("/call")
    assert (answer.status_code, answer.text, answer.headers.get("set-cookie")) == (200, "done", None)


def test_a_dependency_says_whether_it_is_ready(server):
    assert server.post("/ready").json() is True


def test_a_dependency_that_is_slow_to_say_so_is_not_ready(serve, project):
    source = """
        import asyncio, bentoml

        @bentoml.service
        class Slow:
            seconds = 0

            async def __is_ready__(self):
                return await asyncio.sleep(self.seconds, True)

        @bentoml.service
        class Asker:
            slow = bentoml.depends(Slow)

            @bentoml.api
            def ask(self) -> bool:
                self.slow.seconds = 600
                return self.slow.to_sync.is_ready(0.05)
    """
    assert serve("alias", "service", folder=project(service__py=source)).post("/ask").json() is False


def test_a_stray_last_slash_is_redirected(server):
    answer = server.post("/call/?a=1", json={})
    (redirect,) = answer.history
    assert (redirect.status_code, redirect.headers["location"], answer.text) == (307, "/call?a=1", "done")
    assert server.post("/absent/").status_code == 404


def test_it_is_redirected_under_a_mount_at_the_root_too(serve, project):
    source = """
        import bentoml, fastapi

        @bentoml.service
        @bentoml.asgi_app(fastapi.FastAPI())
        class Rooted:
            @bentoml.api(route="/one/")
            def one(self) -> int:
                return 1
    """
    assert serve("alias", "service", folder=project(service__py=source)).post("/one").json() == 1


def test_tasks_made_at_the_start_and_after_a_response_run(server):
    assert server.post("/later").text == "soon"
    wait_until(lambda: server.post("/noted").json() == ["refreshed", "later"])


def test_mounted_applications_know_their_prefix(server):
    assert server.get("/app/link").json() == "/app/link"
    assert server.post("/old/a", data="body").text == "/old /a body"


def test_what_has_no_effect_is_named(server):
    warnings = [line for line in server.log.splitlines() if " WARN " in line]
    names = ["`workers` of 'Inner'", "`traffic.timeout` of 'Inner'", "`api_server`"]
    assert [sum(name in line for line in warnings) for name in names] == [1] * len(warnings)


def test_metadata_lists_only_what_tensors_can_call(server):
    metadata = server.get("/v1/models/Composed/metadata").json()["metadata"]
    assert sorted(metadata["signature_def"]["signature_def"]) == [
        "later",
        "noted",
        "ready",
        "serving_default",
    ]


def test_monitoring_records_carry_the_requests_id(serve, project, tmp_path):
    source = f"""
        import bentoml

        @bentoml.service(monitoring={{"enabled": True, "options": {{"log_path": "{tmp_path}"}}}})
        class Watched:
            @bentoml.api
            def note(self, size: int) -> None:
                with bentoml.monitor("sizes") as monitor:
                    monitor.log(size, name="size", role="feature", data_type="numerical")
    """
    server = serve("auto", "service", folder=project(service__py=source))
    request_id = server.post("/note", json={"size": 3}).headers["x-bentoml-request-id"]
    record = json.loads((tmp_path / "sizes/data/data.1.log").read_text())
    assert (record["size"], int(record["request_id"])) == (3, int(request_id, 16))
    assert "has no effect" not in server.log
