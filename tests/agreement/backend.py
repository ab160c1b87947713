"""ONNX's backend tests of single operators, as they are and in the forms that exporters write."""

import pickle
import warnings

import numpy as np
import onnx
from agreement.judge import Case, case
from onnx import TensorProto, helper, numpy_helper

# The newest that ONNX Runtime reads.
OPSET, IR_VERSION = 28, 13
SERVED = {*range(TensorProto.FLOAT, TensorProto.UINT64 + 1), TensorProto.BFLOAT16}
OTHER_TYPES = [np.float16, np.float64, np.int64, np.int32, np.int8, np.uint8, np.uint32, np.bool_]


def _array(value):
    array = numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)
    return array.astype(object) if array.dtype.kind == "U" else array


def _rebuilt(model, inputs, constants, shape=lambda array: array.shape, types=None):
    """With these inputs, and with outputs of any shape, whose types `types` may replace."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    graph = copy.graph
    del graph.input[:], graph.value_info[:]
    for name, array in inputs.items():
        graph.input.append(
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape(array))
        )
    graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in constants.items())
    for tensor in (output.type.tensor_type for output in graph.output):
        tensor.ClearField("shape")
        tensor.elem_type = (types or {}).get(tensor.elem_type, tensor.elem_type)
    return copy


def _forms(test, retyped):
    model, graph = test.model, test.model.graph
    model.ir_version = min(max(model.ir_version, 4), IR_VERSION)
    original = model.SerializeToString()
    for opset in model.opset_import:
        opset.version = min(opset.version, OPSET)
    inputs, outputs = (
        {end.name: _array(value) for end, value in zip(ends, values, strict=True)}
        for ends, values in zip((graph.input, graph.output), test.data_sets[0], strict=True)
    )
    # Python cannot hand BF16 to ONNX Runtime. There, and where it has no kernel, ONNX's answer stands in.
    is_plain = all(
        end.type.tensor_type.elem_type != TensorProto.BFLOAT16 for end in [*graph.input, *graph.output]
    )
    yield "", (is_plain and case(model, [inputs])) or Case(original, [(inputs, outputs)])
    if not inputs or not is_plain:
        return
    (name, x), *others = inputs.items()
    constants = dict(others)
    if constants:
        yield "-constants", case(_rebuilt(model, {name: x}, constants), [{name: x}])
    # The indices of `batch_dims` belong to one number of rows.
    if x.ndim and x.size and "_expanded" not in test.name and "batch_dim" not in test.name:
        free = _rebuilt(model, {name: x}, constants, lambda array: ["n", *array.shape[1:]])
        yield "-rows", case(free, [{name: each} for each in (x, x[:1], np.concatenate([x, x[::-1], x])[:3])])
    if x.dtype == np.float32 and len(graph.node) == 1 and np.isfinite(x).all():
        for dtype in OTHER_TYPES:
            if (kind := (graph.node[0].op_type, dtype)) not in retyped:
                change = {key: it.astype(dtype) for key, it in inputs.items() if it.dtype == np.float32}
                if np.dtype(dtype).kind != "f":
                    change = {key: np.asarray(np.abs(inputs[key]) * 3 % 7 + 1, dtype) for key in change}
                types = {TensorProto.FLOAT: helper.np_dtype_to_tensor_dtype(np.dtype(dtype))}
                first = {name: change.pop(name)}
                found = case(_rebuilt(model, first, constants | change, types=types), [first])
                retyped.update([kind] if found else [])
                yield f"-{np.dtype(dtype).name}", found


def collect(folder):
    from onnx.backend.test.case.node import collect_testcases

    cases, retyped = {}, set()
    with warnings.catch_warnings(action="ignore"):
        for test in collect_testcases():
            if all(
                end.type.tensor_type.elem_type in SERVED
                for end in [*test.model.graph.input, *test.model.graph.output]
            ):
                name = test.name.removeprefix("test_")
                cases |= {name + suffix: found for suffix, found in _forms(test, retyped) if found}
    (folder / "cases").write_bytes(pickle.dumps(cases))
