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
        "products": summed(
            *counting,
            node("Cast", ["count"], ["floats"], to=1),
            node("Unsqueeze", ["floats", "inner"], ["matrices"]),
            node("MatMul", ["matrices", "matrices"], ["big"]),
            **ends,
            inner=np.int64([1, 2]),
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
    rows = [node("Concat", ["two", "n"], ["shape"], axis=0), node("Expand", ["w", "shape"], ["rows"])]
    top = node("TopK", ["rows", "n"], ["sorted", "places"])
    pairs = {"two": np.int64([2]), "w": np.float32([1])}
    box = [node("Cast", ["n"], ["side"], to=1), node("Mul", ["side", "corners"], ["box"])]
    pooling = node("RoiAlign", ["image", "box", "axes"], ["big"])
    picture = {"image": np.ones((1, 4, 2, 2), np.float32), "corners": np.float32([[0, 0, 1, 1]])}
    labels = [node("Min", ["count", "start"], ["places"]), node("Gather", ["labels", "places"], ["big"])]
    few = [node("TopK", ["w", "one"], ["top", "place"]), node("Add", ["count", "place"], ["moved"])]
    doubling = node("Loop", ["end", "true", "text"], ["big"], body=body)
    return {
        "nonzero": (counted(ones, node("NonZero", ["ones"], ["big"])), 100_000_000),
        "unique": (counted(counting, node("Unique", ["count"], ["big"])), 50_000_000),
        "nearest": (counted(node("Resize", ["w", "", "", "n"], ["big"]), w=np.float32([1, 1])), 100_000_000),
        "sorted_rows": (
            counted(*rows, top, node("Gather", ["places", "start"], ["big"]), **pairs),
            15_000_000,
        ),
        "pooled": (counted(*box, pooling, **picture), 6000),
        "labels": (counted(counting, *labels, labels=np.array(["a" * 1000], object)), 2_000_000),
        "unique_beside_top": (
            counted(counting, *few, node("Unique", ["moved"], ["big"]), w=np.float32([1]), one=np.int64([1])),
            10_000_000,
        ),
        "doubled_text": (counted(doubling, true=True, text=np.array(["ab"], object)), 60),
    }


def onnx_of_fixed_cost():
    """Stretches its input by a constant. The table of each output's source takes twice the output's room."""
    nodes = [
        helper.make_node("Resize", ["x", "", "scale"], ["big"]),
        helper.make_node("ReduceMax", ["big"], ["y"]),
    ]
    return _onnx(nodes, [("x", np.float32, ["n"])], (np.float32, [1]), {"scale": np.float32([10_000])})


def onnx_in_steps():
    """Holds several tensors of `n` numbers at once, none of which passes the limit alone."""
    node = helper.make_node
    counting = [node("Squeeze", ["n", "axes"], ["end"]), node("Range", ["start", "end", "step"], ["t0"])]
    steps = [node("CumSum", [f"t{at}", "start"], [f"t{at + 1}"]) for at in range(8)]
    ends = [node("Concat", [f"t{at}" for at in range(9)], ["all"], axis=0), node("ReduceMin", ["all"], ["y"])]
    constants = {"start": np.int64(0), "step": np.int64(1), "axes": np.int64([0])}
    return _onnx([*counting, *steps, *ends], [("n", np.int64, [1])], (np.int64, [1]), constants)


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


#: Signatures of the SavedModel `working`, each with a size at which its tensors fit in 500 MiB, and no more.
TENSORFLOW_WORKING = {
    "unique": 20_000_000,
    "one_row": 40_000_000,
    "scan": 28_000_000,
    "softmax": 80_000_000,
    "tile": 2_000_000,
    "few_tiles": 600,
    "gather": 2_000_000,
    "pad": 2_000_000,
    "join": 2_000_000,
    "in_place": 2_000_000,
    "width": 2_000_000,
    "separator": 2_000_000,
    "rewrite": 2_000_000,
    "ngrams": 1_000_000,
    "characters": 40_000_000,
    "code_points": 60_000_000,
    "cross": 1500,
    "doubled": 60,
    "stacked": 1000,
    "list": 2**31 - 1,
    "empty_rows": 100_000_000,
    "columns": 1_000_000,
    "points": 2_000_000,
    "ragged_text": 2_000_000,
    "ragged_rows": 40_000,
    "sparse_examples": 15_000,
    # The tensors of these do not fit, and their kernels would not check that they got them.
    "default_examples": 1_000_000,
    "padded_examples": 1_000_000,
    "padded_lists": 1_000_000,
}
#: More of them, each with a size that fits easily and would not with the worst values, and its answer.
TENSORFLOW_ORDINARY = {
    "mixed_rows": (10_000, 2_000_000),
    "mixed_points": (10_000, 2_000_000),
    "mixed_ragged": (10_000, 2_000_000),
    "dense_examples": (5000, 1),
}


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

    def in_steps(n):
        made = [tf.range(n[0])]
        for _ in range(8):
            made.append(tf.cumsum(made[-1]))
        return tf.reduce_min(tf.concat(made, 0), keepdims=True)

    save("in_steps", in_steps, n)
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
    matrix = tf.TensorSpec([None, 4], tf.float32, "x")
    save("clip_all", lambda x: tf.maximum(x, tf.reduce_max(x) - 1e6), matrix)
    save("clip_rows", lambda x: tf.maximum(x, tf.reduce_max(x, 1, keepdims=True) - 1e6), matrix)
    _export_working(folder / "working" / "1")
    save("hoard", tf.function(hoard), n)


def _export_working(path):
    import tensorflow as tf

    raw, strings = tf.raw_ops, tf.strings
    wide = "a" * 1000

    def repeated(text, n):
        return tf.fill([n], text)

    def long(n):
        """A string of `n` bytes, in thousands."""
        return strings.reduce_join(repeated(wide, (n + 999) // 1000))

    def huge(n):
        return long(2_000_000 + tf.minimum(n, 0))

    def cross(n):
        row = repeated(wide, n)[None]
        return tf.sparse.cross([row, row]).values

    def doubled(n):
        state = [tf.zeros([], tf.int64), tf.constant("ab")]
        return tf.while_loop(lambda turn, _: turn < n, lambda turn, it: [turn + 1, it + it], state)[1]

    def stacked(n):
        text = huge(n)
        return tf.map_fn(lambda _: text, tf.range(n), fn_output_signature=tf.string)

    def reserved(n):
        items = raw.TensorListReserve(element_shape=-1, num_elements=int(n), element_dtype=tf.float32)
        return raw.TensorListLength(input_handle=items)

    def empty_rows(n):
        none = {"indices": tf.zeros([0, 2], tf.int64), "values": tf.zeros([0]), "default_value": 0.0}
        return raw.SparseFillEmptyRows(dense_shape=[n, 1], **none)[1]

    def mixed(n):
        """Rows of two strings, of which only the first is long."""
        return tf.reshape(tf.concat([huge(n)[None], repeated("a", 2 * n - 1)], 0), [-1, 2])

    def ragged(values, *lengths):
        return tf.RaggedTensor.from_nested_row_lengths(values, lengths, validate=False)

    def parsed(n, **wanted):
        example = tf.train.Example()
        example.features.feature["ids"].int64_list.value.extend(1000 * [1])
        if "weights" in wanted:
            example.features.feature["weights"].float_list.value.extend(1000 * [0.5])
        return tf.io.parse_example(repeated(example.SerializeToString(), n), wanted)["ids"]

    def among_empty(n, example):
        return tf.concat([[example.SerializeToString()], repeated("", n)], 0)

    def padded_examples(n):
        example = tf.train.Example()
        example.features.feature["ids"].int64_list.value.extend(1000 * [1])
        return tf.io.parse_example(among_empty(n, example), any_length)["ids"]

    def padded_lists(n):
        example = tf.train.SequenceExample()
        for _ in range(1000):
            example.feature_lists.feature_list["ids"].feature.add().int64_list.value.append(1)
        return tf.io.parse_sequence_example(among_empty(n, example), None, any_length)[1]["ids"]

    def unbatched(n):
        """Decoding joins the rows in a tensor that the op constructs itself."""
        row = raw.RaggedTensorToVariant(
            rt_nested_splits=[tf.stack([0, n])], rt_dense_values=zeros(n), batched_input=False
        )
        kinds = {"input_ragged_rank": 1, "output_ragged_rank": 2, "Tvalues": tf.int64}
        return raw.RaggedTensorFromVariant(encoded_ragged=tf.stack(4 * [row]), **kinds)[1]

    def default_examples(n):
        return tf.io.parse_example(repeated("", n), {"ids": fixed([1000], tf.int64, 1000 * [1])})["ids"]

    def zeros(n):
        return tf.zeros([n], tf.int64)

    corner, fixed = [["", ""], ["", wide]], tf.io.FixedLenFeature
    any_length = {"ids": tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True)}
    bodies = {
        "default_examples": default_examples,
        "padded_examples": padded_examples,
        "padded_lists": padded_lists,
        "unbatched": unbatched,
        "unique": lambda n: tf.unique(tf.range(n)).y,
        "one_row": lambda n: tf.image.resize(tf.ones([1, 2, 1]), [1, int(n)]),
        "scan": lambda n: tf.cumsum(tf.range(n)),
        "softmax": lambda n: tf.nn.softmax(tf.fill([n, 1], tf.cast(n, tf.float32))),
        "tile": lambda n: tf.tile([wide], [n]),
        "few_tiles": lambda n: tf.tile(huge(n)[None], [n]),
        "gather": lambda n: tf.gather([wide, ""], tf.zeros([n], tf.int64)),
        "pad": lambda n: tf.pad([""], [[0, n]], constant_values=wide),
        "join": lambda n: strings.join([repeated("a", n), wide]),
        "in_place": lambda n: repeated("a", n) + wide,
        "width": lambda n: strings.as_string(tf.range(n), width=1000),
        "separator": lambda n: strings.reduce_join(repeated("a", n), separator=wide),
        "rewrite": lambda n: strings.regex_replace(long(n), "a", wide),
        "ngrams": lambda n: strings.ngrams(repeated("a" * 20, n + 50), 50),
        "characters": lambda n: strings.bytes_split(long(n)[None]).values,
        "code_points": lambda n: strings.unicode_decode_with_offsets(long(n), "UTF-8")[1],
        "cross": cross,
        "doubled": doubled,
        "stacked": stacked,
        "list": reserved,
        "empty_rows": empty_rows,
        "columns": lambda n: tf.gather(corner, tf.stack([zeros(n), zeros(n) + 1]), axis=1, batch_dims=-1),
        "points": lambda n: tf.gather_nd(corner, tf.ones([n, 2], tf.int64)),
        "ragged_text": lambda n: tf.gather(ragged(["", wide], [1, 1]), zeros(n) + 1).values,
        "ragged_rows": lambda n: (
            tf.gather(ragged(zeros(0), n[None], zeros(n)), zeros(1000)).values.row_splits
        ),
        "sparse_examples": lambda n: parsed(n, ids=tf.io.VarLenFeature(tf.int64)).values,
        "mixed_rows": lambda n: tf.gather(mixed(n), tf.range(n)),
        "mixed_points": lambda n: tf.gather_nd(mixed(n), tf.range(n)[:, None]),
        "mixed_ragged": lambda n: tf.gather(ragged(mixed(n), zeros(n) + 1), tf.range(n)).values,
        "dense_examples": lambda n: parsed(n, ids=fixed([1000], tf.int64), weights=fixed([1000], tf.float32)),
    }

    def measured(body):
        """It reads every element, or else the optimiser would need only the shape."""

        def function(n):
            made = body(n[0])
            sizes = strings.length(made) if made.dtype == tf.string else made
            return {"y": tf.cast(tf.reduce_max(sizes), tf.int64)[None]}

        return tf.function(function).get_concrete_function(tf.TensorSpec([1], tf.int64, "n"))

    def unpacking(body):
        function = tf.function(lambda text: {"y": tf.cast(tf.reduce_max(body(text[0])), tf.int64)[None]})
        return function.get_concrete_function(tf.TensorSpec([1], tf.string, "text"))

    signatures = {name: measured(body) for name, body in bodies.items()}
    signatures["serving_default"] = signatures["unique"]
    signatures["inflate"] = unpacking(lambda text: strings.length(tf.io.decode_compressed(text, "ZLIB")))
    signatures["jpeg"] = unpacking(lambda text: tf.io.decode_jpeg(text, ratio=8))
    tf.saved_model.save(tf.Module(), str(path), signatures=signatures)


if __name__ == "__main__":
    _export(Path(sys.argv[1]))
