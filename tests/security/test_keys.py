"""API keys: what each scope opens, which models a key sees, rates, and edits to the file."""

import queue
import re

import grpc
import numpy as np
import pytest
from security import keys
from security.keys import bearer, secret
from tfserving import client as tf
from tritonclient.grpc import service_pb2

from harness import descriptors, run, wait_until
from harness.configs import ensemble
from harness.graphs import add_constant
from harness.inference import infer, refused, tensors
from python_backend import puppet
from scheduling.stateful import PATIENT, SUMMING, summing

ENGINE = "--onnx-engine=embedded"
X = {"x": np.zeros((1, 4), "f4")}
V2 = {"inputs": [{"name": "x", "shape": [1, 4], "datatype": "FP32", "data": [0] * 4}]}
KEYS = {
    "infer": {"scopes": ["infer"]},
    "read": {"scopes": ["read"]},
    "admin": {"scopes": ["admin"]},
    "team": {"scopes": ["admin"], "models": ["team-*"]},
    "metered": {"scopes": ["infer"], "rate": 0.01, "burst": 3},
}
HOLDERS = {
    "open": {None, "infer", "read", "admin"},
    "any": {"infer", "read", "admin"},
    "infer": {"infer", "admin"},
    "read": {"read", "admin"},
    "admin": {"admin"},
}
REGIONS = [f"/v2/{kind}sharedmemory" for kind in ("system", "cuda")]
ROUTES = {
    "open": [
        *("GET /docs", "GET /_infermux/docs", "GET /_infermux/console/console.js"),
        *("GET /v2/health/live", "GET /v2/health/ready", "GET /v2/models/M/ready"),
        *("GET /v2/models/M/versions/1/ready", "GET /_infermux/live", "GET /_infermux/ready", "GET /"),
    ],
    "any": [
        *("GET /v2", "GET /v2/models/M", "GET /v2/models/M/versions/1", "GET /v2/models/M/config"),
        *("GET /v1/models/M", "GET /v1/models/M/metadata", "GET /v1/models/M/labels/a", "GET /v2/unknown"),
    ],
    "infer": [
        *(
            f"POST /v2/models/M/{verb}"
            for verb in ("infer", "versions/1/infer", "generate", "generate_stream")
        ),
        *(f"POST /v1/models/M:{verb}" for verb in ("predict", "classify", "regress")),
        *(f"POST /_infermux/preview/{kind}?model=M" for kind in ("rows", "photo")),
    ],
    "read": [
        *("GET /openapi.json", "GET /_infermux/overview"),
        *(f"GET /_infermux/{page}?model=M" for page in ("example", "details", "traffic")),
        *("GET /v2/models/stats", "GET /v2/models/M/stats", "POST /v2/repository/index", "GET /metrics"),
        *("GET /_infermux/models", "GET /_infermux/performance", "GET /monitoring/prometheus/metrics"),
    ],
    "admin": [
        *("POST /v2/repository/models/M/load", "POST /v2/repository/models/M/unload"),
        *("GET /v2/logging", "POST /v2/logging", "GET /v2/trace/setting", "POST /v2/models/M/trace/setting"),
        *(f"GET {start}/status" for start in REGIONS),
        *(f"POST {start}/{end}" for start in REGIONS for end in ("unregister", "region/r/register")),
    ],
}
# The first pattern that matches a method gives its scope.
METHODS = {
    r"grpc\.health|/(ServerLive|ServerReady|ModelReady)$": "open",
    r"/(ServerReflectionInfo|ServerMetadata|(Get)?ModelMetadata|ModelConfig|GetModelStatus)$": "any",
    r"/(ModelInfer|ModelStreamInfer|Predict|Classify|Regress|MultiInference)$": "infer",
    r"/(ModelStatistics|RepositoryIndex)$": "read",
    r"/(RepositoryModel|HandleReloadConfig|TraceSetting|LogSettings)|SharedMemory": "admin",
}


@pytest.fixture(scope="module")
def models(module_repository):
    for name in ("team-a", "theirs"):
        module_repository.add(name, add_constant(1), "response_cache { enable: true }")
    module_repository.add("team-chain", None, ensemble("theirs"))
    return module_repository


@pytest.fixture(scope="module")
def key_file(tmp_path_factory):
    return keys.write(tmp_path_factory.mktemp("keys") / "keys.toml", **KEYS)


