"""A `model.py` that runs the code that a test sends it, so each test shows what its model does."""

import json
import textwrap

CONFIG = """
backend: "python"
input { name: "CODE" data_type: TYPE_STRING dims: -1 }
output { name: "RESULT" data_type: TYPE_STRING dims: -1 }
"""
DECOUPLED = CONFIG + "model_transaction_policy { decoupled: true }"

_COMMON = """
import ast, asyncio, json, os, sys, threading, time
import numpy as np
import triton_python_backend_utils as pb_utils

FINAL = pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL

def answer(value):
    return pb_utils.InferenceResponse([pb_utils.Tensor("RESULT", np.array([json.dumps(value)], object))])

def ask(model, code, **options):
    inputs = [pb_utils.Tensor("CODE", np.array([code], object))]
    return pb_utils.InferenceRequest(model_name=model, inputs=inputs, requested_output_names=[], **options)

def read(response):
    if response.has_error():
        return {"error": response.error().message(), "code": response.error().code()}
    tensor = pb_utils.get_output_tensor_by_name(response, "RESULT")
    return tensor and json.loads(tensor.as_numpy()[0])

def prepare(self, request):
    code = pb_utils.get_input_tensor_by_name(request, "CODE").as_numpy().item()
    scope = {**globals(), "self": self, "request": request}
    return compile(code, "<test>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), scope

def conclude(self, scopes):
    if not pb_utils.using_decoupled_model_transaction_policy(json.loads(self.args["model_config"])):
        return [scope.get("response") or answer(scope.get("result")) for scope in scopes]

class TritonPythonModel:
    def initialize(self, args):
        self.args = args
"""
MODEL = (
    _COMMON
    + """
    def execute(self, requests):
        scopes = []
        for request in requests:
            code, scope = prepare(self, request)
            scopes.append(scope)
            eval(code, scope)
        return conclude(self, scopes)
"""
)
ASYNC_MODEL = (
    _COMMON
    + """
    async def execute(self, requests):
        code, scope = prepare(self, requests[0])
        if running := eval(code, scope):
            await running
        return conclude(self, [scope])
"""
)


def post(server, model, code, *, shape=(1,), timeout=60, **fields):
    tensor = {"name": "CODE", "datatype": "BYTES", "shape": shape, "data": [textwrap.dedent(code)]}
    return server.post(f"/v2/models/{model}/infer", json={"inputs": [tensor], **fields}, timeout=timeout)


def run(server, model, code, **options):
    """What the code left in `result`."""
    response = post(server, model, code, **options)
    assert response.status_code == 200, response.text
    return json.loads(response.json()["outputs"][0]["data"][0])


def pid(server, model):
    return run(server, model, "result = os.getpid()")


def open_stream(server, model, code):
    body = {"CODE": textwrap.dedent(code)}
    return server.post(f"/v2/models/{model}/generate_stream", json=body, stream=True)


def events(response):
    """Each result of a stream, or in its place the event with the error."""
    for line in response.iter_lines(chunk_size=None):
        if line:
            event = json.loads(line.removeprefix(b"data:"))
            yield json.loads(event["RESULT"]) if "RESULT" in event else event


def parameter(key, value):
    return f'parameters {{ key: "{key}" value {{ string_value: "{value}" }} }}\n'
