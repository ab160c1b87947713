"""NVIDIA's own load tester, which leans on metadata, configuration and statistics all at once."""

import csv
import subprocess

import pytest

from bench.peers import perf_analyzer
from harness import Repository, Server, graphs
from parity import models

# The first run installs the tool.
pytestmark = pytest.mark.timeout(600)
PROTOCOLS = ["http", "grpc"]
# Three short windows, of any steadiness: this tests that it works, not how fast.
BRIEFLY = ["--measurement-mode=count_windows", "--measurement-request-count=10", "--stability-percentage=999"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    repository = models.write(Repository(tmp_path_factory.mktemp("models")))
    repository.add("native", graphs.add_sub())
    loads = [f"--load-model={name}" for name in ("native", "total", "chain")]
    flags = ["--model-control-mode=explicit", "--allow-client-shm=true", *loads]
    with Server("tritonserver", f"--model-repository={repository}", *flags) as server:
        yield server


@pytest.fixture
def analyze(server, tmp_path):
    def run(model, protocol, *options):
        before = server.statistics(model)["inference_stats"]
        address = server.address if protocol == "http" else server.grpc_address
        command = [*perf_analyzer.command(), "-m", model, "-i", protocol, "-u", address, "-f", "report.csv"]
        done = subprocess.run(
            [*command, *BRIEFLY, *options],
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        (report,) = csv.DictReader((tmp_path / "report.csv").read_text().splitlines())
        after = server.statistics(model)["inference_stats"]
        assert float(report["Inferences/Second"]) > 0
        assert after["success"]["count"] - before["success"]["count"] >= 30
        assert after["fail"] == before["fail"]
        return done.stdout

    return run


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_batches_of_an_onnx_model(analyze, protocol):
    assert "Execution count" in analyze("native", protocol, "-b2", "--concurrency-range=4")


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_shared_memory(analyze, server, protocol):
    analyze("native", protocol, "--shared-memory=system", "--concurrency-range=2")
    assert server.get("/v2/systemsharedmemory/status").json() == []


@pytest.mark.parametrize("options", [["http"], ["grpc", "--streaming"]], ids=PROTOCOLS)
def test_sequences(analyze, options):
    assert "Sequence count" in analyze("total", *options, "--sequence-length=5", "--concurrency-range=4")


def test_an_ensemble_and_its_members(analyze):
    assert "add_sub, version: 2" in analyze("chain", "http")
