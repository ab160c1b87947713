"""Seeded random graphs, since the engine's optimiser can get a sequence of right operators wrong."""

import random

import numpy as np
from agreement.judge import case

from harness.graphs import model, node, value


class Builder:
    """Appends nodes to `last`. A length is an array, with an element for each request."""

    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        pick = self.random.choice
        self.declared = [
            pick(["n", "n", 1, 2]),
            *(pick([1, 2, 3, 4, 8, 16, f"d{i}"]) for i in range(pick([1, 2, 3, 3]))),
        ]
        free = {"n": [1, 3, 2], "d0": [4, 1, 7], "d1": [5, 6, 3], "d2": [6, 3, 9]}
        self.shape = [np.array(free.get(each, [each] * 3)) for each in self.declared]
        self.requests = [{"x": self.floats(*shape)} for shape in zip(*self.shape, strict=True)]
        self.nodes, self.constants, self.last, self.earlier = [], {}, "x", []

    def floats(self, *shape):
        return np.asarray(self.numbers.normal(size=shape), np.float32)

    def add(self, operator, *inputs, outputs=1, **attributes):
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        results = [f"t{len(self.nodes)}_{index}" for index in range(outputs)]
        self.nodes.append(node(operator, names, results, **attributes))
        self.last = self.random.choice(results)
        return self.last

    def constant(self, array):
        name = f"c{len(self.constants)}"
        self.constants[name] = array
        return name

    def axis(self):
        return self.random.randrange(len(self.shape))

    def fixed(self, axis):
        return int(self.shape[axis][0]) if np.ptp(self.shape[axis]) == 0 else None

    def weights(self):
        shape = [self.random.choice([1, self.fixed(axis) or 1]) for axis in range(len(self.shape))]
        return self.floats(*shape[self.random.randrange(len(shape) + 1) :])

    def step_activation(self):
        names = ["Relu", "Tanh", "Sigmoid", "Neg", "Abs", "LeakyRelu", "Erf", "Gelu", "HardSwish", "Elu"]
        self.add(self.random.choice(names), self.last)

    def step_weights(self):
        self.add(
            self.random.choice(["Add", "Sub", "Mul", "Max"]),
            *self.random.sample([self.last, self.weights()], 2),
        )

    def step_divide(self):
        self.add("Div", self.last, np.abs(self.weights()) + np.float32(1))

    def step_invert(self):
        self.add("Div", self.weights(), self.add("Add", self.add("Mul", self.last, self.last), np.float32(1)))

    def step_scale(self):
        """Close to the patterns that the optimiser looks for, or on them."""
        x, pick = self.last, self.random.choice
        centred = pick([x, self.add("Sub", x, self.add("ReduceMean", x, [self.axis()]))])
        square = self.add(*pick([("Pow", centred, np.float32(2)), ("Mul", centred, centred)]))
        spread = self.add(pick(["ReduceMean", "ReduceSum"]), square, [pick([-1, self.axis()])])
        self.add("Div", pick([x, centred]), self.add("Sqrt", self.add("Add", spread, np.float32(0.5))))

    def step_scalar(self):
        amount = np.float32(self.random.choice([0, 1, -1, 0.5, 2, 1.001]))
        self.add(self.random.choice(["Add", "Sub", "Mul"]), *self.random.sample([self.last, amount], 2))

    def step_gemm(self):
        if len(self.shape) == 2 and (width := self.fixed(1)):
            self.shape[1] = np.full(3, outputs := self.random.choice([1, 3, 16]))
            weights = self.floats(outputs, width) / np.float32(width**0.5)
            self.add(
                "Gemm",
                self.last,
                weights,
                self.floats(outputs),
                transB=1,
                alpha=self.random.choice([1.0, 0.5]),
            )

    def step_einsum(self):
        if len(self.shape) > 1:
            axes, order = (
                "abcde"[: len(self.shape)],
                self.random.sample(range(len(self.shape)), len(self.shape) - 1),
            )
            equation = f"{axes},{axes}->{''.join(axes[axis] for axis in order)}"
            self.add("Einsum", self.last, self.add("Cos", self.last), equation=equation)
            self.shape = [self.shape[axis] for axis in order]

    def step_merge(self):
        def fits(shape):
            return all(((a == b) | (a == 1) | (b == 1)).all() for a, b in zip(shape, self.shape, strict=True))

        name, shape = self.random.choice(
            [it for it in self.earlier if len(it[1]) == len(self.shape) and fits(it[1])]
        )
        self.add(self.random.choice(["Add", "Sub", "Mul"]), *self.random.sample([self.last, name], 2))
        self.shape = list(map(np.maximum, shape, self.shape))

    def step_where(self):
        x = self.last
        self.add(
            "Where", self.add("Greater", x, np.float32(0.123)), *self.random.sample([x, self.weights()], 2)
        )

    def step_transpose(self):
        order = self.random.sample(range(len(self.shape)), len(self.shape))
        self.add("Transpose", self.last, perm=order)
        self.shape = [self.shape[axis] for axis in order]

    def step_unsqueeze(self):
        if len(self.shape) < 5:
            self.add("Unsqueeze", self.last, [axis := self.axis()])
            self.shape.insert(axis, np.ones(3, int))

    def step_reshape(self):
        x, axis, shape = self.last, self.axis(), self.shape
        lengths = [self.add("Shape", x, start=index, end=index + 1) for index in range(len(shape))]
        if (self.fixed(axis) or 1) % 2 == 0 and len(shape) < 5:
            lengths[axis : axis + 1], shape[axis : axis + 1] = [[2], [-1]], [np.full(3, 2), shape[axis] // 2]
        elif axis + 1 < len(shape):
            lengths[axis : axis + 2], shape[axis : axis + 2] = [[-1]], [shape[axis] * shape[axis + 1]]
        self.add("Reshape", x, self.add("Concat", *lengths, axis=0))

    def step_reduce(self):
        axis, keeps = self.axis(), self.random.random() < 0.6 or len(self.shape) < 2
        self.add(
            self.random.choice(["ReduceSum", "ReduceMean", "ReduceMax", "ReduceL2"]),
            self.last,
            [axis],
            keepdims=keeps,
        )
        self.shape[axis : axis + 1] = [np.ones(3, int)] * keeps

    def step_along(self):
        name, axis = self.random.choice(["Softmax", "LogSoftmax", "CumSum"]), self.axis()
        self.add(name, self.last, axis) if name == "CumSum" else self.add(name, self.last, axis=axis)

    def step_slice(self):
        axis, cut = (
            self.axis(),
            self.random.choice(
                [(0, 1, 1), (1, 2**62, 1), (0, -1, 1), (1, 3, 1), (0, 2**62, 2), (-1, 2**62, 1)]
            ),
        )
        lengths = np.array([len(range(length)[slice(*cut)]) for length in self.shape[axis]])
        if lengths.all():
            self.add("Slice", self.last, [cut[0]], [cut[1]], [axis], [cut[2]])
            self.shape[axis] = lengths

    def step_split(self):
        if (self.fixed(axis := self.axis()) or 1) % 2 == 0:
            self.add("Split", self.last, outputs=2, axis=axis, num_outputs=2)
            self.shape[axis] = self.shape[axis] // 2

    def step_gather(self):
        axis, indices = self.axis(), self.random.choice([0, -1, [0], [-1, 0]])
        if len(self.shape) > 1:
            self.add("Gather", self.last, indices, axis=axis)
            self.shape[axis : axis + 1] = [np.full(3, length) for length in np.shape(indices)]

    def step_repeat(self):
        x, axis, name = self.last, self.axis(), self.random.choice(["Concat", "Concat", "Tile", "Expand"])
        twice = [1 + (index == axis) for index in range(len(self.shape))]
        if name == "Concat":
            self.add(name, x, self.add("Sin", x), axis=axis)
        else:
            self.add(name if self.fixed(axis) == 1 else "Tile", x, twice)
        self.shape[axis] = self.shape[axis] * 2

    def step_pad(self):
        pads = self.numbers.integers(0, 2, (2, len(self.shape))) * (np.arange(len(self.shape)) >= self.axis())
        self.add(
            "Pad",
            self.last,
            pads.ravel(),
            np.float32(self.random.choice([0, 0, 2])),
            mode=self.random.choice(["constant", "constant", "edge"]),
        )
        self.shape = [length + extra for length, extra in zip(self.shape, pads.sum(0), strict=True)]

    def step_linear(self):
        if len(self.shape) > 1 and (width := self.fixed(-1)):
            self.shape[-1] = np.full(3, outputs := self.random.choice([1, 2, 8, 20]))
            self.add("MatMul", self.last, self.floats(width, outputs) / np.float32(width**0.5))

    def step_scores(self):
        if (rank := len(self.shape)) > 1:
            x = self.add("Tanh", self.last)
            self.add("MatMul", x, self.add("Transpose", x, perm=[*range(rank - 2), rank - 1, rank - 2]))
            self.shape[-1] = self.shape[-2]

    def step_normalise(self):
        if (width := self.fixed(-1) or 0) > 2:
            self.add("LayerNormalization", self.last, self.floats(width), self.floats(width), epsilon=0.1)
        elif len(self.shape) > 2 and (width := self.fixed(1)) and self.random.random() < 0.5:
            self.add("InstanceNormalization", self.last, *self.floats(2, width), epsilon=0.1)
        elif len(self.shape) > 2 and width:
            self.add(
                "BatchNormalization",
                self.last,
                *self.floats(3, width),
                np.abs(self.floats(width)) + np.float32(1),
            )

    def step_window(self):
        if len(self.shape) < 3 or not (channels := self.fixed(1)):
            return
        pick, rank = self.random.choice, len(self.shape) - 2
        name, size, stride = (
            pick(["Conv", "Conv", "Conv", "ConvTranspose", "MaxPool", "AveragePool"]),
            pick([1, 2, 3]),
            pick([1, 1, 2]),
        )
        pad = size // 2 * (name != "ConvTranspose") * (pick([0, 1]) or min(map(min, self.shape[2:])) < size)
        window = {"kernel_shape": [size] * rank, "strides": [stride] * rank, "pads": [int(pad)] * 2 * rank}
        if "Conv" in name:
            group = pick([1, channels])
            outputs = group * pick([1, 2, 3])
            ends = (outputs, channels // group) if name == "Conv" else (channels, outputs // group)
            self.add(
                name,
                self.last,
                self.floats(*ends, *[size] * rank) / np.float32(size**rank),
                self.floats(outputs),
                group=group,
                **window,
            )
            self.shape[1] = np.full(3, outputs)
        else:
            self.add(name, self.last, **window)
        grows = name == "ConvTranspose"
        self.shape[2:] = [
            (it - 1) * stride + size if grows else (it + 2 * pad - size) // stride + 1
            for it in self.shape[2:]
        ]


STEPS = [step for name, step in vars(Builder).items() if name.startswith("step_")]
STEPS += [Builder.step_window, Builder.step_linear, Builder.step_merge, Builder.step_weights] * 2


def compose(seed):
    builder = Builder(seed)
    while len(builder.nodes) < 3 + seed % 12 and np.prod(builder.shape, 0).max() < 20_000:
        builder.earlier.append((builder.last, list(builder.shape)))
        builder.random.choice(STEPS)(builder)
    names = {builder.last, builder.random.choice(builder.earlier)[0]} - {"x"}
    outputs = [value(name, shape=None) for name in sorted(names)]
    graph = model(builder.nodes, [value("x", shape=builder.declared)], outputs, builder.constants, opset=20)
    return case(graph, builder.requests)


def cases(count):
    return {f"seed_{seed}": found for seed in range(count) if (found := compose(seed))}
