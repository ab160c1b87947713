"""The chart's pod serves, with the arguments, volumes and probes that the chart gives it."""

import re
import tomllib

import psutil
import pytest
import requests
import trustme
import yaml

from deploy.chart import CHART, DEPLOY, EVERYTHING, ON_A_VOLUME, of_kind, pod_template, render, template
from deploy.pod import probe, project, start_container
from harness import ROOT, wait_until
from harness.graphs import add_constant
from harness.traffic import BODY, amount, wait_for_amount, wait_for_state

SECRET = "a-secret-of-some-length"
GOLDEN = '[[models.m.golden]]\ninputs = { x = [[0, 0, 0, 0]] }\noutputs = "answer.json"'
WRITER = """
import os
import numpy as np
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def execute(self, requests):
        places = ["/", "/dev/shm", os.getcwd(), os.path.dirname(np.__file__), "/tmp"]
        facts = [os.geteuid(), *(os.access(place, os.W_OK) for place in places)]
        return [pb_utils.InferenceResponse([pb_utils.Tensor("y", np.float32(facts))])]
"""
WRITER_CONFIG = """
input { name: "x" data_type: TYPE_FP32 dims: [1, 4] }
output { name: "y" data_type: TYPE_FP32 dims: [6] }
instance_group { count: 1 }
"""
SHOP = """
import infermux

@infermux.service
class Shop:
    @infermux.task
    def bake(self, size: int, note: str = "") -> str:
        return "x" * size
"""


@pytest.fixture
def pod(start, tmp_path):
    def run(values, **volumes):
        objects = render(values)
        (container,) = pod_template(objects)["spec"]["containers"]
        volumes["settings"] = project(tmp_path / "settings", of_kind(objects, "ConfigMap")["data"])
        return start_container(start, tmp_path, container, volumes, wait=None), container

    return run


def test_late_models_and_python_workers_need_no_root_and_write_only_to_tmp(pod, repository):
    server, container = pod(ON_A_VOLUME, models=repository.path)
    wait_until(lambda: probe(server, container, "startup"))
    assert probe(server, container, "liveness") and not probe(server, container, "readiness")
    repository.add("writer", WRITER, WRITER_CONFIG)
    wait_until(lambda: probe(server, container, "readiness"), 60)
    answer = server.post("/v2/models/writer/infer", json=BODY).json()
    assert answer["outputs"][0]["data"] == [1000, False, False, False, False, True]

    (rule,) = yaml.safe_load((DEPLOY / "prometheus-adapter.yaml").read_text())["rules"]["custom"]
    page = server.session.get(server.metrics_url).text
    counters = re.findall(r"rate\((\w+)", rule["metricsQuery"])
    assert len(counters) == 2 and all(f"# TYPE {name} counter" in page for name in counters)
    (metric,) = of_kind(render(EVERYTHING), "HorizontalPodAutoscaler")["spec"]["metrics"]
    assert metric["pods"]["metric"]["name"] == rule["name"]["as"]

    psutil.Process(server.pid).children()[0].terminate()
    wait_until(lambda: not probe(server, container, "readiness"))
    assert probe(server, container, "liveness")


def test_models_from_a_store_are_cached_in_tmp(pod, seaweedfs, tmp_path):
    stored, scratch = seaweedfs.folder(), tmp_path / "scratch"
    stored.put(
        {"m/1/model.onnx": add_constant(5), "writer/1/model.py": WRITER, "writer/config.pbtxt": WRITER_CONFIG}
    )
    variables = {**seaweedfs.variables, "AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true"}
    values = {
        "models": {"targets": [stored.url]},
        "env": [{"name": name, "value": value} for name, value in variables.items()],
        "extraArgs": ["--store-settle-secs=0"],
    }
    scratch.mkdir()
    server, container = pod(values, scratch=scratch)
    wait_until(lambda: probe(server, container, "readiness"), 60)
    assert [amount(server, name) for name in ("m", "writer")] == [5, 1000]
    cached = [path.read_bytes() for path in scratch.glob(".cache/infermux/store/**/model.onnx")]
    assert add_constant(5).SerializeToString() in cached


def test_keys_certificates_and_settings_come_from_their_volumes(pod, repository, tmp_path):
    authority = trustme.CA()
    own, client = authority.issue_cert("127.0.0.1"), tmp_path / "client.pem"
    authority.issue_cert("client").private_key_and_cert_chain_pem.write_to_path(client)
    pems = {"tls.crt": own.cert_chain_pems[0], "tls.key": own.private_key_pem, "ca.crt": authority.cert_pem}
    tls = project(tmp_path / "tls", {name: pem.bytes() for name, pem in pems.items()})
    keys = project(tmp_path / "keys", {"keys.toml": f'[keys.app]\nsecret = "{SECRET}"\nscopes = ["infer"]'})
    for version in (1, 2):
        repository.add("m", add_constant(version), version=version)
    values = {**EVERYTHING, "settings": GOLDEN, "settingsFiles": {"answer.json": '{"y": [[1, 1, 1, 1]]}'}}
    server, container = pod(values, models=repository.path, keys=keys, tls=tls)
    wait_until(lambda: probe(server, container, "readiness"), 60)

    def call(**options):
        url = f"https://{server.address}/v2/models/m/infer"
        return requests.post(url, json=BODY, verify=tls / "ca.crt", proxies={"https": ""}, **options)

    def added():
        return call(cert=str(client), headers={"authorization": f"Bearer {SECRET}"}).json()["outputs"][0][
            "data"
        ][0]

    assert added() == 1
    assert call(cert=str(client)).status_code == 401
    with pytest.raises(requests.ConnectionError):
        call()
    project(tmp_path / "settings", {"settings.toml": GOLDEN, "answer.json": '{"y": [[2, 2, 2, 2]]}'})
    wait_until(lambda: added() == 2)


