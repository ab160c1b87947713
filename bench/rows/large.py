"""What moving a tensor costs: one 224x224x3 image of floats, in and out."""

import json
from collections.abc import Callable

import numpy as np
from tritonclient.grpc import service_pb2

from bench import tiny
from bench.figures import Figure, speedup
from bench.load import Grpc, Http, Load
from bench.process import Server
from bench.rig import Rig, Row

IMAGE = np.random.default_rng(0).random((1, 224, 224, 3), np.float32)
INPUT = {"name": "INPUT0", "shape": IMAGE.shape, "datatype": "FP32"}
PATH = "/v2/models/image/infer"
ADD_ONE = tiny.graph(
    "add (float[n, 224, 224, 3] INPUT0) => (float[n, 224, 224, 3] OUTPUT0) <float one = {1}>"
    "{ OUTPUT0 = Add(INPUT0, one) }"
)
ECHO = f'backend: "echo" {tiny.TENSORS.replace("dims: 4", "dims: [224, 224, 3]")}'


def _json(server: Server, amount: int) -> Load:
    body = json.dumps({"inputs": [{**INPUT, "data": IMAGE.flatten().tolist()}]}).encode()

    def check(answer: bytes) -> bool:
        return np.array(tiny.output(answer), np.float32).tobytes() == (IMAGE + amount).tobytes()

    return Http(server, PATH, body, check, connections=4)


def _binary(server: Server, amount: int) -> Load:
    inputs = [{**INPUT, "parameters": {"binary_data_size": IMAGE.nbytes}}]
    head = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}).encode()
    headers = {"Inference-Header-Content-Length": str(len(head))}
    expected = (IMAGE + amount).tobytes()
    return Http(server, PATH, head + IMAGE.tobytes(), lambda answer: answer.endswith(expected), 8, headers)


def _grpc(server: Server, amount: int) -> Load:
    request = service_pb2.ModelInferRequest(
        model_name="image", inputs=[INPUT], raw_input_contents=[IMAGE.tobytes()]
    )
    method, expected = "/inference.GRPCInferenceService/ModelInfer", (IMAGE + amount).tobytes()
    return Grpc(server, method, request.SerializeToString(), lambda reply: reply.endswith(expected), 8)


def _row(name: str, form: str, load: Callable[[Server, int], Load], target: float) -> Row:
    def run(rig: Rig) -> list[Figure]:
        ours = rig.infermux(
            "serve", tiny.write_model(rig.folder / "ours", "image", model=ADD_ONE), tiny.EMBEDDED
        )
        theirs = rig.triton(tiny.write_model(rig.folder / "triton", "image", ECHO))
        rates = rig.race({"infermux": load(ours, 1), "Triton": load(theirs, 0)})
        return [speedup(f"224x224x3 floats, {form}", rates, "Triton", target)]

    return Row(name, run)


ROWS = [
    _row("large-json", "JSON", _json, 5),
    _row("large-binary", "binary HTTP", _binary, 1.5),
    _row("large-grpc", "gRPC", _grpc, 1.5),
]