@pytest.fixture(scope="module")
def server(module_start, models, key_file):
    flags = ["--model-control-mode=explicit", "--load-model=*", "--cache-size=1MB", "--log-level=debug"]
    return module_start("serve", models, "--api-keys", key_file, *flags, "--allow-client-shm", ENGINE)


def call(server, route, key, model, **options):
    method, path = re.sub(r"\bM\b", model, route).split()
    return server.session.request(method, server.url + path, headers=bearer(key), timeout=30, **options)


def status(server, method, key, message=b""):
    with grpc.insecure_channel(server.grpc_address, tf.OPTIONS) as channel:
        answers = channel.unary_stream(method)(message, metadata=list(bearer(key).items()), timeout=30)
        try:
            next(answers, None)
        except grpc.RpcError as error:
            return error.code().name
    return "OK"


@pytest.mark.parametrize("scope", ROUTES)
def test_each_http_route_opens_to_its_scope_alone(server, scope):
    for route in ROUTES[scope]:
        for key in HOLDERS["open"]:
            code = call(server, route, key, "absent").status_code
            expected = None if key in HOLDERS[scope] else 403 if key else 401
            assert (code if code in (401, 403) else None) == expected, (route, key)


def test_every_documented_route_but_health_demands_a_key(server):
    paths = call(server, "GET /openapi.json", "admin", "").json()["paths"]
    routes = [
        (verb.upper(), path) for path in paths for verb in paths[path] if verb in ("get", "post", "put")
    ]
    assert len(routes) > 20
    for verb, path in routes:
        code = call(server, f"{verb} {re.sub('{.*?}', '1', path)}", None, "").status_code
        assert (code == 401) != path.endswith(("/live", "/ready", "/ping")), (verb, path)


def test_every_grpc_method_in_the_descriptors_has_a_scope(server, start, models):
    unguarded = start("serve", models, ENGINE)
    files = descriptors.reflect(unguarded, *descriptors.services(unguarded))
    services = [(f"{file.package}.{it.name}", it) for file in files for it in file.service]
    methods = [f"/{name}/{method.name}" for name, service in services for method in service.method]
    assert len(methods) >= 30
    for method in methods:
        scope = next((scope for pattern, scope in METHODS.items() if re.search(pattern, method)), None)
        assert scope, f"{method} has no declared scope"
        for key in HOLDERS["open"]:
            code = status(server, method, key)
            assert code != "UNIMPLEMENTED" or "SharedMemory" in method, method
            expected = None if key in HOLDERS[scope] else "PERMISSION_DENIED" if key else "UNAUTHENTICATED"
            assert (code if code in ("PERMISSION_DENIED", "UNAUTHENTICATED") else None) == expected, (
                method,
                key,
            )


def test_either_header_carries_a_key_and_a_wrong_one_is_refused(server):
    for client, code in ((server.http_client(), 401), (server.grpc_client(), "UNAUTHENTICATED")):
        for headers in ({"x-api-key": secret("infer")}, {"authorization": f"bEARER  {secret('infer')}"}):
            assert infer(client, "theirs", X, headers=headers)["y"].sum() == 4
        for wrong in (secret("infer")[:-1], secret("infer") + "0", "x"):
            with refused(code, "not valid"):
                infer(client, "theirs", X, headers={"x-api-key": wrong})
    large = server.post("/v2/models/theirs/infer", data=bytes(20 << 20))
    assert (large.status_code, large.headers["www-authenticate"]) == (401, "Bearer")
    assert server.session.get(server.metrics_url).status_code == 401
    assert "0123456789abcdef" not in server.log


