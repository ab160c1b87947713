"""Small ONNX models. A shape's free dimensions are names, like `["n", 4]`."""

import numpy as np
from onnx import helper, numpy_helper

node = helper.make_node


def value(name, dtype=np.float32, shape=("n", 4)):
    """An input or output. A `dtype` of `object` is a string, and a `shape` of None is of unknown rank."""
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


def model(nodes, inputs, outputs, constants=None, opset=17):
    """A model of `nodes`; `constants` maps the names of its initializers to arrays."""
    weights = [numpy_helper.from_array(np.asarray(array), name) for name, array in (constants or {}).items()]
    graph = helper.make_graph(nodes, "test", inputs, outputs, weights)
    domains = sorted({each.domain for each in nodes} - {""})
    opsets = [helper.make_opsetid("", opset), *(helper.make_opsetid(domain, 1) for domain in domains)]
    return helper.make_model(graph, ir_version=8, opset_imports=opsets)


def unary(operator, dtype=np.float32, shape=("n", 4), **attributes):
    """y = operator(x)"""
    nodes = [node(operator, ["x"], ["y"], **attributes)]
    return model(nodes, [value("x", dtype, shape)], [value("y", dtype, shape)])


def identity(dtype=np.float32, shape=("n", 4)):
    """y = x"""
    return unary("Identity", dtype, shape)


def add_constant(amount, dtype=np.float32, shape=("n", 4)):
    """y = x + amount, which tells versions apart."""
    nodes = [node("Add", ["x", "amount"], ["y"])]
    constants = {"amount": np.array(amount, dtype)}
    return model(nodes, [value("x", dtype, shape)], [value("y", dtype, shape)], constants)


def add_sub(dtype=np.float32, shape=("n", 4)):
    """sum = a + b, difference = a - b"""
    nodes = [node("Add", ["a", "b"], ["sum"]), node("Sub", ["a", "b"], ["difference"])]
    inputs = [value(name, dtype, shape) for name in ("a", "b")]
    return model(nodes, inputs, [value(name, dtype, shape) for name in ("sum", "difference")])