def test_tasks_outlive_a_pod_on_the_state_volume(pod, tmp_path):
    (code := tmp_path / "code").mkdir()
    (code / "shop.py").write_text(SHOP)
    (state := tmp_path / "state").mkdir()
    values = {"models": {**ON_A_VOLUME["models"], "targets": ["shop:Shop"]}, "state": EVERYTHING["state"]}
    assert pod_template(render(values))["spec"]["securityContext"]["fsGroup"] == 1000
    query = None
    for _ in range(2):
        server, _ = pod(values, models=code, state=state)
        server.wait_for("/readyz", 60)
        query = query or {"task_id": server.post("/bake/submit", json={"size": 3}).json()["task_id"]}
        assert (
            wait_until(lambda server=server, query=query: server.get("/bake/get", params=query)).text == "xxx"
        )
        server.close()


def test_a_full_disk_fails_a_result_and_refuses_a_task_and_loses_no_other(start, tmp_path):
    (tmp_path / "shop.py").write_text(SHOP)
    container = {
        "args": ["serve", "shop:Shop", "--state=/mnt/state"],
        "workingDir": "/mnt/models",
        "volumeMounts": [
            {"name": "scratch", "mountPath": "/tmp"},
            {"name": "models", "mountPath": "/mnt/models", "readOnly": True},
            {"name": "state", "mountPath": "/mnt/state"},
        ],
    }
    server = start_container(start, tmp_path, container, {"models": tmp_path, "state": 1 << 20})
    queries = [server.post("/bake/submit", json={"size": size}).json() for size in (1, 2 << 20, 2)]
    refused = server.post("/bake/submit", json={"size": 1, "note": "x" * (2 << 20)})
    assert refused.status_code == 503 and "disk is full" in server.log
    wait_until(lambda: server.get("/bake/get", params=queries[2]))
    assert [server.get("/bake/get", params=query).status_code for query in queries] == [200, 507, 200]


def test_a_swap_is_held_to_the_containers_memory_limit(start, repository, tmp_path):
    repository.add("m", add_constant(1))
    figures = {"memory.max": str(64 << 20), "memory.current": str(60 << 20), "memory.stat": "active_file 0"}
    objects = render({**ON_A_VOLUME, "settings": "models.m.memory = '8MiB'"})
    (container,) = pod_template(objects)["spec"]["containers"]
    container["volumeMounts"].append({"name": "cgroup", "mountPath": "/sys/fs/cgroup", "readOnly": True})
    volumes = {
        "models": repository.path,
        "settings": project(tmp_path / "settings", of_kind(objects, "ConfigMap")["data"]),
        "cgroup": project(tmp_path / "cgroup", figures),
    }
    server = start_container(start, tmp_path, container, volumes)
    repository.add("m", add_constant(2), version=2)
    error = wait_for_state(server, "m", 2, "failed")["error"]
    assert "4 MiB are free of the 64 MiB that the cgroup allows" in error
    project(volumes["cgroup"], {**figures, "memory.stat": f"active_file {30 << 20}"})
    wait_for_amount(server, "m", 2)


def test_a_scrape_shows_its_key():
    (endpoint,) = of_kind(render(EVERYTHING), "ServiceMonitor")["spec"]["endpoints"]
    assert endpoint["authorization"] == {"credentials": {"name": "scraper", "key": "key"}}


def test_the_pod_gets_longer_to_stop_than_the_server_takes():
    spec = pod_template(render({**ON_A_VOLUME, "drain": {"delaySeconds": 7, "timeoutSeconds": 100}}))["spec"]
    assert {"--drain-delay-secs=7", "--exit-timeout-secs=100"} < set(spec["containers"][0]["args"])
    assert spec["terminationGracePeriodSeconds"] > 107


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({}, "set models.volume"),
        ({**ON_A_VOLUME, "tls": {"secret": "tls"}}, "'secret' not allowed"),
        ({**ON_A_VOLUME, "tls": {"requireClientCertificates": True}}, "needs tls.secretName"),
        ({**EVERYTHING, "serviceMonitor": {"enabled": True}}, "set serviceMonitor.keySecretName"),
    ],
)
def test_values_that_cannot_work_are_refused(values, complaint):
    done = template(values)
    assert done.returncode and complaint in done.stderr


def test_the_manifests_name_the_present_version():
    version = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]["version"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version
    for runtime in (DEPLOY / "kserve").iterdir():
        assert f"image: infermux:{version}\n" in runtime.read_text()