def test_a_limited_key_reaches_no_other_model_by_any_route_or_the_cache(server):
    assert call(server, "POST /v2/models/M/infer", "infer", "theirs", json=V2).ok
    routes = [
        route for scope in ("any", "infer", "read", "admin") for route in ROUTES[scope] if "/M" in route
    ]
    for route in routes:
        body = {**V2, "examples": [{}]} if "predict" not in route else {"instances": [[0] * 4]}
        body = {} if "trace" in route else body
        for model in ("theirs", "absent", "%74heirs"):
            assert call(server, route, "team", model, json=body).status_code == 403, (route, model)

    spec = {"model_spec": {"name": "theirs"}}
    messages = {
        "ModelInfer": service_pb2.ModelInferRequest(model_name="theirs"),
        **{name: service_pb2.ModelConfigRequest(name="theirs") for name in ("ModelConfig", "ModelMetadata")},
        "ModelStatistics": service_pb2.ModelStatisticsRequest(name="theirs"),
        "RepositoryModelLoad": service_pb2.RepositoryModelLoadRequest(model_name="theirs"),
        "RepositoryModelUnload": service_pb2.RepositoryModelUnloadRequest(model_name="theirs"),
        "TraceSetting": service_pb2.TraceSettingRequest(),
        "LogSettings": service_pb2.LogSettingsRequest(),
    }
    calls = {f"/inference.GRPCInferenceService/{name}": message for name, message in messages.items()}
    messages = {
        **{
            f"PredictionService/{name}": tf.ClassificationRequest(**spec)
            for name in ("Predict", "Classify", "Regress")
        },
        "PredictionService/MultiInference": tf.MultiInferenceRequest(tasks=[spec]),
        "PredictionService/GetModelMetadata": tf.get_model_metadata_pb2.GetModelMetadataRequest(
            **spec, metadata_field=["signature_def"]
        ),
        "ModelService/GetModelStatus": tf.ClassificationRequest(**spec),
        "ModelService/HandleReloadConfigRequest": tf.ReloadConfigRequest(),
    }
    calls |= {f"/tensorflow.serving.{name}": message for name, message in messages.items()}
    for method, message in calls.items():
        assert status(server, method, "team", message.SerializeToString()) == "PERMISSION_DENIED", method


def test_a_limited_key_uses_and_lists_its_own_models(server):
    for model in ("team-a", "team-chain"):
        assert infer(server.grpc_client(), model, X, headers=bearer("team"))["y"].sum() == 4
    for model in ("team-a", "theirs"):
        assert call(server, "POST /v1/models/M:predict", "admin", model, json={"instances": [[0] * 4]}).ok
    for route in (route for route in ROUTES["read"] if "M" not in route):
        assert "theirs" in call(server, route, "read", "").text, route
        listing = call(server, route, "team", "").text
        assert "team-a" in listing and "theirs" not in listing, route
    assert "did you mean" in call(server, "GET /v2/models/M", "read", "team-b").text
    assert "did you mean" not in call(server, "GET /v2/models/M", "team", "team-b").text
    load = "POST /v2/repository/models/M/load"
    assert call(server, load, "team", "team-a").ok
    assert call(server, load, "team", "team-a", json={"parameters": {"config": "{}"}}).status_code == 403


def test_a_limited_key_cannot_make_another_model_load(start, models, key_file):
    server = start("serve", models, "--api-keys", key_file, "--memory-budget=1GB", ENGINE)
    codes = [
        call(server, "POST /v2/models/M/infer", "team", it, json=V2).status_code
        for it in ("theirs", "team-a")
    ]
    assert codes == [403, 200]
    assert server.get("/v2/models/theirs/ready").status_code == 400


def test_a_limited_key_cannot_continue_a_sequence_on_anothers_retired_version(start, repository, key_file):
    repository.add("sum", summing(), SUMMING % (PATIENT, "zero_data: true"))
    server = start("serve", repository, "--api-keys", key_file, "--poll-secs=0.05", ENGINE)

    def step(client, key, **options):
        options |= {"sequence_id": 1, "model_version": "1", "headers": bearer(key)}
        return infer(client, "sum", {"x": np.int32([[1]])}, **options)["y"].item()

    assert step(server.grpc_client(), "infer", sequence_start=True) == 1
    repository.add("sum", summing(1000), version=2)
    wait_until(lambda: not server.get("/v2/models/sum/versions/1/ready").ok)
    for client, code in ((server.http_client(), 403), (server.grpc_client(), "PERMISSION_DENIED")):
        with refused(code, "not for model 'sum'"):
            step(client, "team")
    assert step(server.grpc_client(), "infer", sequence_end=True) == 2


class Stream:
    def __init__(self, server, key):
        self.client, self.answers = server.grpc_client(), queue.Queue()
        self.client.start_stream(lambda result, error: self.answers.put(error), headers=bearer(key))

    def error(self, model):
        self.client.async_stream_infer(model, tensors(X))
        return str(self.answers.get(timeout=30) or "")


def test_a_rate_counts_requests_and_the_messages_of_streams_but_not_probes(server):
    stream = Stream(server, "metered")
    assert [stream.error("theirs"), stream.error("theirs")] == ["", ""]
    first, second = (call(server, "POST /v2/models/M/infer", "metered", "theirs", json=V2) for _ in range(2))
    assert (first.status_code, second.status_code) == (200, 429)
    assert 50 < int(second.headers["retry-after"]) <= 100
    assert "rate limit" in stream.error("theirs")
    stream.client.close()
    with refused("RESOURCE_EXHAUSTED", "rate limit"):
        infer(server.grpc_client(), "theirs", X, headers=bearer("metered"))
    assert call(server, "GET /v2/health/ready", "metered", "").ok


