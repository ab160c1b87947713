"""Turns texts into MiniLM's tokens, padded to the longest text of their request."""

from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

import triton_python_backend_utils as pb_utils

MOST_TOKENS = 256
OUTPUTS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}


class TritonPythonModel:
    def initialize(self, args):
        self.tokenizer = Tokenizer.from_file(str(Path(__file__).with_name("tokenizer.json")))
        self.tokenizer.enable_padding()
        self.tokenizer.enable_truncation(MOST_TOKENS)

    def execute(self, requests):
        return [self.answer(request) for request in requests]

    def answer(self, request):
        texts = pb_utils.get_input_tensor_by_name(request, "text").as_numpy().ravel()
        encodings = self.tokenizer.encode_batch([text.decode(errors="replace") for text in texts])
        tensors = [
            pb_utils.Tensor(name, np.array([getattr(each, field) for each in encodings], np.int64))
            for name, field in OUTPUTS.items()
        ]
        return pb_utils.InferenceResponse(tensors)
