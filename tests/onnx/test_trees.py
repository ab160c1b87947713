"""Two-class tree ensembles, as scikit-learn and the boosting libraries export them."""

import numpy as np
import pytest

from harness.graphs import model, node, value
from harness.inference import infer


def stump(transform, scores):
    """The first label where x <= 0, and the second above."""
    tree = node(
        "TreeEnsembleClassifier",
        ["x"],
        ["label", "probabilities"],
        domain="ai.onnx.ml",
        classlabels_int64s=[0, 1],
        nodes_treeids=[0, 0, 0],
        nodes_nodeids=[0, 1, 2],
        nodes_featureids=[0, 0, 0],
        nodes_modes=["BRANCH_LEQ", "LEAF", "LEAF"],
        nodes_values=[0.0, 0.0, 0.0],
        nodes_truenodeids=[1, 0, 0],
        nodes_falsenodeids=[2, 0, 0],
        class_treeids=[0, 0],
        class_nodeids=[1, 2],
        class_ids=[0, 0],
        class_weights=scores,
        post_transform=transform,
    )
    outputs = [value("label", np.int64, ["n"]), value("probabilities", shape=["n", 2])]
    return model([tree], [value("x", shape=["n", 1])], outputs)


@pytest.mark.parametrize("engine", ["embedded", "onnxruntime"])
def test_the_label_is_the_more_probable_class(repository, start, engine):
    repository.add("forest", stump("NONE", [0.2, 0.9]))
    repository.add("boosted", stump("LOGISTIC", [float(np.log(0.2 / 0.8)), float(np.log(0.9 / 0.1))]))
    client = start("serve", repository, "--onnx-engine", engine).http_client()
    for name in ("forest", "boosted"):
        answer = infer(client, name, {"x": np.float32([[-1], [1]])})
        assert answer["label"].tolist() == [0, 1]
        np.testing.assert_allclose(answer["probabilities"], [[0.8, 0.2], [0.1, 0.9]], atol=1e-5)
