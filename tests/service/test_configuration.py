"""`BENTOML_CONFIG`, `BENTOML_CONFIG_OVERRIDES` and `BENTOML_CONFIG_OPTIONS`."""

import json

import pytest

from harness import run

DESCRIPTORS = """
    import asyncio, bentoml

    svc = bentoml.legacy.Service("sleeper")

    @svc.api(input=bentoml.io.JSON(), output=bentoml.io.JSON())
    async def sleep(seconds):
        await asyncio.sleep(seconds)
"""
CLASS = """
    import asyncio, bentoml

    @bentoml.service(traffic={"timeout": 50}, metrics={"namespace": "own"})
    class Sleeper:
        @bentoml.api
        async def sleep(self, seconds: float) -> None:
            await asyncio.sleep(seconds)
"""
FILE = """
    api_server:
      timeout: 40
      backlog: 100
      metrics: {namespace: from_file}
      http:
        cors: {enabled: true, access_control_allow_headers: null}
    runners:
      workers_per_resource: 2
"""


def warnings_of(server):
    return [line for line in server.log.splitlines() if " WARN " in line]


def workers_of(server, name):
    return server.get("/_infermux/details", params={"model": name}).json()["instances"]


@pytest.mark.parametrize("mode", ["alias", "installed"])
def test_a_service_with_descriptors_takes_the_file_then_the_json_then_the_options(serve, project, mode):
    folder = project(settings__yml=FILE)
    project("project/code", service__py=DESCRIPTORS)
    origins = "api_server.http.cors.access_control_allow_origins"
    env = {
        "BENTOML_CONFIG": "settings.yml",
        "BENTOML_CONFIG_OVERRIDES": json.dumps({"api_server": {"traffic": {"timeout": 30}, "workers": 2}}),
        "BENTOML_CONFIG_OPTIONS": f'api_server.traffic.timeout=1 {origins}[0]="https://${{SITE}}"',
        "SITE": "app.test",
    }
    server = serve(mode, "service:svc", "--working-dir=code", folder=folder, env=env)
    late = server.post("/sleep", json=60, headers={"origin": "https://app.test"})
    assert (late.status_code, late.json()) == (504, {"error": "Not able to process the request in 1 seconds"})
    assert late.headers["access-control-allow-origin"] == "https://app.test"
    assert "from_file_request_total" in server.get("/metrics").text
    assert workers_of(server, "svc") == 2
    backlog, runners = warnings_of(server)
    assert "`backlog` has no effect" in backlog and "`runners.workers_per_resource`" in runners


def test_a_classs_own_settings_come_between_the_defaults_and_those_under_its_name(serve, project):
    defaults = {"workers": 2, "metrics": {"namespace": "default"}}
    services = {**defaults, "Sleeper": {"traffic": {"timeout": 1}}, "Slepper": {"workers": 3}}
    env = {"BENTOML_CONFIG_OVERRIDES": json.dumps({"services": services})}
    server = serve("alias", "service:Sleeper", folder=project(service__py=CLASS), env=env)
    assert server.post("/sleep", json={"seconds": 40}).status_code == 504
    assert "own_request_total" in server.get("/metrics").text
    assert workers_of(server, "Sleeper") == 2
    (warning,) = warnings_of(server)
    assert "`services.Slepper`" in warning


@pytest.mark.parametrize(
    ("variable", "value", "words"),
    [
        ("BENTOML_CONFIG", "absent.yml", "BENTOML_CONFIG cannot be read: No such file"),
        (
            "BENTOML_CONFIG_OVERRIDES",
            "[1]",
            "BENTOML_CONFIG_OVERRIDES cannot be read: it must hold a mapping",
        ),
        ("BENTOML_CONFIG_OPTIONS", "workers", "written as KEY=VALUE"),
        ("BENTOML_CONFIG_OPTIONS", "api_server.traffic=5", "`traffic` must be a mapping"),
        ("BENTOML_CONFIG_OPTIONS", "api_server.ssl.certfile=a.pem", "pass --ssl-certfile"),
    ],
)
def test_what_cannot_be_honoured_stops_the_start(project, variable, value, words):
    flags = "--bentoml=alias", "--host=127.0.0.1", "--port=0"
    ended = run("bentoml", "serve", *flags, cwd=project(service__py=DESCRIPTORS), env={variable: value})
    assert ended.returncode == 1 and words in ended.stderr
