"""Requests that send one 224x224x3 image of floats to the model `image`, and expect `answer`."""

import json
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tritonclient.grpc import service_pb2

from bench import tiny
from bench.load import Grpc, Http
from bench.process import Server

Floats = NDArray[np.floating[Any]] | np.floating[Any]

PIXELS = np.random.default_rng(0).random((1, 224, 224, 3), np.float32)
INPUT = {"name": "INPUT0", "shape": PIXELS.shape, "datatype": "FP32"}
PATH = "/v2/models/image/infer"


def text(server: Server, answer: Floats) -> Http:
    body = json.dumps({"inputs": [{**INPUT, "data": PIXELS.flatten().tolist()}]}).encode()

    def check(reply: bytes) -> bool:
        return np.array(tiny.output(reply), np.float32).tobytes() == answer.tobytes()

    return Http(server, PATH, body, check, connections=4)


def binary(server: Server, answer: Floats) -> Http:
    inputs = [{**INPUT, "parameters": {"binary_data_size": PIXELS.nbytes}}]
    head = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}).encode()
    headers = {"Inference-Header-Content-Length": str(len(head))}
    body = head + PIXELS.tobytes()
    return Http(server, PATH, body, lambda reply: reply.endswith(answer.tobytes()), 8, headers)


def grpc(server: Server, answer: Floats, client: type[Grpc] = Grpc) -> Grpc:
    request = service_pb2.ModelInferRequest(
        model_name="image", inputs=[INPUT], raw_input_contents=[PIXELS.tobytes()]
    )
    method = "/inference.GRPCInferenceService/ModelInfer"
    return client(
        server, method, request.SerializeToString(), lambda reply: reply.endswith(answer.tobytes()), 8
    )
