"""Native runs that do not end hold up nothing but their own model."""

import json
import os
import socket

import numpy as np
import psutil

from harness import graphs, wait_until
from harness.inference import infer

#: More than a thread pool's usual limit of 512.
RUNS = 540
CONFIG = """platform: "tensorflow_graphdef" instance_group { count: %d }
input { name: "x" data_type: TYPE_STRING dims: [1] } output { name: "y" data_type: TYPE_STRING dims: [1] }"""


def reading_graph():
    """y is x and then the contents of the file that it names. Importing TensorFlow would be slow."""

    def field(number, content):
        return bytes([number << 3 | 2, len(content)]) + content

    def node(name, op, *inputs, typed=b""):
        string = field(5, field(1, typed) + field(2, bytes([6 << 3, 7]))) if typed else b""
        return field(1, field(1, name) + field(2, op) + b"".join(field(3, each) for each in inputs) + string)

    return (
        node(b"x", b"Placeholder", typed=b"dtype")
        + node(b"path", b"Squeeze", b"x", typed=b"T")
        + node(b"read", b"ReadFile", b"path")
        + node(b"y", b"Add", b"x", b"read", typed=b"T")
    )


def test_metrics_loads_and_other_models_are_answered(repository, start, tmp_path):
    for name, count in {"blocked": RUNS, "reader": 1, "later": 1}.items():
        repository.add(name, reading_graph(), CONFIG % count, filename="model.graphdef")
    repository.add("other", graphs.identity())
    loads = (f"--load-model={name}" for name in ("blocked", "reader", "other"))
    server = start("serve", repository, "--model-control-mode=explicit", *loads)
    os.mkfifo(pipe := tmp_path / "pipe")
    (file := tmp_path / "file").write_text("!")

    body = json.dumps({"inputs": [{"name": "x", "datatype": "BYTES", "shape": [1], "data": [str(pipe)]}]})
    head = f"POST /v2/models/blocked/infer HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
    links = [socket.create_connection(server.address.split(":")) for _ in range(RUNS)]
    try:
        for link in links:
            link.sendall((head + body).encode())
        wait_until(lambda: psutil.Process(server.pid).num_threads() > RUNS, 30, "the runs to start")

        assert server.session.get(server.metrics_url, timeout=30).ok
        assert server.post("/v2/repository/models/later/load").ok
        client = server.http_client()
        for name in ("reader", "later"):
            assert infer(client, name, {"x": np.array([str(file)], object)})["y"] == f"{file}!".encode()
        assert infer(client, "other", {"x": np.ones((100_000, 4), "f4")})["y"].sum() == 400_000
    finally:
        server.process.kill()
        for link in links:
            link.close()
