"""Finding a service, choosing its BentoML, and saying why it cannot be loaded."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from harness import binary, free_ports, run, wait_until

WHERE = """
    import os, sys, time
    import bentoml

    @bentoml.service({settings})
    class Where:
        @bentoml.api
        def where(self, seconds: float = 0) -> dict:
            time.sleep(seconds)
            return {{
                "installed": "_bentoml_sdk" in sys.modules,
                "heavy": sorted({{"numpy", "pandas", "PIL", "starlette"}} & sys.modules.keys()),
                "pid": os.getpid(),
                "version": bentoml.server_context.bento_version,
                "value": {value},
            }}
"""


def where(settings="", value="None"):
    return WHERE.format(settings=settings, value=value)


def failure(folder, *words):
    done = run("bentoml", "serve", *words, "--host=127.0.0.1", "--port=0", cwd=folder)
    assert done.returncode == 1
    return done.stdout + done.stderr


def test_a_bentofile_names_the_service_and_the_alias_is_the_default(serve, project):
    source = where("runner_probe={'period': 5}", "bentoml.use_arguments().colour")
    folder = project(app__py=source, bentofile__yaml='\ufeffservice: "app.py:Where"  # entry\r\n')
    server = serve("auto", ".", "--arg", "colour=red", "--api-workers=2", folder=folder)
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(
            lambda _: requests.post(server.url + "/where", json={"seconds": 0.5}).json(), "ab"
        )
    assert (first["installed"], first["heavy"], first["value"]) == (False, [], "red")
    assert first["pid"] != second["pid"]
    assert "`runner_probe` has no effect" in server.log
    assert sorted(path.name for path in folder.iterdir()) == ["app.py", "bentofile.yaml"]


@pytest.mark.parametrize("mode", ["alias", "installed"])
def test_a_built_bento_by_its_tag(serve, project, tmp_path, mode):
    description = """
        service: service:Where
        name: where
        version: v7
        bentoml_version: 1.4.40
        creation_time: '2025-01-01T00:00:00+00:00'
        entry_service: Where
        services:
        - {name: Where, service: '', models: [], dependencies: [], config: {}}
    """
    project("bentos/where/v7/src", service__py=where())
    project("bentos/where/v7", bento__yaml=description)
    project("bentos/where", latest="v7")
    assert serve(mode, "where:latest", folder=tmp_path).post("/where").json()["version"] == "v7"


@pytest.mark.parametrize(
    "files",
    [
        {"bentofile__yaml": "service: service:Where\nargs:\n  colour: red\n  size: 3\n"},
        {"pyproject__toml": "[tool.bentoml.build]\nservice='service:Where'\nargs={colour='red', size=3}"},
    ],
    ids=["yaml", "toml"],
)
def test_a_projects_arguments_yield_to_the_command_lines(serve, project, files):
    folder = project(service__py=where(value="vars(bentoml.use_arguments())"), **files)
    server = serve("alias", ".", "--arg", "colour=blue", folder=folder)
    assert server.post("/where").json()["value"] == {"colour": "blue", "size": 3}


def test_a_built_bento_keeps_its_arguments_and_its_models_commits(serve, project):
    description = """
        service: service:Where
        args: {size: 3}
        services:
        - name: Where
          models:
          - registry: huggingface
            metadata: {model_id: owner/model, revision: 0a1b}
    """
    hub = "def snapshot_download(name, revision, **_): return f'{name}@{revision}'"
    value = "[bentoml.use_arguments().size, bentoml.models.HuggingFaceModel('Owner/Model').resolve()]"
    project("built/src", service__py=where(value=value), huggingface_hub__py=hub)
    server = serve("alias", ".", folder=project("built", bento__yaml=description))
    assert server.post("/where").json()["value"] == [3, "Owner/Model@0a1b"]


def test_the_service_may_choose_its_port(project):
    (port,) = free_ports(1)
    folder = project(service__py=where(f"http={{'host': '127.0.0.1', 'port': {port}}}"))
    command = [binary(), "bentoml", "serve", "--python", sys.executable, "--working-dir", folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert any(f"http://127.0.0.1:{port}" in line for line in process.stdout)
            assert requests.post(f"http://127.0.0.1:{port}/where").ok
        finally:
            process.send_signal(2)


def test_a_name_met_only_while_serving_restarts_it_on_the_installed_bentoml(serve, project):
    server = serve(
        "auto", "service", folder=project(service__py=where(value="str(getattr(bentoml, 'Tag')('a', 'b'))"))
    )
    answer = wait_until(lambda: server.post("/where"), timeout=120).json()
    assert (answer["installed"], answer["value"]) == (True, "a:b")


def test_the_model_store_and_runners(serve, tmp_path):
    train = """if True:
        import bentoml
        from sklearn import datasets, tree
        model = tree.DecisionTreeClassifier().fit(*datasets.load_iris(return_X_y=True))
        bentoml.sklearn.save_model("iris", model, signatures={"predict": {"batchable": True}})
    """
    subprocess.run(
        [sys.executable, "-c", train],
        env={"BENTOML_HOME": str(tmp_path), "BENTOML_DO_NOT_TRACK": "true"},
        check=True,
    )
    server = serve("auto", "stored:svc")
    assert "so it runs on the installed BentoML" in server.log
    assert "rows for `iris.predict`" in server.get("/_infermux/performance").json()[0]["why"]
    assert server.post("/classify", json=[[5.1, 3.5, 1.4, 0.2], [6.7, 3.0, 5.2, 2.3]]).json() == [0, 2]
    rows = [row for (row,) in server.post("/add", json=[*range(9)]).json()]
    assert [total for total, _ in rows] == [*range(10, 19)] and max(batch for _, batch in rows) == 4


def test_a_dependency_by_url(serve, project):
    other = serve("auto", "native:Native")
    source = f"""
        import bentoml

        @bentoml.service
        class Front:
            other = bentoml.depends(url="{other.url}")

            @bentoml.api
            async def both(self) -> list:
                return await self.other.to_async.add(values=[1])
    """
    front = serve("auto", "service", folder=project(service__py=source))
    assert front.post("/both").json() == [2]
    other.stop()
    assert front.get("/readyz").status_code == 503


def test_tls_and_the_limits_on_time_and_size(start, project):
    folder = project(service__py=where())
    make = "openssl req -x509 -newkey ed25519 -nodes -keyout key -out cert -subj /CN=a -addext"
    subprocess.run([*make.split(), "subjectAltName=IP:127.0.0.1"], cwd=folder, check=True)
    flags = ["--ssl-certfile=cert", "--ssl-keyfile=key", "--timeout=0.5", "--max-request-size=100"]
    server = start("bentoml", "serve", *flags, cwd=folder, wait=None)
    server.wait_for_log("https://")

    def post(**body):
        return server.session.post(f"https://{server.address}/where", json=body, verify=folder / "cert")

    wait_until(lambda: post().ok)
    assert post(padding="x" * 100).status_code == 413
    assert post(seconds=2).json() == {"error": "Not able to process the request in 0.5 seconds"}


def test_reload_follows_an_edit(serve, project):
    server = serve("auto", "service:Where", "--reload", folder=project(service__py=where(value="1")))
    project(service__py=where(value="22").replace("def where", "def moved"))
    assert wait_until(lambda: server.post("/moved")).json()["value"] == 22


@pytest.mark.parametrize(
    ("source", "target", "words"),
    [
        ("import not_installed_anywhere", "service:S", "not_installed_anywhere"),
        ("def broken(:", "service:S", "SyntaxError"),
        (where(), "absent:S", "there is no module `absent`"),
        (where(), "service:Were", "its services are: Where"),
        ("import bentoml\nbentoml.sklearn.get('a')", "service:S", "no stand-in for `bentoml.sklearn`"),
        ("from bentoml.models import BentoModel", "service:S", "no stand-in for `bentoml.models.BentoModel`"),
        (where("envs=[{'name': 'UNSET_TOKEN'}]"), "service", "'UNSET_TOKEN' is required"),
        (where("traffic={'timeout': 'long'}"), "service", "`traffic.timeout` is 'long'"),
        (None, ".", "names no service"),
    ],
    ids=lambda value: str(value).strip()[:16],
)
def test_a_service_that_cannot_load_fails_at_once_with_the_cause(project, source, target, words):
    folder = project(**{"service__py": source} if source else {})
    assert words in failure(folder, target, "--bentoml=alias")
