"""The embedded engine's `ai.onnx.ml` operators against ONNX Runtime's, in forms that few exporters write."""

import numpy as np
import onnxruntime
import pytest
from onnx import numpy_helper

from harness.graphs import model, node, value
from harness.inference import infer, refused

NAN = float("nan")
ROWS = np.float32([[-1, 2], [0, 0], [0.5, -3], [1, 0.25], [NAN, 1]])
WHOLE = ROWS[:-1]
TEXTS = np.array([["a", "zz"], ["b", ""]], object)
COUNTS = np.int64([[1, 0], [7, 2]])
TRANSFORMS = ("NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO")


def stumps(side, targets, weights, mode="BRANCH_LEQ", missing=0, **others):
    """Two trees, of which one splits the first feature at 0.5 and one the second at 0."""
    return {
        "nodes_treeids": [0, 0, 0, 5, 5, 5],
        "nodes_nodeids": [0, 1, 2] * 2,
        "nodes_featureids": [0, 0, 0, 1, 0, 0],
        "nodes_modes": [mode, "LEAF", "LEAF"] * 2,
        "nodes_values": [0.5, 0.0, 0.0, 0.0, 0.0, 0.0],
        "nodes_truenodeids": [1, 0, 0] * 2,
        "nodes_falsenodeids": [2, 0, 0] * 2,
        "nodes_missing_value_tracks_true": [missing, 0, 0] * 2,
        f"{side}_treeids": [0, 0, 5, 5],
        f"{side}_nodeids": [1, 2, 1, 2],
        f"{side}_ids": targets,
        f"{side}_weights": weights,
        **others,
    }


def cases():
    mixed, shares = [-1.5, 0.75, 0.25, 2.0], [0.05, 0.4, 0.15, 0.5]
    for mode in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ"):
        for missing in (0, 1):
            trees = stumps("target", [0] * 4, mixed, f"BRANCH_{mode}", missing, n_targets=1)
            yield "TreeEnsembleRegressor", ROWS, trees
    for function in ("SUM", "AVERAGE", "MIN", "MAX"):
        for targets in ([0] * 4, [0, 0, 1, 1]):
            count = max(targets) + 1
            others = {"n_targets": count, "aggregate_function": function, "base_values": [0.5] * count}
            yield "TreeEnsembleRegressor", ROWS, stumps("target", targets, mixed, **others)
    for transform in (*TRANSFORMS, "PROBIT"):
        post, weights = {"post_transform": transform}, shares if transform == "PROBIT" else mixed
        yield "TreeEnsembleRegressor", ROWS, stumps("target", [0] * 4, weights, n_targets=1, **post)
        yield "TreeEnsembleRegressor", ROWS, stumps("target", [0, 0, 1, 1], weights, n_targets=2, **post)
    for transform in TRANSFORMS:
        post, three = {"post_transform": transform}, {"classlabels_strings": ["c", "a", "b"]}
        yield (
            "TreeEnsembleClassifier",
            ROWS,
            stumps("class", [0, 1, 0, 2], [-1.0, *mixed[1:]], **three, **post),
        )
        lines = {"coefficients": [*mixed, 1.0, -1.0], "intercepts": [0.5, -0.25, 0.1], **post}
        yield "LinearClassifier", WHOLE, {**lines, **three}
        yield "LinearRegressor", WHOLE, {**lines, "targets": 3}
        yield "LinearRegressor", WHOLE, {"coefficients": mixed[:2], **post}
    two = {"classlabels_int64s": [9, 4]}
    for weights, others in [
        (shares, {}),
        (mixed, {}),
        (mixed, {"post_transform": "LOGISTIC"}),
        (mixed, {"post_transform": "LOGISTIC", "base_values": [0.8]}),
        (shares, {"post_transform": "LOGISTIC", "base_values": [-1.0]}),
    ]:
        yield "TreeEnsembleClassifier", ROWS, stumps("class", [0] * 4, weights, **two, **others)
    yield (
        "LinearClassifier",
        COUNTS,
        {"coefficients": [-1.0, 4.0], "intercepts": [0.5], "classlabels_ints": [9, 4]},
    )
    yield "LinearRegressor", WHOLE[0], {"coefficients": mixed, "targets": 2}
    for kernel in ("LINEAR", "POLY", "RBF", "SIGMOID"):
        machine = {
            "kernel_type": kernel,
            "kernel_params": [0.5, 1.0, 3.0],
            "support_vectors": mixed,
            "rho": [0.1],
        }
        yield "SVMRegressor", WHOLE, {**machine, "coefficients": [1.0, -0.5], "n_supports": 2}
        classes = {"vectors_per_class": [1, 1], "classlabels_ints": [9, 4]}
        yield "SVMClassifier", WHOLE, {**machine, "coefficients": [1.0, -0.5], **classes}
    yield (
        "SVMRegressor",
        WHOLE,
        {"coefficients": mixed[:2], "rho": [0.1], "one_class": 1, "kernel_params": [0.0] * 3},
    )
    yield "Scaler", COUNTS, {"offset": [0.5], "scale": [2.0]}
    yield "Imputer", ROWS, {"imputed_value_floats": [8.0, 9.0]}
    yield "Imputer", COUNTS, {"imputed_value_int64s": [-5], "replaced_value_int64": 7}
    yield "Normalizer", WHOLE * np.float32(1e-8), {"norm": "L2"}
    yield "Normalizer", np.abs(WHOLE), {"norm": "MAX"}
    yield "OneHotEncoder", WHOLE, {"cats_int64s": [2, 0, -1]}
    yield "OneHotEncoder", TEXTS, {"cats_strings": ["b", "", "a"]}
    yield "CategoryMapper", TEXTS, {"cats_strings": ["b", "a"], "cats_int64s": [7, 1], "default_int64": 3}
    yield "CategoryMapper", COUNTS, {"cats_strings": ["b", "a"], "cats_int64s": [7, 1], "default_string": "?"}
    yield "LabelEncoder", COUNTS, {"keys_int64s": [7, 1], "values_strings": ["b", "a"]}
    yield "LabelEncoder", ROWS, {"keys_floats": [NAN, 0.0], "values_int64s": [1, 2]}
    doubles = stumps("target", [0] * 4, mixed, n_targets=1)
    thresholds = np.float64(doubles.pop("nodes_values")) + 1e-12
    doubles["nodes_values_as_tensor"] = numpy_helper.from_array(thresholds)
    yield "TreeEnsembleRegressor", np.float64([[0.5 + 1e-13, 1e-11], [0.5 + 1e-11, 0]]), doubles


