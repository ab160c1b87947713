"""Clients that try each request once, on one connection, so that every failure is seen."""

import http.client
import json
import threading
import traceback
from collections import Counter

import grpc
import numpy as np
from tritonclient.grpc import service_pb2, service_pb2_grpc

TIMEOUT = 60
# Without the second, gRPC itself sends a call again if it finds that no server saw it.
CHANNEL = [("grpc.enable_http_proxy", 0), ("grpc.enable_retries", 0), ("grpc.use_local_subchannel_pool", 1)]
DATATYPES = {"float32": "FP32", "int32": "INT32"}


class Refused(Exception):
    """An answer that is an error."""


class Http:
    def __init__(self, address):
        self.connection = http.client.HTTPConnection(address, timeout=TIMEOUT)

    def send(self, path, body, headers=None):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.connection.request("POST", path, body, {"Content-Type": "application/json", **(headers or {})})

    def open(self, path, body, headers=None):
        """The response, with its body still to be read."""
        self.send(path, body, headers)
        response = self.connection.getresponse()
        if response.status != 200:
            raise Refused(response.status, response.read().decode())
        return response

    def post(self, path, body, headers=None):
        return json.load(self.open(path, body, headers))

    def infer(self, model, x, headers=None, **parameters):
        """The version that answered, and its `y`."""
        answer = self.post(
            f"/v2/models/{model}/infer", {**json_request(x), "parameters": parameters}, headers
        )
        return int(answer["model_version"]), answer["outputs"][0]["data"]

    def close(self):
        self.connection.close()


class Grpc:
    def __init__(self, address):
        self.channel = grpc.insecure_channel(address, CHANNEL)
        self.stub = service_pb2_grpc.GRPCInferenceServiceStub(self.channel)

    def infer(self, model, x, headers=None, **parameters):
        """The version that answered, and its `y`."""
        metadata = list((headers or {}).items())
        answer = self.stub.ModelInfer(grpc_request(model, x, **parameters), TIMEOUT, metadata)
        return int(answer.model_version), np.frombuffer(answer.raw_output_contents[0], x.dtype).tolist()

    def close(self):
        self.channel.close()


def describe(x):
    return {"name": "x", "datatype": DATATYPES[x.dtype.name], "shape": list(x.shape)}


def json_request(x):
    return {"inputs": [{**describe(x), "data": x.ravel().tolist()}]}


def grpc_request(model, x, request_id="", **parameters):
    kinds = {bool: "bool_param", int: "int64_param"}
    return service_pb2.ModelInferRequest(
        model_name=model,
        id=request_id,
        inputs=[describe(x)],
        raw_input_contents=[x.tobytes()],
        parameters={name: {kinds[type(value)]: value} for name, value in parameters.items()},
    )


class Load:
    """Runs each named step over and over, on a thread of its own, until the `with` block ends."""

    def __init__(self, steps, pause):
        self.done, self.failures = Counter(), []
        self._pause, self._stop = pause, threading.Event()
        self._threads = [threading.Thread(target=self._repeat, args=step) for step in steps.items()]

    def _repeat(self, name, step):
        while not self._stop.wait(self._pause):
            try:
                step()
                self.done[name] += 1
            except Exception:
                self.failures.append(f"{name}: {traceback.format_exc(-2)}")

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        for thread in self._threads:
            thread.join()
