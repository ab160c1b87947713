"""Graphs at the edges that ONNX's own tests leave out: extreme values, odd attributes and free lengths."""

import itertools

import numpy as np
from agreement.judge import case
from onnx import TensorProto, helper

from harness.graphs import model, node, value

RANDOM = np.random.default_rng(0)
LARGEST = np.iinfo(np.int64).max
EXTREMES = np.float32([0, 1e-9, 1e-3, 0.5, 1, 1.5, 2.5, 7, 20, 50, 87, 100, 200, 1e4, 1e9])


def floats(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def graph(steps, shape, requests, result=np.float32, opset=20, **constants):
    """From `x` to `y`. A step is an operator, its inputs, its outputs and perhaps its attributes."""
    nodes = [
        node(name, inputs.split(" "), outputs.split(" "), **dict(*rest))
        for name, inputs, outputs, *rest in steps
    ]
    built = model(nodes, [value("x", requests[0].dtype, shape)], [value("y", result, None)], constants, opset)
    return case(built, [{"x": x} for x in requests])


def elementwise():
    finite = np.concatenate([EXTREMES, -EXTREMES])
    names = """Abs Ceil Floor Round Sign Neg Reciprocal Sqrt Exp Log Erf Tanh Sigmoid Relu LeakyRelu Elu Selu
        Celu Gelu Mish Softplus Softsign HardSigmoid HardSwish ThresholdedRelu
        Atan Asinh Acosh Atanh Sinh Cosh"""
    for name in names.split():
        requests = [finite, np.tile(finite, 9), np.float32([np.nan, 1] * 40)]
        yield name, graph([(name, "x", "y")], ["n"], requests)
    odd = np.float32([np.nan, np.inf, -np.inf, -3, 0, 9] * 9)
    for name, inputs in [
        ("Max", "x a"),
        ("Min", "a x"),
        ("Clip", "x a b"),
        ("Clip", "x  b"),
        ("Mul", "x b"),
        ("Pow", "x b"),
    ]:
        yield f"{name}_{inputs}", graph([(name, inputs, "y")], ["n"], [odd], a=np.float32(1), b=np.float32(6))
    for dtype, exponent, shape in itertools.product(
        [np.float32, np.float64], [0.5, -0.5, 2, 2 + 1e-9], [(), (len(odd),), (2, 1)]
    ):
        yield (
            f"Pow_{dtype.__name__}_{exponent}_{len(shape)}",
            graph(
                [("Pow", "x a", "y")], ["n"], [odd.astype(dtype)], dtype, a=np.full(shape, exponent, dtype)
            ),
        )
    root = ("Sqrt", "x", "r")
    for name, steps in {
        "Pow_of_root": [root, ("Pow", "r two", "y")],
        "Mul_of_roots": [root, ("Mul", "r r", "y")],
        "sign_of_half_power": [("Pow", "x half", "r"), ("Div", "two r", "y")],
    }.items():
        requests = [odd, np.float32([-0.0])]
        yield name, graph(steps, ["n"], requests, two=np.float32(2), half=np.float32(0.5))
    for name, inputs in itertools.product(["Mul", "Div"], ["x zero", "zero x"]):
        yield f"{name}_{inputs}", graph([(name, inputs, "y")], ["n"], [odd], zero=np.float32(0))
    for name, dtype in itertools.product(["IsNaN", "IsInf"], [np.float16, np.float32, np.float64]):
        yield f"{name}_{dtype.__name__}", graph([(name, "x", "y")], ["n"], [odd.astype(dtype)], bool)
    for name, amount in [("Add", 1e-12), ("Mul", 1.0004), ("Sub", 1e-12)]:
        steps = [(name, "x a", "z"), ("Sub", "z x", "d"), ("Div", "d a", "y")]
        yield (
            f"slight_{name}",
            graph(steps, ["n"], [np.float32([0, 1e4 * (name == "Mul")])], a=np.float32(amount)),
        )
    steps = [("Add", "x a", "z"), ("Log", "z", "y")]
    yield "slight_before_log", graph(steps, ["n", 2], [np.zeros((1, 2), np.float32)], a=np.float32(1e-9))
    steps = [("Div", "x a", "z"), ("Floor", "z", "y")]
    yield "floor_of_quotient", graph(steps, ["n"], [np.arange(200, dtype=np.float32) * 41], a=np.float32(41))
    whole = np.int64([-9, -8, -1, 0, 1, 7, 2**31 + 5])
    for name, inputs in [
        ("Mul", "x x"),
        ("Mul", "x a"),
        ("Pow", "x two"),
        ("Div", "x a"),
        ("Mod", "x a"),
        ("Max", "x a"),
    ]:
        yield f"integer_{name}_{inputs}", graph([(name, inputs, "y")], ["n"], [whole], np.int64, a=4, two=2)
    for to in (np.uint8, np.int8, np.int32, np.int64, np.bool_, np.float16):
        attributes = {"to": helper.np_dtype_to_tensor_dtype(np.dtype(to))}
        yield (
            f"cast_{np.dtype(to).name}",
            graph(
                [("Cast", "x", "y", attributes)], ["n"], [np.float32([-1.9, -0.2, 0, 0.3, 127.9, 300])], to
            ),
        )
    for to in (TensorProto.FLOAT16, TensorProto.BFLOAT16):
        steps = [("Cast", "x", "z", {"to": to}), ("Cast", "z", "y", {"to": TensorProto.FLOAT})]
        yield f"rounded_to_{to}", graph(steps, ["n"], [floats(9)])


def datatypes():
    """Each operator on each type that ONNX Runtime has for it, small and large enough for vector kernels."""
    unary = "Abs Neg Sign Relu Floor Ceil Round Sqrt Exp Log Reciprocal Sin Tanh"
    unary += " Softmax LogSoftmax Hardmax Not BitwiseNot Transpose Trilu EyeLike"
    unary += " ReduceSum ReduceProd ReduceMax ReduceMin ReduceMean"
    unary += " ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSumExp"
    binary = "Add Sub Mul Div Mod Pow Max Min Sum Mean And Or Xor BitwiseAnd BitwiseOr BitwiseXor"
    compare = "Equal Less Greater LessOrEqual GreaterOrEqual"
    forms = [(name, "x", None, {}) for name in unary.split()]
    forms += [
        (name, inputs, None, {}) for name in binary.split() for inputs in ("x x", "x row", "two x", "x two")
    ]
    forms += [(name, inputs, bool, {}) for name in compare.split() for inputs in ("x row", "two x")]
    forms += [(name, "x", np.int64, {}) for name in ("ArgMax", "NonZero")]
    others = [
        "Clip x two",
        "MatMul x square",
        "Gemm x square row",
        "CumSum x one",
        "Where mask x two",
        "Gather x places",
        "Tile x twice",
        "Pad x pads",
    ]
    others += [
        "Expand x larger",
        "GatherElements x grid",
        "GatherND x grid",
        "ScatterND x grid pair",
        "Slice x places twice axes twice",
    ]
    forms += [(*each.split(" ", 1), None, {}) for each in others]
    forms += [
        ("Concat", "x x", None, {"axis": 1}),
        ("Mod", "x row", None, {"fmod": 1}),
        ("Pad", "x pads", None, {"mode": "reflect"}),
    ]
    forms += [
        ("Cast", "x", to, {"to": helper.np_dtype_to_tensor_dtype(np.dtype(to))})
        for to in (bool, np.float32, np.int64)
    ]
    indices = {
        "one": 1,
        "places": [0, -1],
        "twice": [2, 2],
        "axes": [0, 1],
        "pads": [0, 1, 0, 2],
        "larger": [2, 1, 1],
        "grid": [[0, -1]],
    }
    for dtype in [
        np.float16,
        np.float64,
        np.int8,
        np.uint8,
        np.int16,
        np.int32,
        np.uint32,
        np.int64,
        np.uint64,
        bool,
    ]:

        def some(*shape, dtype=dtype):
            return np.asarray(RANDOM.integers(dtype is not bool, 3 + (len(shape) < 2), shape), dtype)

        requests = [some(1, 8), some(3, 8), some(9, 8)]
        known = indices | {
            "row": some(8),
            "two": np.asarray(2, dtype),
            "square": some(8, 8),
            "pair": some(1),
            "mask": np.arange(8) < 3,
        }
        for index, (name, inputs, result, attributes) in enumerate(forms):
            steps = [(name, inputs, "y", attributes)]
            constants = {each: known[each] for each in inputs.split() if each != "x"}
            # A product of many would overflow.
            if found := graph(
                steps, ["n", 8], requests[: 1 if name == "ReduceProd" else 3], result or dtype, **constants
            ):
                yield f"{name}_{np.dtype(dtype).name}_{index}", found


def along_axes():
    masked = floats(3, 40)
    masked[0], masked[1, 1:] = -np.inf, -np.inf
    lowest = np.where(np.isinf(masked), np.finfo(np.float32).min, masked)
    for name, width, axis in itertools.product(["Softmax", "LogSoftmax"], [3, 8, 40], [0, 1]):
        requests = [x[:, :width].copy() for x in (floats(3, 40) * 500, masked[1:], lowest)]
        yield f"{name}_{width}_{axis}", graph([(name, "x", "y", {"axis": axis})], ["n", width], requests)
    for width in (3, 8, 40):
        steps = [("Softmax", "x", "z"), ("IsNaN", "z", "lost"), ("Where", "lost zero z", "y")]
        yield (
            f"masked_row_{width}",
            graph(steps, ["n", width], [masked[:, :width].copy()], zero=np.float32(0)),
        )
    for name in ("Softmax", "LogSoftmax", "Hardmax"):
        yield f"old_{name}", graph([(name, "x", "y")], ["n", 3, 4], [floats(2, 3, 4)], opset=11)
    for name in ("Max", "Min", "Sum", "Mean", "Prod", "L1", "L2", "LogSumExp", "SumSquare"):
        requests = [floats(3, 5) * 300, masked[:, :5].copy(), floats(1, 1)]
        yield f"Reduce{name}", graph([(f"Reduce{name}", "x a", "y")], ["n", "t"], requests, a=[-1])
    for name in ("Max", "Min", "Sum", "Mean", "Prod", "L1", "L2", "SumSquare", "LogSum"):
        yield f"empty_{name}", graph([(f"Reduce{name}", "x a", "y")], ["n", "t"], [floats(2, 0)], a=[1])
    masked[2, 3] = np.nan
    ties = [np.float32([[1, 3, 3, 0, 0] * 9, [2] * 45]), masked[:, [*range(40), *range(5)]]]
    for name, last in itertools.product(["ArgMax", "ArgMin"], [0, 1]):
        yield (
            f"{name}_{last}",
            graph([(name, "x", "y", {"axis": 1, "select_last_index": last})], ["n", 45], ties, np.int64),
        )
    yield "TopK", graph([("TopK", "x k", "z y")], ["n", 45], ties[:1], np.int64, k=[4])
    level = np.stack([np.zeros((4, 6)), np.full((4, 6), 3), floats(4, 6) + 20, floats(4, 6) * 1e-3]).astype(
        np.float32
    )
    for name, inputs in [
        ("LayerNormalization", "x w w"),
        ("InstanceNormalization", "x c c"),
        ("LpNormalization", "x"),
    ]:
        yield name, graph([(name, inputs, "y")], ["n", 4, 6], [level], w=floats(6), c=floats(4))


def empty():
    """Lengths of 0, which a request gives or `NonZero` finds."""
    given = [floats(*shape) for shape in [(2, 3, 40), (2, 0, 40), (0, 3, 40), (0, 0, 40), (1, 1, 40)]]
    found = [np.float32(each) for each in ([1, 0, 2, 3], [0, 0, 0], [0, 5], [])]
    sources = {
        "given": (("Neg", "x", "v"), ["n", "t", 40], given, np.float32),
        "found": (("NonZero", "x", "v"), ["n"], found, np.int64),
    }
    bounds = [(0, 1), (1, LARGEST), (-1, LARGEST), (0, -1), (1, -1), (0, 2), (-1, -LARGEST)]
    length = [("Shape", "v", "shape"), ("Gather", "shape one", "t")]
    first, rest = ("Slice", "v start next axes", "first"), ("Slice", "v next end axes", "rest")
    constants = {"one": 1, "two": 2, "start": [0], "next": [1], "last": [-1], "end": [LARGEST], "axes": [1]}
    for source, (make, shape, requests, dtype) in sources.items():
        for (start, end), step in itertools.product(bounds, [1, 2, -1]):
            steps = [make, ("Slice", "v a b axes c", "y")]
            yield (
                f"{source}_slice_{start}_{end}_{step}",
                graph(steps, shape, requests, dtype, a=[start], b=[end], c=[step], axes=[1]),
            )
        for name, steps in {
            "squeezed": [first, ("Squeeze", "first axes", "y")],
            "rotated": [first, rest, ("Concat", "rest first", "y", {"axis": 1})],
            "less_first": [first, ("Sub", "v first", "y")],
            "differences": [rest, ("Slice", "v start last axes", "most"), ("Sub", "rest most", "y")],
        }.items():
            yield f"{source}_{name}", graph([make, *steps], shape, requests, dtype, **constants)
        for name, steps in {
            "shape": [rest, ("Shape", "rest", "y")],
            "size": [("Size", "v", "y")],
            "zeros": [length[0], ("ConstantOfShape", "shape", "z"), ("Cast", "z", "y", {"to": 7})],
            "expand": [length[0], ("Expand", "two shape", "y")],
            "range": [*length, ("Range", "one t one", "y")],
            "quotient": [*length, ("Sub", "t one", "less"), ("Div", "less two", "y")],
            "remainder": [*length, ("Sub", "t one", "less"), ("Mod", "less two", "y")],
        }.items():
            yield f"{source}_{name}", graph([make, *steps], shape, requests, np.int64, **constants)
    counts = [node("NonZero", ["x"], ["places"]), node("Size", ["places"], ["count"])]
    body = helper.make_graph(counts, "count", [], [value("count", np.int64, None)])
    steps = [("Size", "x", "n"), ("Less", "n three", "is_short")]
    steps += [("If", "is_short", "y", {"then_branch": body, "else_branch": body})]
    yield "found_in_branch", graph(steps, ["n"], found, np.int64, three=3)


def lengths():
    requests = [floats(n, t, 2) for n, t in [(1, 1), (3, 2), (1, 5), (3, 9)]]
    free = ["n", "t", 2]
    bounds = [
        (0, 4),
        (1, LARGEST),
        (-3, LARGEST),
        (1, -1),
        (3, 2),
        (-1, -LARGEST),
        (4, 0),
        (-20, 20),
        (0, -1),
    ]
    for (start, end), step in itertools.product(bounds, [1, 2, -1]):
        steps = [("Slice", "x a b axes c", "y")]
        yield (
            f"slice_{start}_{end}_{step}",
            graph(steps, free, requests, a=[start], b=[end], c=[step], axes=[1]),
        )
    length = [("Shape", "x", "shape"), ("Gather", "shape one", "t")]
    for name in ("Div", "Mod"):
        steps = [*length, ("Sub", "four t", "short"), (name, "short three", "y")]
        yield f"{name}_of_length", graph(steps, free, requests, np.int64, one=1, three=3, four=4)
    for name in ("Equal", "Less", "GreaterOrEqual"):
        yield f"{name}_of_length", graph([*length, (name, "t two", "y")], free, requests, bool, one=1, two=2)
    steps = [
        *length,
        ("Range", "one t one", "r"),
        ("Cast", "r", "f", {"to": 1}),
        ("Div", "f two", "h"),
        ("Greater", "h unit", "p"),
        ("Where", "p f two", "y"),
    ]
    yield "range_of_length", graph(steps, free, requests, one=1, two=np.float32(2), unit=np.float32(1))
    steps = [*length, ("Cast", "x", "i", {"to": 7}), ("Sub", "i t", "d"), ("Mod", "d t", "y")]
    yield "data_with_length", graph(steps, free, requests, np.int64, one=1)
    for opset in (11, 13):
        yield f"squeeze_{opset}", graph([("Squeeze", "x", "y")], free, requests, opset=opset)
    yield "squeeze_unsorted", graph([("Squeeze", "x a", "y")], [1, "t", 1], [floats(1, 3, 1)], a=[2, 0])
    yield "unsqueeze_unsorted", graph([("Unsqueeze", "x a", "y")], free, requests, a=[-1, 0, 2])
    yield "split_uneven", graph([("Split", "x", "z y", {"axis": 1, "num_outputs": 2})], free, requests)
    yield "expand", graph([("Expand", "x a", "y")], free, requests, a=[3, 1, 1])
    yield (
        "zeros",
        graph(
            [("Shape", "x", "s"), ("ConstantOfShape", "s", "z"), ("MatMul", "z a", "y")],
            free,
            requests,
            a=floats(2, 2),
        ),
    )
    sort = [*length, ("TopK", "x t", "y places", {"axis": 1})]
    yield "sort", graph(sort, free, requests, one=[1])
    yield "tile_by_length", graph([("Shape", "x", "s"), ("Tile", "x s", "y")], free, requests)
    yield "tile", graph([("Tile", "x a", "y")], free, requests, a=[2, 1, 3])
    yield "reshape", graph([("Reshape", "x a", "y")], free, requests, a=[-1, 3])
    yield "gather_last", graph([("Gather", "x a", "y", {"axis": 1})], free, requests, a=[-1, 0])
    yield "triangle", graph([("Trilu", "x a", "y")], free, requests, a=-1)
    for mode in ("constant", "reflect", "edge", "wrap"):
        yield (
            f"pad_{mode}",
            graph([("Pad", "x a", "y", {"mode": mode})], free, requests, a=[0, 2, 1, 0, 1, 0]),
        )

    def branch(name, *inputs, **attributes):
        return helper.make_graph(
            [node(name, inputs, [name], **attributes)], name, [], [value(name, shape=None)]
        )

    branches = {"then_branch": branch("Squeeze", "x", "axes"), "else_branch": branch("Neg", "x")}
    yield (
        "if_of_length",
        graph(
            [*length, ("Equal", "t one", "p"), ("If", "p", "y", branches)], free, requests, one=1, axes=[1]
        ),
    )
    branches["then_branch"] = branch("Constant", value=helper.make_tensor("", 1, [1, 1, 1], [7]))
    steps = [
        ("ReduceSum", "x", "sum", {"keepdims": 0}),
        ("Less", "sum zero", "p"),
        ("If", "p", "y", branches),
    ]
    yield "if_of_values", graph(steps, free, [*requests, *(-x for x in requests)], zero=np.float32(0))


def windows():
    requests = [floats(1, 2, 7, 8), floats(3, 2, 5, 6), floats(3, 2, 10, 3)]
    paddings = {"none": {}, "even": {"pads": [1] * 4}, "uneven": {"pads": [0, 1, 1, 0]}}
    paddings |= {name: {"auto_pad": name} for name in ("SAME_UPPER", "SAME_LOWER", "VALID")}
    for (padding, pads), size, stride in itertools.product(paddings.items(), [2, 3], [1, 2, 3]):
        window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, **pads}
        forms = {
            "MaxPool": [{}, {"ceil_mode": 1}, {"dilations": [2, 1]}],
            "AveragePool": [
                {},
                {"ceil_mode": 1},
                {"count_include_pad": 1},
                {"ceil_mode": 1, "count_include_pad": 1},
            ],
            "Conv": [{}, {"group": 2}, {"dilations": [2, 1]}],
            "ConvTranspose": [{}, {"group": 2}, {"dilations": [2, 1], "output_padding": [stride - 1, 0]}],
        }
        for name, form in ((key, each) for key in forms for each in forms[key]):
            weights = (
                {"w": floats(2, 2 // form.get("group", 1), size, size), "b": floats(2)}
                if "Conv" in name
                else {}
            )
            steps = [(name, " ".join(["x", *weights]), "y", window | form)]
            # ONNX Runtime pads for `auto_pad` as if there were no dilation.
            if "SAME" in padding and "dilations" in form and "Conv" in name:
                continue
            title = "_".join([name, padding, str(size), str(stride), *form])
            yield title, graph(steps, ["n", 2, "h", "w"], requests, **weights)
            yield f"{title}_fixed", graph(steps, ["n", 2, 7, 8], requests[:1], **weights)


def resizing():
    requests = [floats(1, 2, 7, 7), floats(3, 2, 4, 10), floats(1, 2, 2, 3)]
    modes = [{"nearest_mode": each} for each in ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")]
    modes += [
        {"mode": "linear"},
        {"mode": "cubic"},
        {"mode": "cubic", "exclude_outside": 1, "cubic_coeff_a": -0.5},
    ]
    targets = [("x  a", np.float32([1, 1, *each])) for each in [(0.5, 0.6), (2, 3), (1.1, 1.7), (1.05, 1)]]
    # Times 10, each is just short of a whole number until it is rounded to FP32.
    targets += [("x  a", np.float32([1, 1, 1, each])) for each in (0.7, 1.3)]
    targets += [("x   a", np.int64([1, 2, *each])) for each in [(10, 21), (1, 7)]]
    positions = ["asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners"]
    for index, (mode, position, (inputs, a)) in enumerate(itertools.product(modes, positions, targets)):
        steps = [("Resize", inputs, "y", {**mode, "coordinate_transformation_mode": position})]
        yield (
            f"{mode.get('mode', 'nearest')}_{position}_{index}",
            graph(steps, ["n", 2, "h", "w"], requests, a=a),
        )


def recurrent():
    requests = [floats(t, n, 4) for t, n in [(1, 1), (5, 3), (2, 1), (1, 3)]]
    kinds = [("RNN", 1, {}), ("GRU", 3, {}), ("GRU", 3, {"linear_before_reset": 1}), ("LSTM", 4, {})]
    for (name, gates, form), direction in itertools.product(kinds, ["forward", "reverse", "bidirectional"]):
        sides = 1 + (direction == "bidirectional")
        weights = {
            "w": floats(sides, gates * 3, 4),
            "r": floats(sides, gates * 3, 3),
            "b": floats(sides, gates * 6),
        }
        for outputs in ["y", " y", "  y"][: 2 + (name == "LSTM")]:
            steps = [(name, "x w r b", outputs, {"hidden_size": 3, "direction": direction, **form})]
            yield (
                "_".join([name, direction, str(len(outputs)), *form]),
                graph(steps, ["t", "n", 4], requests, **weights),
            )
    steps = [("RNN", "x w r", "y", {"hidden_size": 3, "activations": ["Relu"]})]
    yield "RNN_relu", graph(steps, ["t", "n", 4], requests, w=floats(1, 3, 4), r=floats(1, 3, 3))


def optimised():
    """What ONNX Runtime's own optimiser and quantiser write."""
    requests, ours = (
        [floats(1, 3, 8) * 9, floats(3, 2, 8), np.zeros((1, 1, 8), np.float32)],
        {"domain": "com.microsoft"},
    )
    for name, inputs in [
        ("BiasGelu", "x w"),
        ("FastGelu", "x w"),
        ("QuickGelu", "x"),
        ("SkipLayerNormalization", "x x w w w"),
    ]:
        yield name, graph([(name, inputs, "y", ours)], ["n", "t", 8], requests, w=floats(8))
    quantise = ("DynamicQuantizeLinear", "x", "q scale zero")
    for dtype, zero in [(np.int8, np.int8(0)), (np.uint8, np.uint8(30)), (np.uint8, np.uint8([1, 9, 30, 0]))]:
        weights = RANDOM.integers(0, 60, (8, 4)).astype(dtype)
        steps = [quantise, ("MatMulInteger", "q w zero z", "y")]
        yield (
            f"MatMulInteger_{zero.sum()}",
            graph(steps, ["n", "t", 8], requests, np.int32, w=weights, z=zero),
        )
    steps = [quantise, ("ConvInteger", "q w zero z", "y", {"pads": [1] * 4})]
    weights = RANDOM.integers(0, 255, (3, 2, 3, 3)).astype(np.uint8)
    yield (
        "ConvInteger",
        graph(
            steps, ["n", 2, 5, 5], [floats(n, 2, 5, 5) for n in (1, 3)], np.int32, w=weights, z=np.uint8(99)
        ),
    )
    yield "scale_of_zeros", graph([("DynamicQuantizeLinear", "x", "q y zero")], ["n", "t", 8], requests)


def large_layers():
    """Of the sizes from which the embedded engine uses the project's own kernels."""
    weights = {"w": floats(16, 16, 3, 3) / 12, "b": floats(16), "k": floats(1, 16, 1, 1)}
    images = [floats(2, 16, 9, 7), floats(1, 16, 5, 31), floats(1, 16, 6, 6)]
    images[2][0, 1, 0, 5] = np.nan
    conv, relu = ("Conv", "x w b", "c", {"pads": [1] * 4}), ("Relu", "s", "y")
    for name, steps in {
        "residual": [conv, ("Add", "x c", "s"), relu],
        "two_branches": [conv, ("Conv", "x w", "d", {"pads": [1] * 4}), ("Add", "c d", "s"), relu],
        "read_twice": [conv, ("Relu", "c", "r"), ("Add", "r c", "y")],
        "added_after_Relu": [conv, ("Relu", "c", "r"), ("Add", "r x", "y")],
        "added_twice": [conv, ("Add", "c x", "s"), ("Add", "s x", "y")],
        "doubled": [conv, ("Add", "c c", "s"), relu],
        "broadcast": [conv, ("Add", "c k", "s"), relu],
        "strided": [("Conv", "x w b", "y", {"strides": [2, 3], "pads": [0, 2, 1, 0]})],
        "dilated": [("Conv", "x w", "y", {"dilations": [2, 1]})],
        "same": [("Conv", "x w", "y", {"auto_pad": "SAME_LOWER", "strides": [2, 2]})],
    }.items():
        yield f"Conv_{name}", graph(steps, ["n", 16, "h", "w"], images, **weights)
        yield f"Conv_{name}_fixed", graph(steps, images[0].shape, images[:1], **weights)
    heads = [("Transpose", "x", "t", {"perm": [0, 1, 3, 2]}), ("MatMul", "x t", "s"), ("MatMul", "s x", "y")]
    requests = [floats(2, 3, length, 20) for length in (1, 16, 55)]
    yield "MatMul_heads", graph(heads, ["n", 3, "t", 20], requests)
    twice = [("MatMul", "x w", "h"), ("MatMul", "h w", "y")]
    for shape, lengths in [([], []), (["n"], [7]), (["n", "t"], [2, 50]), (["n", "t"], [2, 0])]:
        requests = [floats(*lengths, 256)]
        yield (
            f"MatMul_{len(shape)}_{sum(lengths)}",
            graph(twice, [*shape, 256], requests, w=floats(256, 256) / 16),
        )


FAMILIES = [
    elementwise,
    datatypes,
    along_axes,
    empty,
    lengths,
    windows,
    resizing,
    recurrent,
    optimised,
    large_layers,
]


def cases(family):
    found = {name.replace(" ", "_"): each for name, each in family()}
    assert all(found.values()), f"ONNX Runtime runs none of {[name for name in found if not found[name]]}"
    return found
