"""Pieces of `config.pbtxt` for models that, like `graphs.add_constant`, take `x` and give `y`."""

from itertools import pairwise

TENSORS = """
input { name: "x" data_type: TYPE_FP32 dims: [-1, 4] }
output { name: "y" data_type: TYPE_FP32 dims: [-1, 4] }
"""


def ensemble(*members, tensors=TENSORS):
    """Passes `x` through each member in turn."""
    names = ["x", *(f"t{index}" for index in range(1, len(members))), "y"]
    steps = ", ".join(
        f'{{ model_name: "{member}" model_version: -1 input_map {{ key: "x" value: "{source}" }} '
        f'output_map {{ key: "y" value: "{result}" }} }}'
        for member, (source, result) in zip(members, pairwise(names), strict=True)
    )
    return f'platform: "ensemble" {tensors} ensemble_scheduling {{ step [{steps}] }}\n'
