"""The same requests go to infermux and to the real Triton, which serve the same repository.

`INFERMUX_SEED` picks other requests.
"""

import contextlib
import json
import os
import random

import numpy as np
import pytest
from tritonclient.grpc import service_pb2 as messages
from tritonclient.utils import shared_memory

from bench.peers import triton
from harness import ROOT, Repository, Server, wait_until
from parity import cases, judge, models
from parity.transports import HEADER_LENGTH, TRANSPORTS, Client

# The first run installs Triton.
pytestmark = pytest.mark.timeout(600)
SEED = os.environ.get("INFERMUX_SEED", "1")


@pytest.fixture(scope="module")
def clients(tmp_path_factory):
    repository = models.write(Repository(tmp_path_factory.mktemp("models")))
    flags = ["--model-control-mode=explicit", "--load-model=*"]
    with (
        triton.start(repository.path, *flags) as theirs,
        Server("tritonserver", f"--model-repository={repository}", "--allow-client-shm=true", *flags) as ours,
        contextlib.closing(Client(ours)) as our_client,
        contextlib.closing(Client(theirs)) as their_client,
    ):
        yield our_client, their_client


class Both:
    """Makes each call on both servers, and gathers the differences so that one run shows them all."""

    def __init__(self, clients):
        self.clients, self.differences, self.statuses = clients, [], []

    def __call__(self, method, *arguments, view=None):
        outcomes = [getattr(client, method)(*arguments) for client in self.clients]
        for outcome in outcomes:
            if view and outcome.body is not None:
                outcome.body = view(outcome.body)
        self.statuses.append(outcomes[1].status)
        if found := judge.difference(*outcomes):
            self.differences.append(f"{method} {str(arguments)[:700]}{found}")

    def post(self, path, body=None, **options):
        self("http", "POST", path, None if body is None else json.dumps(body), **options)

    def agree(self, successes):
        """Two servers that refuse everything agree too, so Triton must have accepted `successes` calls."""
        if self.differences:
            pytest.fail("\n".join([f"{len(self.differences)} differences:", *self.differences[:20]]), False)
        assert sum(status in (200, "OK") for status in self.statuses) >= successes


@pytest.fixture
def both(clients):
    return Both(clients)


@pytest.fixture
def rng(request):
    return random.Random(f"{SEED} {request.node.name}")


def test_each_allowed_difference_is_documented():
    page = (ROOT / "docs/reference/compatibility.md").read_text()
    assert [row for row in judge.ALLOWED if f"| {row}" not in page] == []


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_sound_requests(both, rng, transport):
    for _ in range(150):
        both(transport, cases.sound(rng))
    both.agree(successes=120)


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_faulty_requests_and_the_sound_ones_after_them(both, rng, transport):
    for case in cases.faulty(rng):
        both(transport, case)
        both(transport, cases.pair(rng))
    both.agree(successes=len(cases.FAULTS))


def test_interleaved_sequences(both, rng):
    for _ in range(300):
        both(rng.choice(TRANSPORTS), cases.sequence_step(rng))
    both.agree(successes=80)


def test_decoupled_answers(both):
    for n in range(4):
        both("grpc_stream", cases.count(n))
        both("grpc_stream", cases.count(n, triton_enable_empty_final_response=True))
        both.post("/v2/models/count/generate_stream", {"n": n, "id": "g"})
    both.agree(successes=12)


def test_generate(both):
    for route in ("generate", "generate_stream"):
        both.post(f"/v2/models/witness/{route}", {"text": "naïve", "top": 3, "parameters": {"heat": 0.5}})
        both.post(f"/v2/models/add_sub/versions/1/{route}", {"id": "g", "a": [1, 2, 3, 4], "b": [0.5] * 4})
        both.post(f"/v2/models/witness/{route}", {"text": "NOT_FOUND"})
        both.post(f"/v2/models/add_sub/{route}", {"a": [1, 2, 3, 4]})
        both.post(f"/v2/models/absent/{route}", {})
    both.post("/v2/models/count/generate", {"n": 1})
    both.agree(successes=5)


def test_damaged_json(both, rng):
    tensors = [{"name": name, "datatype": "FP32", "shape": [1, 4], "data": [1, 2.5, 3, 4]} for name in "ab"]
    text = json.dumps({"id": "d", "inputs": tensors, "outputs": [{"name": "sum"}]})
    bodies = [text[:cut] for cut in rng.sample(range(1, len(text)), 40)]
    for old in ('"d"', '"a"', '"FP32"', "[1, 4]", "[1, 2.5, 3, 4]", "2.5", '"sum"'):
        bodies += [text.replace(old, new, 1) for new in ("null", "{}", "true", "7", '"7"')]
    for body in [*bodies, f" \r\n{text}\n", text + "x", text.replace('"id"', '"unknown": [{}], "id"')]:
        both("http", "POST", "/v2/models/add_sub/infer", body)
    both.agree(successes=3)


def test_raw_bodies_and_framing(both):
    both("http", "POST", "/v2/models/witness/infer", b"raw text", {HEADER_LENGTH: "0"})
    for size in (24, 20):
        both("http", "POST", "/v2/models/reshaped/infer", bytes(range(size)), {HEADER_LENGTH: "0"})
    both("http", "POST", "/v2/models/add_sub/infer", bytes(16), {HEADER_LENGTH: "0"})
    tensor = {"name": "x", "datatype": "INT32", "shape": [1, 2, 3], "parameters": {"binary_data_size": 24}}
    head = json.dumps({"inputs": [tensor]}).encode()
    for size in (24, 23, 25):
        both("http", "POST", "/v2/models/reshaped/infer", head + bytes(size), {HEADER_LENGTH: str(len(head))})
    for length in ("9999", "-1", "many"):
        both("http", "POST", "/v2/models/reshaped/infer", head + bytes(24), {HEADER_LENGTH: length})
    both("http", "POST", "/v2/models/reshaped/infer", head, {"Content-Encoding": "br"})
    both.agree(successes=3)


