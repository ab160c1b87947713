"""`triton_python_backend_utils`, as a model's own unit tests would use it."""

import json
import runpy

import numpy as np
import pytest

from harness import ROOT
from python_backend import puppet


@pytest.fixture
def pb_utils(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "python")
    import triton_python_backend_utils

    return triton_python_backend_utils


@pytest.fixture
def module(pb_utils, tmp_path):
    (tmp_path / "model.py").write_text(puppet.MODEL)
    return runpy.run_path(tmp_path / "model.py")


def test_execute_can_be_called_by_hand(module):
    model = module["TritonPythonModel"]()
    model.initialize({"model_config": "{}"})
    code = "result = [request.request_id(), request.flags(), request.correlation_id(), request.parameters()]"
    request = module["ask"]("", code, request_id="a", flags=2, correlation_id="s", parameters={"k": 1})
    assert [*map(module["read"], model.execute([request]))] == [["a", 2, "s", '{"k":1}']]


def test_a_sender_keeps_what_it_was_sent(module, pb_utils):
    request = module["ask"]("other", "")
    request.get_response_sender().send(module["answer"](1), pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
    sender = request.get_response_sender()
    assert ([*map(module["read"], sender.responses)], sender.closed) == ([1], True)
    with pytest.raises(pb_utils.TritonModelException, match="inside the server"):
        request.exec()


def test_both_module_names_give_the_same_classes(pb_utils):
    import c_python_backend_utils

    assert c_python_backend_utils.Tensor is pb_utils.Tensor


@pytest.mark.parametrize(
    "code",
    [
        "InferenceRequest(model_name=None)",
        "InferenceRequest(request_id=None)",
        "InferenceRequest(model_version=None)",
        "InferenceRequest(requested_output_names=[None])",
        "Tensor(None, [1])",
        "Tensor('X', None)",
        "Logger.log_info(None)",
        "Logger.log('text', 1)",
    ],
)
def test_none_is_no_text_and_a_number_no_log_level(pb_utils, code):
    with pytest.raises(TypeError):
        eval(code, vars(pb_utils))


@pytest.mark.parametrize(
    ("parameters", "fragment"),
    [
        ([], "got <class 'list'>"),
        ([("k", 1)], "got <class 'list'>"),
        ({1: 1}, "keys to have type str, found type <class 'int'>"),
        ({"k": [1]}, "found type <class 'list'>"),
        ({"k": None}, "found type <class 'NoneType'>"),
        ({"k": float("nan")}, "'k' is nan"),
    ],
)
def test_parameters_that_cannot_be_sent_are_refused(pb_utils, parameters, fragment):
    for kind in (pb_utils.InferenceResponse, pb_utils.InferenceRequest):
        with pytest.raises(pb_utils.TritonModelException, match=fragment):
            kind(parameters=parameters)


def test_a_parameter_may_be_a_float_and_a_metric_outlives_its_family(pb_utils):
    assert json.loads(pb_utils.InferenceResponse(parameters={"k": 0.5}).parameters()) == {"k": 0.5}
    metric = pb_utils.MetricFamily("orphans", "", pb_utils.MetricFamily.COUNTER).Metric()
    metric.increment(2)
    assert metric.value() == 2


def test_conversions_use_tritons_numbers(pb_utils):
    kinds = [np.bool_, np.uint8, np.int32, np.float32, np.object_, np.bytes_]
    assert [*map(pb_utils.numpy_to_triton_type, kinds)] == [1, 2, 8, 11, 13, 13]
    assert pb_utils.triton_to_numpy_type(9) is pb_utils.triton_string_to_numpy("TYPE_INT64") is np.int64
    data = pb_utils.serialize_byte_tensor(np.array([[b"a", "é", 12]], dtype=object))
    assert pb_utils.deserialize_bytes_tensor(data).tolist() == [b"a", "é".encode(), b"12"]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "bool"])
def test_dlpack_goes_both_ways(pb_utils, dtype):
    import torch

    original = torch.arange(6).reshape(2, 3).to(getattr(torch, dtype)).T
    for form in (original, torch.utils.dlpack.to_dlpack(original)):
        tensor = pb_utils.Tensor.from_dlpack("X", form)
        assert tensor.shape() == [3, 2]
        for back in (torch.from_dlpack(tensor), torch.from_dlpack(tensor.to_dlpack())):
            assert back.dtype == original.dtype
            assert torch.equal(back, original)


def test_bf16_is_refused_to_numpy_in_tritons_words(pb_utils):
    import torch

    tensor = pb_utils.Tensor.from_dlpack("X", torch.ones(1, dtype=torch.bfloat16))
    with pytest.raises(pb_utils.TritonModelException, match="dtype is BF16 and cannot be converted to NumPy"):
        tensor.as_numpy()


def test_auto_complete_may_not_contradict_the_configuration(pb_utils):
    config = pb_utils.ModelConfig(json.dumps({"max_batch_size": 8, "sequence_batching": {}}))
    for change in (lambda: config.set_max_batch_size(4), config.set_dynamic_batching):
        with pytest.raises(ValueError, match="the configuration has"):
            change()
    with pytest.raises(ValueError, match="missing the 'dims'"):
        config.add_input({"name": "X", "data_type": "TYPE_FP32"})
