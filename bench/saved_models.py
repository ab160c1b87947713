"""Exports the SavedModels of the TensorFlow rows, and times one of them without a server.

It runs as a process of its own, so that TensorFlow's threads are never the benchmark's.
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import tensorflow as tf

WIDTH = 16


def export(folder: str, shape: list[int | None], build: Callable[[Any], Callable[[Any], Any]]) -> None:
    module = tf.Module()
    body = build(module)
    function = tf.function(lambda x: {"y": body(x)}).get_concrete_function(tf.TensorSpec(shape))
    tf.saved_model.save(module, folder, signatures=function)


def half_plus_two(module: Any) -> Callable[[Any], Any]:
    module.a, module.b = tf.Variable(0.5), tf.Variable(2.0)
    return lambda x: module.a * x + module.b


def convolutions(module: Any) -> Callable[[Any], Any]:
    """Spreads a short input over an image, so that the time is the model's and not the request's."""
    module.kernels = [tf.Variable(tf.random.normal([3, 3, 64, 64], stddev=0.05)) for _ in range(6)]

    def body(x: Any) -> Any:
        image = tf.tile(x[:, None, None, :], [1, 40, 40, 64 // WIDTH])
        for kernel in module.kernels:
            image = tf.nn.relu(tf.nn.conv2d(image, kernel, 1, "SAME"))
        return tf.reduce_mean(image, [1, 2, 3])

    return body


def first_pixel(_: Any) -> Callable[[Any], Any]:
    return lambda x: x[:, 0, 0]


def four_megabytes(module: Any) -> Callable[[Any], Any]:
    module.weights = tf.Variable(tf.ones([1024, 1024]))
    return lambda x: x * module.weights[0, 0]


def time_in_process(folder: str) -> None:
    """For each line of input, a count of seconds, prints the calls per second in a run that long."""
    model = tf.saved_model.load(folder)
    signature, x = model.signatures["serving_default"], tf.ones([1, WIDTH])
    for line in sys.stdin:
        started, calls = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - started) < float(line):
            signature(x=x)["y"].numpy()
            calls += 1
        print(calls / elapsed, flush=True)


MODELS: dict[str, tuple[list[int | None], Callable[[Any], Callable[[Any], Any]]]] = {
    "half_plus_two": ([None], half_plus_two),
    "convolutions": ([None, WIDTH], convolutions),
    "first_pixel": ([None, 224, 224, 3], first_pixel),
    "four_megabytes": ([None], four_megabytes),
}

if __name__ == "__main__":
    if sys.argv[1] == "time":
        time_in_process(sys.argv[2])
    else:
        export(sys.argv[2], *MODELS[sys.argv[1]])
