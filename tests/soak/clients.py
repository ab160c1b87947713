"""One step for each protocol. Every request carries a ticket of its own, which its answer must repeat."""

import contextlib
import functools
import http.client
import itertools
import json
import queue
import random
import time
from collections import Counter

import grpc
import numpy as np
from tfserving.client import PredictRequest, prediction_service_pb2_grpc, tensor

from harness.calls import TIMEOUT, Grpc, Http, Refused, describe, grpc_request, json_request

# How long after a kill the server may still hand the dead worker a request.
KILL_SHADOW = 2


def step(kind):
    """Marks a method as a step, which gets a client of this kind to itself."""
    return lambda method: setattr(method, "kind", kind) or method


class Clients:
    def __init__(self, server):
        self.tickets, self.tally = itertools.count(1), Counter()
        self.last_kill, self.answered_by_workers, self.counted = 0.0, [], []
        self.streams = {}
        addresses = {Http: server.address, Grpc: server.grpc_address}
        methods = {name: getattr(self, name) for name, it in vars(Clients).items() if hasattr(it, "kind")}
        self.steps = {
            name: functools.partial(it, it.kind(addresses[it.kind])) for name, it in methods.items()
        }

    def rows(self):
        """The last number is 0, so what a model adds to it is its version."""
        return np.float32([[next(self.tickets) % 2**22, 1, 2, 0]])

    def order(self, milliseconds=1, count=0):
        ticket = next(self.tickets)
        return ticket, np.int32([[ticket, milliseconds, count]])

    @contextlib.contextmanager
    def on_a_worker(self, client):
        """A request may end in an error only if a worker was killed while it ran."""
        began = time.monotonic()
        try:
            yield
        except (Refused, grpc.RpcError, http.client.IncompleteRead) as error:
            is_late = isinstance(error, grpc.RpcError) and error.code() == grpc.StatusCode.DEADLINE_EXCEEDED
            if is_late or self.last_kill < began - KILL_SHADOW:
                raise
            self.tally["ended by a kill"] += 1
            if isinstance(client, Http):
                client.close()

    @step(Http)
    def v2_json(self, client):
        version, y = client.infer("add", x := self.rows())
        assert y == (x[0] + version).tolist()

    @step(Http)
    def v2_binary(self, client):
        x = np.repeat(self.rows(), random.randrange(1, 2000), axis=0)
        inputs = [{**describe(x), "parameters": {"binary_data_size": x.nbytes}}]
        header = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}).encode()
        length = {"Inference-Header-Content-Length": len(header)}
        assert (
            client.open("/v2/models/counted/infer", header + x.tobytes(), length).read().endswith(x.tobytes())
        )
        self.counted.append(len(x))

    @step(Grpc)
    def v2_grpc(self, client):
        version, y = client.infer("add", x := self.rows())
        assert y == (x[0] + version).tolist()
        assert client.infer("counted", x) == (1, x[0].tolist())
        self.counted.append(1)

    @step(Grpc)
    def ensemble(self, client):
        _, y = client.infer("chain", x := self.rows())
        assert y[3] >= 2 and y == (x[0] + y[3]).tolist()

    @step(Http)
    def tensorflow_rest(self, client):
        x = self.rows()
        (y,) = client.post("/v1/models/add:predict", {"instances": x.tolist()})["predictions"]
        assert y[3] >= 1 and y == (x[0] + y[3]).tolist()

    @step(Grpc)
    def tensorflow_grpc(self, client):
        x = self.rows()
        request = PredictRequest(
            model_spec={"name": "add"}, inputs={"x": tensor("FLOAT", x.shape, float_val=x[0])}
        )
        answer = prediction_service_pb2_grpc.PredictionServiceStub(client.channel).Predict(request, TIMEOUT)
        assert answer.outputs["y"].float_val == (x[0] + answer.model_spec.version.value).tolist()

    @step(Grpc)
    def sequence(self, client):
        ticket = next(self.tickets)
        for count in (1, 2, 3):
            marks = {"sequence_id": ticket, "sequence_start": count == 1, "sequence_end": count == 3}
            assert client.infer("sum", np.int32([[ticket]]), **marks) == (1, [ticket * count])

    @step(Http)
    def python_model(self, client):
        ticket, x = self.order()
        with self.on_a_worker(client):
            assert client.infer("work", x)[1] == [ticket, 0]
            self.answered_by_workers.append(ticket)

    @step(Grpc)
    def grpc_stream(self, client):
        """One call lasts the whole run, so a late or second answer would come before the next one's."""
        if client not in self.streams:
            outbox = queue.SimpleQueue()
            self.streams[client] = outbox, client.stub.ModelStreamInfer(iter(outbox.get, None))
        outbox, answers = self.streams[client]
        ticket, x = self.order(count=3)
        outbox.put(grpc_request("stream", x, str(ticket), triton_enable_empty_final_response=True))
        with self.on_a_worker(client):
            steps = []
            for message in answers:
                answer = message.infer_response
                assert answer.id == str(ticket)
                if message.error_message:
                    raise Refused(message.error_message)
                steps += [np.frombuffer(data, np.int32).tolist() for data in answer.raw_output_contents]
                if answer.parameters["triton_final_response"].bool_param:
                    break
            assert steps == [[ticket, step] for step in range(3)]
            self.answered_by_workers.append(ticket)

    @step(Http)
    def server_sent_events(self, client):
        ticket, x = self.order(count=3)
        with self.on_a_worker(client):
            text = client.open("/v2/models/stream/generate_stream", {"x": x[0].tolist()}).read().decode()
            events = [json.loads(line.removeprefix("data: ")) for line in text.splitlines() if line]
            if "error" in events[-1]:
                raise Refused(events[-1])
            assert [event["y"] for event in events] == [[ticket, step] for step in range(3)]
            self.answered_by_workers.append(ticket)

    @step(Http)
    def service(self, client):
        x, ticket = self.rows(), next(self.tickets)
        with self.on_a_worker(client):
            y = client.post("/relay", {"values": x[0].tolist()})
            assert y[3] >= 1 and y == (x[0] + y[3]).tolist()
            lines = client.open("/count", {"ticket": ticket, "steps": 2}).read().decode().splitlines()
            if lines[-1:] != ["end"]:
                raise Refused(lines)
            assert lines == [f"{ticket} 0", f"{ticket} 1", "end"]

    @step(Http)
    def hang_up(self, client):
        ticket, x = self.order(milliseconds=5, count=20)
        path, body = random.choice(
            [
                ("/v2/models/work/infer", json_request(x)),
                ("/v2/models/add/infer", json_request(self.rows())),
                ("/v1/models/work:predict", {"instances": x.tolist()}),
                ("/v2/models/stream/generate_stream", {"x": x[0].tolist()}),
                ("/count", {"ticket": ticket, "steps": 20}),
            ]
        )
        client.send(path, body)
        time.sleep(random.uniform(0, 0.01))
        client.close()

    @step(Grpc)
    def cancel(self, client):
        _, x = self.order(milliseconds=5, count=20)
        call = random.choice(
            [
                lambda: client.stub.ModelInfer.future(grpc_request("work", x), TIMEOUT),
                lambda: client.stub.ModelInfer.future(grpc_request("work", x), 0.002),
                lambda: client.stub.ModelInfer.future(grpc_request("chain", self.rows()), TIMEOUT),
                lambda: client.stub.ModelStreamInfer(iter([grpc_request("stream", x)]), TIMEOUT),
            ]
        )()
        time.sleep(random.uniform(0, 0.01))
        call.cancel()