def test_edits_apply_also_to_open_streams_and_a_bad_one_changes_nothing(start, models, tmp_path):
    path = keys.write(tmp_path / "keys.toml", old={"scopes": ["infer"]})
    server = start("serve", models, "--api-keys", path, ENGINE)
    stream = Stream(server, "old")
    assert stream.error("theirs") == ""

    path.write_text(f"[keys.new]\nsecret = {secret('new')}")
    server.wait_for_log("keeping the API keys")
    assert f"{path}: line 2" in server.log and secret("new") not in server.log
    assert stream.error("theirs") == ""
    ended = run("serve", models, "--api-keys", path)
    assert ended.returncode == 1 and f"{path}: line 2" in ended.stderr and secret("new") not in ended.stderr

    keys.write(path, old={"scopes": ["infer"], "models": ["team-a"]})
    server.wait_for_log("reloaded the API keys")
    assert "not for model 'theirs'" in stream.error("theirs")
    assert stream.error("team-a") == ""

    keys.write(path, new={"scopes": ["infer"]})
    wait_until(lambda: call(server, "GET /v2", "old", "").status_code == 401)
    assert "revoked" in stream.error("team-a")
    stream.client.close()
    assert call(server, "GET /v2", "new", "").ok


def test_keys_and_tritons_restrictions_both_hold_and_no_model_sees_either(start, repository, key_file):
    repository.add("puppet", puppet.MODEL, puppet.CONFIG)
    flags = ["--http-restricted-api=inference:pass=word", "--http-header-forward-pattern=.*"]
    server = start("tritonserver", "--model-repository", repository, "--api-keys", key_file, *flags)
    for headers, code in (({"pass": "word"}, 401), (bearer("infer"), 403)):
        assert server.post("/v2/models/puppet/infer", headers=headers).status_code == code
    server.session.headers.update(
        {"pass": "word", "x-api-key": secret("infer"), "x-other": "seen", **bearer("read")}
    )
    parameters = puppet.run(server, "puppet", "result = request.parameters()")
    assert "seen" in parameters and "word" not in parameters and "0123456789abcdef" not in parameters


SERVICE = """
import infermux

CORS = {"enabled": True, "access_control_allow_origins": ["*"], "access_control_allow_methods": ["*"]}

@infermux.service(http={"cors": CORS})
class Echo:
    @infermux.api
    def headers(self, ctx: infermux.Context) -> str:
        return str(dict(ctx.request.headers))

    @infermux.task
    def later(self) -> int:
        return 1
"""


def test_a_services_own_routes_have_scopes(start, tmp_path, key_file):
    (tmp_path / "service.py").write_text(SERVICE)
    server = start("bentoml", "serve", "service:Echo", "--api-keys", key_file, cwd=tmp_path)
    routes = {
        "open": ["GET /readyz", "GET /livez", "GET /healthz"],
        "any": ["GET /schema.json", "GET /docs.json"],
        "infer": ["POST /headers", "POST /%68eaders", "POST /later/submit", "GET /later/status"],
        "read": ["GET /metrics"],
    }
    for scope, route in [(name, route) for name, own in routes.items() for route in own]:
        for key in HOLDERS["open"]:
            is_refused = call(server, route, key, "", json={}).status_code in (401, 403)
            assert is_refused != (key in HOLDERS[scope]), (route, key)
    assert call(server, "POST /headers", "team", "", json={}).status_code == 403
    assert server.post("/nowhere").json()["hint"] == "GET /docs.json lists the routes"
    assert [server.get("/livez", data=bytes(size)).status_code for size in (4096, 4097)] == [200, 413]
    assert "Echo" in call(server, "GET /metrics", "read", "").text
    assert "Echo" not in call(server, "GET /metrics", "team", "").text
    seen = server.post(
        "/headers", json={}, headers={"x-api-key": secret("infer"), "authorization": "Basic own"}
    )
    assert "Basic own" in seen.text and secret("infer") not in seen.text
    preflight = {"origin": "https://app.test", "access-control-request-method": "POST"}
    assert server.session.options(f"{server.url}/headers", headers=preflight).status_code == 200
