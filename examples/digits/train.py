"""Trains the digit classifier, and writes the model and a request beside this file.

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits", by E. Alpaydin and
C. Kaynak (UCI Machine Learning Repository, 1998, CC BY 4.0): 1,797 images of 8 x 8 shades, 0 to 16.

    pip install onnx scikit-learn && python train.py
"""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

HERE = Path(__file__).parent
DARKEST = 16

REQUEST = """\
{
  "inputs": [{"name": "image", "datatype": "FP32", "shape": [1, 8, 8], "data": [
%s
  ]}],
  "outputs": [{"name": "probabilities", "parameters": {"classification": 3}}]
}
"""


def to_onnx(classifier: MLPClassifier) -> onnx.ModelProto:
    weights = {
        "hidden_weights": classifier.coefs_[0] / DARKEST,
        "hidden_bias": classifier.intercepts_[0],
        "class_weights": classifier.coefs_[1],
        "class_bias": classifier.intercepts_[1],
    }
    graph = helper.make_graph(
        [
            helper.make_node("Flatten", ["image"], ["pixels"]),
            helper.make_node("Gemm", ["pixels", "hidden_weights", "hidden_bias"], ["sums"]),
            helper.make_node("Relu", ["sums"], ["hidden"]),
            helper.make_node("Gemm", ["hidden", "class_weights", "class_bias"], ["scores"]),
            helper.make_node("Softmax", ["scores"], ["probabilities"]),
        ],
        "digits",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 8, 8])],
        [helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, ["batch", 10])],
        [numpy_helper.from_array(array.astype(np.float32), name) for name, array in weights.items()],
    )
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def main() -> None:
    images, held_images, labels, held_labels = train_test_split(*load_digits(return_X_y=True), random_state=0)
    classifier = MLPClassifier([24], max_iter=1000, random_state=0).fit(images / DARKEST, labels)
    print(f"accuracy on held-out images: {classifier.score(held_images / DARKEST, held_labels):.3f}")
    onnx.save(to_onnx(classifier), HERE / "models/digits/1/model.onnx")

    seven = held_images[held_labels == 7][0].reshape(8, 8)
    rows = ("    " + ",".join(f"{shade:3.0f}" for shade in row) for row in seven)
    (HERE / "request.json").write_text(REQUEST % ",\n".join(rows))


if __name__ == "__main__":
    main()
