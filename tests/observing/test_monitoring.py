"""The dashboard and the alerts, against a real Prometheus that scrapes servers in trouble."""

import contextlib
import json
import math
import re
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
import yaml

from harness import ROOT, free_ports, wait_until
from harness.configs import TENSORS
from harness.graphs import add_constant
from harness.programs import unpacked_from_debian
from observing.models import DIE, FAIL, PYTHON, SLEEP, infer

FOLDER = ROOT / "deploy" / "monitoring"
VARIABLES = {"$job": "models", "$instance": ".*", "$model": ".*", "$__rate_interval": "1m"}
SHORT_QUEUE = "max_batch_size: 1 dynamic_batching { default_queue_policy { max_queue_size: 3 } }"


def program(name):
    return unpacked_from_debian(name, name, "prometheus")


def promtool(*args, text=None):
    command = [program("promtool"), *args]
    return subprocess.run(command, cwd=FOLDER, input=text, capture_output=True, text=True, check=False)


@pytest.fixture(scope="module")
def server(module_start, module_repository, tmp_path_factory):
    module_repository.add("add", add_constant(10), "response_cache { enable: true }")
    module_repository.add("broken", b"junk")
    module_repository.add("busy", PYTHON, TENSORS.replace("-1, ", "") + SHORT_QUEUE)
    for name in ("stuck", "dying"):
        module_repository.add(name, PYTHON, TENSORS)
    flags = ["--cache-size=1MB", "--exit-timeout-secs=0", "--drain-delay-secs=170"]
    for version in (1, 2):
        module_repository.add("tried", add_constant(version), version=version)
    state = tmp_path_factory.mktemp("state")
    (state / "settings.toml").write_text("[models.tried]\nrollout = { stages = ['5%'], stable = 1 }")
    server = module_start(
        "serve", module_repository, *flags, "--state", state, "--config", state / "settings.toml"
    )
    wait_until(lambda: server.post("/_infermux/rollouts/tried/reject").ok)
    (state / "rollout-records/tried.json").write_text("junk")
    return server


@contextlib.contextmanager
def prometheus(folder, *servers):
    """Yields a function that evaluates a query."""
    targets = [f"127.0.0.1:{server.metrics_port}" for server in servers]
    config = {
        "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
        "rule_files": [str(FOLDER / "alerts.yaml")],
        "scrape_configs": [{"job_name": "models", "static_configs": [{"targets": targets}]}],
    }
    (folder / "prometheus.yml").write_text(json.dumps(config))
    address = f"127.0.0.1:{free_ports(1)[0]}"

    def query(text):
        with contextlib.suppress(requests.ConnectionError):
            answer = requests.get(f"http://{address}/api/v1/query", {"query": text}, timeout=30)
            assert answer.status_code in (200, 503), f"{text}: {answer.text}"
            return answer.ok and answer.json()["data"]["result"]

    command = [
        program("prometheus"),
        f"--web.listen-address={address}",
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        "--log.level=error",
    ]
    with subprocess.Popen(command, cwd=folder) as process:
        try:
            yield query
        finally:
            process.kill()


def test_promtool_accepts_the_rules_and_their_tests_pass():
    for args in ("check", "rules", "alerts.yaml"), ("test", "rules", "alerts_test.yaml"):
        ended = promtool(*args)
        assert ended.returncode == 0, ended.stdout + ended.stderr


def test_promtool_finds_fault_only_with_names_that_are_tritons(server):
    infer(server, "add")
    ended = promtool("check", "metrics", text=requests.get(server.metrics_url, timeout=30).text)
    remarks = (ended.stdout + ended.stderr).splitlines()
    assert ended.returncode == 3 and [line for line in remarks if not line.startswith("nv_")] == []


def test_every_alert_is_raised_and_every_panel_has_data(server, start, repository, tmp_path):
    repository.add("add", add_constant(10))
    other = start("serve", repository)
    rules = [
        rule
        for group in yaml.safe_load((FOLDER / "alerts.yaml").read_text())["groups"]
        for rule in group["rules"]
    ]
    alerts = {rule["alert"] for rule in rules if "alert" in rule}
    with ThreadPoolExecutor(12) as pool, contextlib.ExitStack() as stack:
        stack.callback(server.close)

        def send(*args):
            return pool.submit(infer, server, *args, post=requests.post, timeout=170)

        send("stuck", SLEEP, 170)
        wait_until(
            lambda: (
                'nv_inference_pending_request_count{model="stuck",version="1"} 0'
                in server.get("/metrics").text
            )
        )
        for _ in range(3):
            send("stuck", SLEEP, 170)

        def make_trouble():
            infer(server, "busy", FAIL)
            for each in [send("busy", SLEEP, 0.3) for _ in range(6)]:
                each.result()
            for amount in (1, 1, 2):
                infer(server, "add", 0, amount)
            infer(server, "broken")

        # A series has no rate until it has been scraped and has then risen.
        make_trouble()
        query = stack.enter_context(prometheus(tmp_path, server, other))
        wait_until(lambda: len(query("infermux_ready == 1") or ()) == 2, 60, "both servers to be scraped")
        other.process.kill()
        infer(server, "dying", DIE)
        make_trouble()
        server.process.send_signal(signal.SIGTERM)

        raised = set()

        def all_are_raised():
            raised.update(each["metric"]["alertname"] for each in query("ALERTS"))
            return raised == alerts

        with contextlib.suppress(AssertionError):
            wait_until(all_are_raised)
        assert raised == alerts

        dashboard = json.loads((FOLDER / "dashboard.json").read_text())

        def filled(text):
            return re.sub(r"\$\w+", lambda found: VARIABLES[found[0]], text)

        for panel in dashboard["panels"]:
            for target in panel["targets"]:
                series = query(filled(target["expr"]))
                assert any(math.isfinite(float(each["value"][1])) for each in series), panel["title"]
                for label in re.findall(r"\{\{(\w+)\}\}", target.get("legendFormat", "")):
                    assert any(label in each["metric"] for each in series), panel["title"]
        for variable in dashboard["templating"]["list"][1:]:
            selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            assert label in query(filled(selector))[0]["metric"]
