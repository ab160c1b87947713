"""Trains a GRU that reads a handwritten digit row by row, and writes it beside this file.

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits", by E. Alpaydin and
C. Kaynak (UCI Machine Learning Repository, 1998, CC BY 4.0): 1,797 images of 8 x 8 shades, 0 to 16.

    pip install onnx scikit-learn torch && python train.py
"""

from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

DARKEST = 16
STATE = 24


def to_onnx(gru: torch.nn.GRU, head: torch.nn.Linear) -> onnx.ModelProto:
    def gates(parameter: torch.Tensor) -> np.ndarray:
        """PyTorch keeps the reset gate first, and ONNX the update gate."""
        reset, update, new = np.split(parameter.detach().numpy(), 3)
        return np.concatenate([update, reset, new])[None]

    constants = {
        "row_weights": gates(gru.weight_ih_l0) / DARKEST,
        "state_weights": gates(gru.weight_hh_l0),
        "biases": np.concatenate([gates(gru.bias_ih_l0), gates(gru.bias_hh_l0)], axis=1),
        "class_weights": head.weight.detach().numpy().T,
        "class_bias": head.bias.detach().numpy(),
        "first_axis": np.array([0]),
    }
    gru_inputs = ["steps", "row_weights", "state_weights", "biases", "", "before"]
    graph = helper.make_graph(
        [
            helper.make_node("Transpose", ["rows"], ["steps"], perm=[1, 0, 2]),
            helper.make_node("Unsqueeze", ["state", "first_axis"], ["before"]),
            helper.make_node("GRU", gru_inputs, ["", "after"], hidden_size=STATE, linear_before_reset=1),
            helper.make_node("Squeeze", ["after", "first_axis"], ["next_state"]),
            helper.make_node("Gemm", ["next_state", "class_weights", "class_bias"], ["scores"]),
            helper.make_node("Softmax", ["scores"], ["probabilities"]),
        ],
        "digit_stream",
        [
            helper.make_tensor_value_info("rows", TensorProto.FLOAT, ["batch", "count", 8]),
            helper.make_tensor_value_info("state", TensorProto.FLOAT, ["batch", STATE]),
        ],
        [
            helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, ["batch", 10]),
            helper.make_tensor_value_info("next_state", TensorProto.FLOAT, ["batch", STATE]),
        ],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def main() -> None:
    digits = load_digits()
    parts = train_test_split(digits.images.astype(np.float32) / DARKEST, digits.target, random_state=0)
    images, held_images, labels, held_labels = map(torch.from_numpy, parts)
    torch.manual_seed(0)
    gru, head = torch.nn.GRU(8, STATE, batch_first=True), torch.nn.Linear(STATE, 10)
    optimizer = torch.optim.Adam([*gru.parameters(), *head.parameters()], lr=0.02)
    for _ in range(300):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(head(gru(images)[1][0]), labels).backward()
        optimizer.step()
    right = head(gru(held_images)[1][0]).argmax(1) == held_labels
    print(f"accuracy on held-out images: {right.float().mean():.3f}")
    onnx.save(to_onnx(gru, head), Path(__file__).parent / "models/digit_stream/1/model.onnx")


if __name__ == "__main__":
    main()
