"""Averages the vectors of a text's tokens, leaving out padding, and scales the result to length 1."""

import numpy as np

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def execute(self, requests):
        return [self.answer(request) for request in requests]

    def answer(self, request):
        vectors = pb_utils.get_input_tensor_by_name(request, "token_vectors").as_numpy()
        mask = pb_utils.get_input_tensor_by_name(request, "attention_mask").as_numpy()
        total = np.einsum("btv,bt->bv", vectors, mask.astype(np.float32))
        embedding = total / np.linalg.norm(total, axis=1, keepdims=True)
        return pb_utils.InferenceResponse([pb_utils.Tensor("embedding", embedding)])