def lone(operator, rows, attributes):
    """A model of one node, and ONNX Runtime's answers, from which its outputs take their types."""
    names = ["label", "y"] if "Classifier" in operator else ["y"]
    nodes = [node(operator, ["x"], names, domain="ai.onnx.ml", **attributes)]
    graph = model(nodes, [value("x", rows.dtype, rows.shape)], [])
    graph.opset_import[1].version = 4
    for name in names:
        graph.graph.output.add(name=name)
    answers = onnxruntime.InferenceSession(graph.SerializeToString()).run(None, {"x": rows})
    for output, answer in zip(graph.graph.output, answers, strict=False):
        output.CopyFrom(value(output.name, answer.dtype, None))
    return graph, answers


def test_the_operators_agree_with_onnx_runtimes(repository, start, subtests):
    expected = {}
    for index, (operator, rows, attributes) in enumerate(cases()):
        graph, answers = lone(operator, rows, attributes)
        repository.add(f"{operator}{index}", graph)
        expected[f"{operator}{index}"] = rows, answers, attributes
    client = start("serve", repository, "--onnx-engine", "embedded").grpc_client()
    for name, (rows, answers, attributes) in expected.items():
        with subtests.test(name, **{key: it for key, it in attributes.items() if isinstance(it, str)}):
            for got, wanted in zip(infer(client, name, {"x": rows}).values(), answers, strict=True):
                if wanted.dtype == object:
                    assert np.char.decode(got.astype(bytes)).tolist() == wanted.tolist()
                else:
                    np.testing.assert_allclose(got, wanted, atol=1e-5, rtol=1e-4, strict=True)


@pytest.fixture(scope="module")
def faulty(module_repository, module_start):
    def add(name, operator, dtype=np.float32, **attributes):
        nodes = [node(operator, ["x"], ["y"], domain="ai.onnx.ml", **attributes)]
        module_repository.add(name, model(nodes, [value("x", dtype, ["n", "k"])], [value("y", shape=None)]))

    trees = stumps("target", [0] * 4, [1.0] * 4, n_targets=1)
    add("trees", "TreeEnsembleRegressor", **trees)
    add("circle", "TreeEnsembleRegressor", **{**trees, "nodes_truenodeids": [0] * 6})
    add("vast", "TreeEnsembleRegressor", **{**trees, "n_targets": 2**40})
    add("strict", "OneHotEncoder", object, cats_strings=["a"], zeros=0)
    return module_start("serve", module_repository, "--onnx-engine", "embedded")


def test_a_wrong_model_fails_alone_and_says_why(faulty):
    reasons = {row["name"]: row.get("reason") for row in faulty.post("/v2/repository/index").json()}
    assert "lead in a circle" in reasons["circle"]
    assert "`n_targets` must be 1 to 65536" in reasons["vast"]


def test_rows_that_a_model_cannot_take_get_a_400(faulty):
    with refused(400, "not fitted on rows of 1 features"):
        infer(faulty.http_client(), "trees", {"x": ROWS[:, :1]})
    with refused(400, "a category is not among those"):
        infer(faulty.http_client(), "strict", {"x": TEXTS})