def test_metadata_configuration_and_health(both):
    for name, version in [
        *((name, "") for name in [*models.NAMES, "absent"]),
        ("add_sub", "1"),
        ("add_sub", "9"),
    ]:
        path = f"/v2/models/{name}" + (f"/versions/{version}" if version else "")
        for route in ("", "/config", "/ready"):
            both("http", "GET", path + route)
        for method in ("ModelMetadata", "ModelConfig", "ModelReady"):
            both("grpc", method, getattr(messages, f"{method}Request")(name=name, version=version))
    for path in (
        "/v2/health/live",
        "/v2/health/ready",
        "/v2/models",
        "/v2/models/echo/",
        "/v2/models/echo/infer",
    ):
        both("http", "GET", path)
    both.post("/v2/health/live")
    both("grpc", "ServerLive", messages.ServerLiveRequest())
    both("grpc", "ServerReady", messages.ServerReadyRequest())
    both.agree(successes=50)


def outline(value):
    """The keys and types in a value, without the figures."""
    if isinstance(value, dict):
        return {key: outline(item) for key, item in value.items()}
    return [outline(item) for item in value[:1]] if isinstance(value, list) else type(value).__name__


def test_statistics_and_settings(both, rng):
    both("json", cases.reshaped(rng))
    both("http", "GET", "/v2/models/reshaped/stats", view=outline)
    both(
        "http",
        "GET",
        "/v2/models/stats",
        view=lambda body: [(m["name"], m["version"]) for m in body["model_stats"]],
    )
    both("http", "GET", "/v2/models/absent/stats")
    both("grpc", "ModelStatistics", messages.ModelStatisticsRequest(name="absent"))
    for path in ("/v2/trace/setting", "/v2/models/echo/trace/setting", "/v2/logging"):
        both("http", "GET", path)
    both.post("/v2/models/echo/trace/setting", {"trace_rate": "7"})
    both("grpc", "TraceSetting", messages.TraceSettingRequest(model_name="echo"))
    both.post("/v2/models/echo/trace/setting", {"trace_rate": None})
    both.post("/v2/trace/setting", {"trace_level": ["TIMESTAMPS"]})
    both.post("/v2/trace/setting", {"trace_file": "trace.json"})
    both.post("/v2/logging", {"log_file": "log.txt"})
    both.post("/v2/logging", {"log_info": False})
    both("grpc", "LogSettings", messages.LogSettingsRequest())
    both.agree(successes=10)


def test_shared_memory(both, rng):
    key, route = f"/infermux-parity-{os.getpid()}", "/v2/systemsharedmemory"
    region = shared_memory.create_shared_memory_region("r", key, 512)
    try:
        for _ in range(2):
            both.post(f"{route}/region/r/register", {"key": key, "offset": 0, "byte_size": 512})
        for path in (f"{route}/status", f"{route}/region/r/status", f"{route}/region/absent/status"):
            both("http", "GET", path)
        both("grpc", "SystemSharedMemoryStatus", messages.SystemSharedMemoryStatusRequest())
        place = {"shared_memory_region": "r", "shared_memory_byte_size": 128, "shared_memory_offset": 64}
        for transport in ("json", "grpc_raw"):
            case = cases.pair(rng)
            case.outputs = {"sum": place, "difference": {}}
            written = []
            for client in both.clients:
                shared_memory.set_shared_memory_region(region, [np.zeros(512, np.uint8)])
                getattr(client, transport)(case)
                written.append(shared_memory.get_contents_as_numpy(region, np.uint8, [512]).tobytes())
            assert written[0] == written[1] != bytes(512)
            both(transport, case)
        # Triton holds a region for a moment after it has answered.
        for client in both.clients:
            wait_until(
                lambda client=client: client.http("POST", f"{route}/region/r/unregister").status == 200
            )
        for name in ("r", "absent"):
            both.post(f"{route}/region/{name}/unregister")
        both("http", "GET", f"{route}/status")
    finally:
        shared_memory.destroy_shared_memory_region(region)
    both.agree(successes=9)


def test_model_control(both, rng):
    route = "/v2/repository/models"
    both.post("/v2/repository/index")
    both("grpc", "RepositoryIndex", messages.RepositoryIndexRequest(ready=True))
    both("grpc", "RepositoryIndex", messages.RepositoryIndexRequest(repository_name="other"))
    config = both.clients[1].http("GET", "/v2/models/reshaped/config").body | {"max_batch_size": 6}
    both.post(f"{route}/reshaped/load", {"parameters": {"config": json.dumps(config)}})
    both("http", "GET", "/v2/models/reshaped/config")
    both("json", cases.reshaped(rng))
    both.post(f"{route}/absent/unload")
    both.post(f"{route}/reshaped/unload")
    for client in both.clients:
        wait_until(lambda client=client: "unloaded" in str(client.http("POST", "/v2/repository/index").body))
    both.post("/v2/repository/index")
    both("json", cases.reshaped(rng))
    both("http", "GET", "/v2/models/reshaped/ready")
    both("grpc", "RepositoryModelLoad", messages.RepositoryModelLoadRequest(model_name="reshaped"))
    both("http", "GET", "/v2/models/reshaped/config")
    both.agree(successes=10)
