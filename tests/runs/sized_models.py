"""Models whose memory or time a request chooses, as ONNX graphs and as SavedModels.

Importing TensorFlow takes seconds, so the export runs once, in a process of its own, and is cached.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
from onnx import helper, numpy_helper

ENDLESS = 2**62


def _onnx(nodes, inputs, output, constants=None):
    from harness.graphs import model, value

    return model(nodes, [value(*it) for it in inputs], [value("y", *output)], constants)


def onnx_sized():
    """Each takes a size `n`. Those that end in a sum keep their large tensor to themselves."""
    node, one = helper.make_node, numpy_helper.from_array(np.float32([1]))
    n, total = ("n", np.int64, [1]), node("ReduceSum", ["big"], ["y"])

    def summed(*nodes, **constants):
        return _onnx([*nodes, total], [n], (np.float32, [1]), constants)

    attention = [
        node("Gather", ["table", "ids"], ["q"]),
        node("Transpose", ["q"], ["k"]),
        node("MatMul", ["q", "k"], ["scores"]),
        node("Softmax", ["scores"], ["weights"]),
        node("MatMul", ["weights", "q"], ["big"]),
        total,
    ]
    counting = [node("Squeeze", ["n", "axes"], ["end"]), node("Range", ["start", "end", "step"], ["count"])]
    ends = {"start": np.int64(0), "step": np.int64(1), "axes": np.int64([0])}
    table = {"table": np.ones((2, 4), np.float32)}
    return {
        "constant": summed(node("ConstantOfShape", ["n"], ["big"], value=one)),
        "tile": summed(node("Tile", ["w", "n"], ["big"]), w=np.float32([1])),
        "resize": summed(node("Resize", ["w", "", "", "n"], ["big"]), w=np.float32([1, 1])),
        "range": _onnx([*counting, node("ReduceMax", ["count"], ["y"])], [n], (np.int64, [1]), ends),
        "sorted": _onnx(
            [*counting, node("TopK", ["count", "one"], ["y", "places"])],
            [n],
            (np.int64, [1]),
            {**ends, "one": np.int64([1])},
        ),
        "top": summed(node("TopK", ["w", "n"], ["big", "places"]), w=np.ones(8, np.float32)),
        "attention": _onnx(attention, [("ids", np.int64, ["tokens"])], (np.float32, [1, 1]), table),
        "ones": _onnx([node("Tile", ["w", "n"], ["y"])], [n], (np.float32, ["m"]), {"w": np.float32([1])}),
        "picked_text": _onnx(
            [
                *counting,
                node("Min", ["count", "start"], ["places"]),
                node("Gather", ["text", "places"], ["y"]),
            ],
            [("text", object, [1]), n],
            (object, ["m"]),
            ends,
        ),
        "text": _onnx([node("Tile", ["text", "n"], ["y"])], [("text", object, [1]), n], (object, ["m"])),
    }


def onnx_working():
    """Each has a size at which its tensors fit in 500 MiB, and the working memory of one node does not."""
    from harness.graphs import model, value

    node = helper.make_node
    end, counting = (
        node("Squeeze", ["n", "axes"], ["end"]),
        node("Range", ["start", "end", "step"], ["count"]),
    )
    state = [value("turn", np.int64, []), value("goes_on", bool, []), value("half", object, [1])]
    steps = [node("Identity", ["goes_on"], ["still"]), node("StringConcat", ["half", "half"], ["whole"])]
    body = helper.make_graph(steps, "turn", state, [value("still", bool, []), value("whole", object, [1])])

    def counted(*nodes, **constants):
        """Answers with the number of elements in `big`."""
        constants |= {"start": np.int64(0), "step": np.int64(1), "axes": np.int64([0])}
        ends = [value("n", np.int64, [1])], [value("y", np.int64, [])]
        return model([end, *nodes, node("Size", ["big"], ["y"])], *ends, constants, opset=20)

    ones = node("ConstantOfShape", ["n"], ["ones"], value=numpy_helper.from_array(np.array([True])))
    doubling = node("Loop", ["end", "true", "text"], ["big"], body=body)
    return {
        "nonzero": (counted(ones, node("NonZero", ["ones"], ["big"])), 100_000_000),
        "unique": (counted(counting, node("Unique", ["count"], ["big"])), 50_000_000),
        "nearest": (counted(node("Resize", ["w", "", "", "n"], ["big"]), w=np.float32([1, 1])), 100_000_000),
        "doubled_text": (counted(doubling, true=True, text=np.array(["ab"], object)), 60),
    }


def onnx_by_rows(*nodes, **constants):
    """Answers each row `n` with itself, after `nodes` have made a zero called `zero` from the `largest`."""
    node = helper.make_node
    first, rows = node("ReduceMax", ["n"], ["largest"], keepdims=0), (np.int64, ["rows", 1])
    return _onnx([first, *nodes, node("Add", ["n", "zero"], ["y"])], [("n", *rows)], rows, constants)


def onnx_counting():
    """Takes the least of as many numbers as its largest row says."""
    nodes = [
        helper.make_node("Range", ["start", "largest", "step"], ["big"]),
        helper.make_node("ReduceMin", ["big"], ["zero"]),
    ]
    return onnx_by_rows(*nodes, start=np.int64(0), step=np.int64(1))


def onnx_loop(keeps_turns=False):
    """Turns as often as its largest row says, and may keep a small tensor from each turn."""
    from harness.graphs import value

    node = helper.make_node
    state = [value("turn", np.int64, []), value("goes_on", bool, []), value("sum", np.int64, [1])]
    results = [value("still", bool, []), value("next", np.int64, [1])]
    steps = [node("Identity", ["goes_on"], ["still"]), node("Add", ["sum", "nothing"], ["next"])]
    if keeps_turns:
        steps.append(node("Add", ["wide", "turn"], ["kept"]))
        results.append(value("kept", np.int64, [256]))
    body = helper.make_graph(steps, "turn", state, results)
    loop = node("Loop", ["largest", "true", "nothing"], ["zero", "all"][: 1 + keeps_turns], body=body)
    return onnx_by_rows(loop, true=True, nothing=np.int64([0]), wide=np.zeros(256, np.int64))


def export_all(folder):
    done = subprocess.run([sys.executable, __file__, folder], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-3000:]


def _export(folder):
    import tensorflow as tf

    n, rows = tf.TensorSpec([1], tf.int64, "n"), tf.TensorSpec([None, 1], tf.int64, "n")

    def save(name, body, *specs):
        function = tf.function(lambda *inputs: {"y": body(*inputs)}).get_concrete_function(*specs)
        tf.saved_model.save(tf.Module(), str(folder / name / "1"), signatures=function)

    def attention(ids):
        q = tf.gather(tf.ones([2, 4]), ids)
        return tf.reduce_sum(tf.nn.softmax(q @ tf.transpose(q)) @ q, keepdims=True)

    def loop(n):
        most = tf.reduce_max(n)
        (turns,) = tf.while_loop(lambda turn: turn < most, lambda turn: [turn + 1], [tf.zeros([], tf.int64)])
        return n + turns - most

    def hoard(n):
        kept = tf.TensorArray(tf.int64, 0, dynamic_size=True)
        for turn in tf.range(tf.constant(1024, tf.int64)):
            for inner in tf.range(tf.minimum(n[0], 1024)):
                kept = kept.write(kept.size(), tf.fill([1024], turn + inner))
        return tf.reshape(tf.reduce_sum(kept.stack()), [1])

    save("constant", lambda n: tf.reduce_sum(tf.fill(n, 1.0), keepdims=True), n)
    save("tile", lambda n: tf.reduce_sum(tf.tile([1.0], n), keepdims=True), n)
    save("range", lambda n: tf.reduce_max(tf.range(n[0]), keepdims=True), n)
    save("resize", lambda n: tf.reduce_sum(tf.image.resize(tf.ones([1, 2, 1]), [1, int(n[0])]))[None], n)
    save("attention", attention, tf.TensorSpec([None], tf.int64, "ids"))
    save("ones", lambda n: tf.fill(n, 1.0), n)
    save("hollow", lambda n: tf.zeros([n[0], 0]), n)
    save("text", tf.tile, tf.TensorSpec([1], tf.string, "text"), n)
    save(
        "picked_text",
        lambda text, n: tf.gather(text, tf.zeros(n, tf.int64)),
        tf.TensorSpec([1], tf.string, "text"),
        n,
    )
    save("lowered", lambda text: tf.strings.lower(text, "utf-8"), tf.TensorSpec([None], tf.string, "text"))
    save("loop", loop, rows)
    save("hoard", tf.function(hoard), n)


if __name__ == "__main__":
    _export(Path(sys.argv[1]))
