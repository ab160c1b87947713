"""Sends a case in each of the protocol's encodings, and reduces the answer to what a client can rely on.

The official client refuses to send most faults, so requests are built by hand.
"""

import gzip
import json
import math
import struct
from dataclasses import dataclass, field

import grpc
import numpy as np
import requests
from google.protobuf.json_format import MessageToDict
from tritonclient.grpc import service_pb2, service_pb2_grpc

from parity.models import DATATYPES

HEADER_LENGTH = "Inference-Header-Content-Length"
CONTENTS = {
    "b": "bool",
    "i": "int",
    "u": "uint",
    "f": "fp32",
    "O": "bytes",
    "i8": "int64",
    "u8": "uint64",
    "f8": "fp64",
}


@dataclass
class Outcome:
    """`status` is HTTP's number or gRPC's name. The wording of an error is judged apart."""

    status: object
    body: object = None
    error: str = field(default="", compare=False)


def raw(values):
    if values.dtype != object:
        return values.tobytes()
    return b"".join(struct.pack("<I", len(element)) + element for element in values)


def _from_json(tensor):
    """The bytes that a client ends up with, however the numbers were spelled."""
    if tensor["datatype"] == "BYTES":
        return raw(np.array([text.encode(errors="surrogateescape") for text in tensor["data"]], object))
    return raw(np.array(tensor["data"], DATATYPES[tensor["datatype"]]))


def _set_parameters(target, parameters):
    for key, value in parameters.items():
        kind = {bool: "bool", int: "int64", str: "string", float: "double"}[type(value)]
        setattr(target[key], f"{kind}_param", value)


def as_dict(message):
    return MessageToDict(message, preserving_proto_field_name=True)


class Client:
    def __init__(self, server):
        self.url = f"http://{server.address}"
        self.session = requests.Session()
        self.session.trust_env = False
        self.channel = grpc.insecure_channel(server.grpc_address, [("grpc.enable_http_proxy", 0)])
        self.stub = service_pb2_grpc.GRPCInferenceServiceStub(self.channel)

    def close(self):
        self.session.close()
        self.channel.close()

    def http(self, method, path, body=None, headers=None):
        response = self.session.request(method, self.url + path, data=body, headers=headers, timeout=30)
        if response.status_code != 200:
            return Outcome(response.status_code, error=response.text)
        if response.headers.get("Content-Type", "").startswith("text/event-stream"):
            events = response.content.split(b"\n\n")[:-1]
            return Outcome(200, [json.loads(event.removeprefix(b"data: ")) for event in events])
        length = int(response.headers.get(HEADER_LENGTH, len(response.content)))
        text, tail = response.content[:length].decode(errors="surrogateescape"), response.content[length:]
        answer = json.loads(text) if text else None
        for tensor in answer.get("outputs", []) if path.endswith("/infer") else []:
            if "data" in tensor:
                tensor["data"] = _from_json(tensor)
            elif size := tensor.get("parameters", {}).get("binary_data_size"):
                tensor["binary"], tail = tail[:size], tail[size:]
        assert not tail
        return Outcome(200, answer)

    def grpc(self, method, request):
        try:
            return Outcome("OK", as_dict(getattr(self.stub, method)(request, timeout=30)))
        except grpc.RpcError as error:
            return Outcome(error.code().name, error=error.details())

    def json(self, case):
        return self._infer(case, binary=False)

    def binary(self, case):
        return self._infer(case, binary=True)

    def compressed(self, case):
        return self._infer(case, binary=True, compress=True)

    def _infer(self, case, binary, compress=False):
        request, tail = {"inputs": [], "parameters": dict(case.parameters)}, b""
        for tensor in case.inputs:
            entry = {"name": tensor.name, "datatype": tensor.datatype, "shape": tensor.shape}
            if binary:
                entry["parameters"] = {"binary_data_size": len(raw(tensor.values))}
                tail += raw(tensor.values)
            else:
                nested = len(tensor.name) % 2 and 0 < tensor.values.size == math.prod(tensor.shape)
                entry["data"] = (tensor.values.reshape(tensor.shape) if nested else tensor.values).tolist()
            request["inputs"].append(entry)
        if case.outputs:
            form = {"binary_data": True} if binary else {}
            request["outputs"] = [
                {"name": name, "parameters": given if "shared_memory_region" in given else given | form}
                for name, given in case.outputs.items()
            ]
        elif binary:
            request["parameters"]["binary_data_output"] = True
        if case.id:
            request["id"] = case.id
        head = json.dumps(request, default=bytes.decode).encode()
        body, headers = head + tail, {HEADER_LENGTH: str(len(head))} if binary else {}
        headers["Accept-Encoding"] = "gzip" if compress else "identity"
        if compress:
            body, headers["Content-Encoding"] = gzip.compress(body), "gzip"
        version = f"/versions/{case.version}" if case.version else ""
        return self.http("POST", f"/v2/models/{case.model}{version}/infer", body, headers)

    def grpc_raw(self, case):
        return self.grpc("ModelInfer", _message(case, typed=False))

    def grpc_typed(self, case):
        return self.grpc("ModelInfer", _message(case, typed=True))

    def grpc_stream(self, case):
        replies = list(self.stub.ModelStreamInfer(iter([_message(case, typed=False)]), timeout=30))
        if errors := [reply.error_message for reply in replies if reply.error_message]:
            return Outcome("error_message", [reply.infer_response.id for reply in replies], errors[0])
        return Outcome("OK", [as_dict(reply.infer_response) for reply in replies])


def _message(case, typed):
    request = service_pb2.ModelInferRequest(model_name=case.model, model_version=case.version, id=case.id)
    _set_parameters(request.parameters, case.parameters)
    for name, parameters in case.outputs.items():
        _set_parameters(request.outputs.add(name=name).parameters, parameters)
    for tensor in case.inputs:
        entry = request.inputs.add(name=tensor.name, datatype=tensor.datatype, shape=tensor.shape)
        if typed:
            kind = tensor.values.dtype
            name = CONTENTS.get(f"{kind.kind}{kind.itemsize}", CONTENTS[kind.kind])
            getattr(entry.contents, f"{name}_contents").extend(tensor.values.tolist())
        else:
            request.raw_input_contents.append(raw(tensor.values))
    return request


TRANSPORTS = ["json", "binary", "compressed", "grpc_raw", "grpc_typed", "grpc_stream"]
