"""Models of every kind that a request can pass through."""

import numpy as np
import tritonclient.grpc

from harness.configs import TENSORS, ensemble
from harness.graphs import add_constant

#: Its first input value says what to do.
PYTHON = """
import os, time
import numpy as np
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def initialize(self, arguments):
        self.grave = arguments["model_repository"] + "/.grave"
        assert not os.path.exists(self.grave)

    def execute(self, requests):
        return [self.answer(request) for request in requests]

    def answer(self, request):
        x = request.inputs()[0]
        order, amount = x.as_numpy()[0, :2]
        if order == 1:
            raise ValueError("no\\nERROR forged")
        if order == 2:
            time.sleep(float(amount))
        if order == 3:
            open(self.grave, "w").close()
            os._exit(1)
        trace = {"trace": request.trace()} if order == 4 else {}
        call = pb_utils.InferenceRequest(model_name="add", inputs=[x], requested_output_names=["y"], **trace)
        context = {"context": request.trace().get_context() or "none"}
        return pb_utils.InferenceResponse(call.exec().output_tensors(), parameters=context)
"""
FAIL, SLEEP, DIE, PASS_TRACE = 1, 2, 3, 4


def add_all(repository):
    repository.add("add", add_constant(10))
    repository.add("cached", add_constant(10), "response_cache { enable: true }")
    repository.add("python", PYTHON, TENSORS)
    repository.add("ensemble", None, ensemble("add", "python"))
    return repository


def infer(server, model, order=0, amount=0, post=None, **options):
    body = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 4], "data": [order, amount, 0, 0]}]}
    post = post or server.session.post
    return post(f"{server.url}/v2/models/{model}/infer", json=body, **{"timeout": 60, **options})


def grpc_inputs(order=0):
    tensor = tritonclient.grpc.InferInput("x", [1, 4], "FP32")
    return [tensor.set_data_from_numpy(np.full((1, 4), order, np.float32))]
