"""What a `model.py` is given, and what becomes of what it returns."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import requests
import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import np_to_triton_dtype

from harness import wait_until
from python_backend.puppet import pid, post, run

NUMBERS = [
    "bool",
    "float16",
    "float32",
    "float64",
    *(f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)),
]


def echo(server, protocol, arrays):
    client = server.http_client() if protocol is tritonclient.http else server.grpc_client()
    kinds = [np_to_triton_dtype(array.dtype) for array in arrays]
    names = ["TYPE_" + kind.replace("BYTES", "STRING") for kind in kinds]
    inputs = [
        protocol.InferInput(name, array.shape, kind).set_data_from_numpy(array)
        for name, kind, array in zip(names, kinds, arrays, strict=True)
    ]
    with client:
        result = client.infer("echo", inputs)
    return [result.as_numpy("OUT_" + name) for name in names]


@pytest.mark.parametrize("protocol", [tritonclient.http, tritonclient.grpc])
@pytest.mark.parametrize("length", [0, 3, 70_001])
def test_every_datatype_comes_back_at_any_size(server, protocol, length):
    arrays = [(np.arange(2 * length) % 100).reshape(2, length).astype(dtype) for dtype in NUMBERS]
    arrays.append(np.array([[b"", b"\xff\0"], ["é".encode(), b"x" * length]], dtype=object))
    for sent, received in zip(arrays, echo(server, protocol, arrays), strict=True):
        if sent.size:
            assert received.dtype == sent.dtype
            np.testing.assert_array_equal(received, sent)
        else:
            assert received.shape == sent.shape


def test_concurrent_requests_each_get_their_own_answer(server):
    def check(number):
        array = np.full((1, [4, 30_000][number % 2]), number, np.int32)
        return np.array_equal(echo(server, tritonclient.grpc, [array])[0], array)

    with ThreadPoolExecutor(16) as pool:
        assert all(pool.map(check, range(100)))


def test_auto_complete_fills_the_configuration(server):
    config = server.get("/v2/models/echo/config").json()
    assert (config["max_batch_size"], len(config["input"]), "dynamic_batching" in config) == (8, 13, True)


def test_initialize_is_given_what_triton_gives(server, models):
    arguments = run(server, "puppet", "result = self.args")
    assert json.loads(arguments.pop("model_config")) == server.get("/v2/models/puppet/config").json()
    assert arguments == {
        "model_name": "puppet",
        "model_version": "1",
        "model_repository": str(models / "puppet"),
        "model_instance_name": "puppet_0_0",
        "model_instance_kind": "CPU",
        "model_instance_device_id": "0",
    }
    assert run(server, "puppet", "result = pb_utils.get_model_dir()") == str(models / "puppet/1")


def test_neighbouring_modules_import_and_leave_no_bytecode(server, models):
    code = "import near, shared; from . import near as relative; result = [near.X, shared.X, relative.X]"
    assert run(server, "puppet", code) == [1, 2, 1]
    assert not list(models.path.rglob("__pycache__"))


def test_a_request_shows_its_id_parameters_and_outputs(server):
    code = """
        result = [request.request_id(), json.loads(request.parameters()), [*request.requested_output_names()]]
    """
    parameters = {"text": "é", "count": -3, "flag": True}
    assert run(server, "puppet", code, id="mine", parameters=parameters) == ["mine", parameters, ["RESULT"]]


def test_response_parameters_reach_the_client(server):
    code = "response = pb_utils.InferenceResponse(answer(1).output_tensors(), parameters={'tokens': 7})"
    assert post(server, "puppet", code).json()["parameters"]["tokens"] == 7


@pytest.mark.parametrize(
    ("code", "status"), [("INVALID_ARG", 400), ("NOT_FOUND", 404), ("INTERNAL", 500), ("UNAVAILABLE", 503)]
)
def test_an_error_response_fails_its_request_alone(server, code, status):
    error = f"pb_utils.TritonError('no good', pb_utils.TritonError.{code})"
    codes = [f"response = pb_utils.InferenceResponse(error={error})", "result = 1"]
    with ThreadPoolExecutor() as pool:
        bad, good = pool.map(lambda code: post(server, "pairs", code, shape=[1, 1]), codes)
    assert (bad.status_code, good.status_code) == (status, 200)
    assert "no good" in bad.json()["error"]


@pytest.mark.parametrize("model", ["puppet", "async"])
def test_an_exception_is_named_in_the_answer_and_traced_in_the_log(server, models, model):
    before = pid(server, model)
    response = post(server, model, "open(pb_utils.get_model_dir() + '/absent.txt')")
    assert response.status_code == 500
    assert "FileNotFoundError" in response.text
    assert "absent.txt" in response.text
    assert str(models) not in response.text
    server.wait_for_log(f"{model}/1/model.py")
    assert pid(server, model) == before


@pytest.mark.parametrize(
    ("code", "fragment"),
    [
        ("response = 'text'", "gave str in place of an InferenceResponse"),
        ("response = pb_utils.InferenceResponse([np.zeros(1)])", "must hold Tensors, not ndarray"),
        (
            "response = pb_utils.InferenceResponse([pb_utils.Tensor('RESULT', np.zeros(1, 'M8[s]'))])",
            "datetime64",
        ),
        ("sys.exit(3)", "SystemExit"),
    ],
)
def test_a_models_mistake_is_named(server, code, fragment):
    response = post(server, "puppet", code)
    assert response.status_code == 500
    assert fragment in response.text


def test_an_output_unlike_the_configuration_is_passed_on_with_one_warning(server):
    for rows in (2, 3):
        tensor = f"pb_utils.Tensor('RESULT', np.arange({rows} * 2, dtype='>i4').reshape(2, -1).T)"
        (output,) = post(server, "puppet", f"response = pb_utils.InferenceResponse([{tensor}])").json()[
            "outputs"
        ]
        assert (output["datatype"], output["shape"], output["data"][:2]) == ("INT32", [rows, 2], [0, rows])
    run(server, "puppet", "pb_utils.Logger.log_info('after both')")
    server.wait_for_log("after both")
    assert len([line for line in server.log.splitlines() if "'RESULT'" in line and "puppet" in line]) == 1


def test_prints_and_the_logger_reach_the_log(server):
    code = """
        print("to stdout é")
        os.write(2, b"to stderr \\xff\\n")
        pb_utils.Logger.log_verbose("too fine")
        pb_utils.Logger.log_warn("a warning")
    """
    run(server, "puppet", code)
    for text in ("to stdout é", "to stderr", "a warning"):
        server.wait_for_log(text)
    assert "too fine" not in server.log


def test_an_async_model_keeps_its_task_and_gets_a_fresh_context(server):
    code = """
        import contextvars
        self.seen = getattr(self, "seen", contextvars.ContextVar("seen", default=False))
        inherited, task = self.seen.get(), asyncio.current_task()
        self.seen.set(True)
        try:
            async with asyncio.timeout(0.01):
                await asyncio.sleep(60)
        except TimeoutError:
            result = [inherited, self.seen.get(), task is asyncio.current_task()]
    """
    assert [run(server, "async", code) for _ in range(2)] == [[False, True, True]] * 2


def test_a_busy_model_sees_that_its_caller_has_left(server):
    with pytest.raises(requests.Timeout):
        post(server, "puppet", "while not request.is_cancelled(): time.sleep(0.005)", timeout=0.5)
    assert run(server, "puppet", "result = request.is_cancelled()") is False


def test_custom_metrics_are_one_series_across_instances(server, tmp_path):
    code = f"""
        Family = pb_utils.MetricFamily
        self.calls = Family("calls_total", "Calls.", Family.COUNTER).Metric(labels={{"who": 'a"b'}})
        self.level = Family(name="level", description="Level.", kind=Family.GAUGE).Metric(labels={{}})
        self.sizes = Family("sizes", "Sizes.", Family.HISTOGRAM).Metric(labels={{}}, buckets=[1, 5])
        self.calls.increment(2), self.level.set(7), self.sizes.observe(5)
        open({str(tmp_path)!r} + "/" + self.args["model_instance_name"], "w").close()
        while len(os.listdir({str(tmp_path)!r})) < 2:
            time.sleep(0.01)
    """
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: run(server, "twins", code), range(2)))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["twins_0_0", "twins_0_1"]
    page = server.session.get(server.metrics_url).text.splitlines()
    expected = ['calls_total{who="a\\"b"} 4', "level 7", 'sizes_bucket{le="1"} 0', 'sizes_bucket{le="5"} 2']
    assert set(expected) <= set(page)
    assert page.count("# TYPE sizes histogram") == 1


def test_a_model_controls_other_models(server, models):
    def is_ready():
        return run(server, "puppet", "result = pb_utils.is_model_ready('echo', '1')")

    run(server, "puppet", "pb_utils.unload_model('echo')")
    wait_until(lambda: not is_ready())
    run(server, "puppet", "pb_utils.load_model(model_name='echo')")
    assert is_ready()
    assert "TritonModelException" in post(server, "puppet", "pb_utils.load_model('absent')").text
