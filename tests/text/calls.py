"""Text through the V2 protocol."""

from itertools import pairwise

import numpy as np

from harness.inference import infer


def strings(texts):
    return np.array([text.encode() for text in texts], dtype=object)


def call(server, model, parameters=None, **inputs):
    inputs = {
        name: value if isinstance(value, np.ndarray) else strings(value) for name, value in inputs.items()
    }
    return infer(server.grpc_client(), model, inputs, parameters=parameters)


def embed(server, model, texts, **parameters):
    return call(server, model, parameters, text=texts)["embedding"]


def score(server, model, pairs, **parameters):
    queries, texts = zip(*pairs, strict=True)
    return call(server, model, parameters, query=queries, text=texts)["score"]


def tokenize(server, model, texts, **parameters):
    """For each text, a dict of lists."""
    outputs = call(server, model, {"signature_name": "tokenize", **parameters}, text=texts)
    ends = np.cumsum(outputs.pop("lengths"))
    return [
        {name: it[start:end].tolist() for name, it in outputs.items()} for start, end in pairwise([0, *ends])
    ]


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4)


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def counter(server, name, model):
    prefix = f'infermux_text_{name}_total{{model="{model}"'
    lines = server.session.get(server.metrics_url).text.splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith(prefix))
