"""Versions that are good or bad in known ways, and servers that try them. A good one adds 1."""

import contextlib
import itertools
import json
import shutil
import threading

import numpy as np
import requests
from onnx import TensorProto

from harness import wait_until
from harness.graphs import add_constant, model, node, value
from harness.traffic import QUICK, replace

ROW = (1, 4)


def adds(amount, mark=""):
    """`mark` gives the same model other bytes."""
    graph = add_constant(amount, shape=ROW)
    graph.doc_string = mark
    return graph


def slow():
    nodes = [
        node("ReduceSum", ["x"], ["total"]),
        node("Add", ["total", "down"], ["column"]),
        node("Add", ["column", "across"], ["grid"]),
        node("Sin", ["grid"], ["waves"]),
        node("ReduceMax", ["waves"], ["peak"]),
        node("Max", ["peak", "one"], ["also_one"]),
        node("Add", ["x", "also_one"], ["y"]),
    ]
    steps = np.arange(600, dtype=np.float32)
    constants = {"down": steps[:, None], "across": steps, "one": np.float32(1)}
    return model(nodes, [value("x", shape=ROW)], [value("y", shape=ROW)], constants)


def failing():
    """It fails for inputs above 1."""
    nodes = [
        node("Cast", ["x"], ["index"], to=TensorProto.INT64),
        node("Gather", ["ones", "index"], ["one"]),
        node("Add", ["x", "one"], ["y"]),
    ]
    return model(nodes, [value("x", shape=ROW)], [value("y", shape=ROW)], {"ones": np.ones(2, np.float32)})


def body(x=0):
    return {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 4], "data": [x] * 4}]}


def infer(server, x=0, name="m", **options):
    return server.post(f"/v2/models/{name}/infer", json=body(x), **options)


def upload(repository, version, graph, name="m"):
    """The version arrives whole."""
    draft = repository.add(".draft", graph, version=version) / str(version)
    shutil.rmtree(repository / name / str(version), ignore_errors=True)
    (repository / name).mkdir(exist_ok=True)
    draft.rename(repository / name / str(version))


def status(server, name="m", **options):
    return server.get(f"/_infermux/rollouts/{name}", **options).json()


def wait_for(server, state, candidate=None, name="m", meanwhile=lambda: None, **options):
    """Returns the status, once it has this state and candidate."""
    seen = None

    def is_there():
        nonlocal seen
        meanwhile()
        seen = status(server, name, **options)
        return (seen["state"], seen["candidate"]) == (state, candidate) and seen["stable"] is not None

    try:
        wait_until(is_there, 60, f"{state} with candidate {candidate}")
    except AssertionError as error:
        raise AssertionError(f"{error}\n{seen}\n{server.log}") from None
    return seen


class Site:
    """A repository, a settings file and a state folder, which any number of replicas share."""

    def __init__(self, start, repository, folder):
        self.start, self.repository, self.folder = start, repository, folder
        self.settings, self.state = folder / "settings.toml", folder / "state"
        self.record = self.state / "rollout-records/m.json"

    def configure(self, more="", name="m", **rollout):
        keys = "".join(f"{key} = {json.dumps(setting)}\n" for key, setting in rollout.items())
        replace(self.settings, (f"[models.{name}.rollout]\n{keys}" if rollout else "") + more)

    def arguments(self, *flags):
        return ["serve", self.repository, "--config", self.settings, "--state", self.state, *QUICK, *flags]

    def replica(self, *flags, **options):
        return self.start(*self.arguments(*flags), **options)


@contextlib.contextmanager
def load(*servers):
    """Yields each request's status, version and how much was added. One input in five is above 1."""
    results, stop = [], threading.Event()

    def client(server):
        with requests.Session() as session:
            session.trust_env = False
            for x in itertools.takewhile(lambda _: not stop.is_set(), itertools.cycle([0, 1, 0, 1, 5])):
                try:
                    answer = session.post(f"{server.url}/v2/models/m/infer", json=body(x), timeout=60)
                    said = answer.json()
                    added = said["outputs"][0]["data"][0] - x if answer.ok else None
                    results.append((answer.status_code, said.get("model_version"), added))
                except requests.RequestException as error:
                    results.append((repr(error), None, None))

    threads = [threading.Thread(target=client, args=(server,)) for server in servers]
    for thread in threads:
        thread.start()
    try:
        yield results
    finally:
        stop.set()
        for thread in threads:
            thread.join()
