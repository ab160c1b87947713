"""Feeds many digits at once, each a few rows at a time, as interleaved sequences.

infermux serve models &
pip install scikit-learn 'tritonclient[grpc]' && python client.py
"""

from __future__ import annotations

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import tritonclient.grpc as triton
from sklearn.datasets import load_digits


def read(client: triton.InferenceServerClient, sequence: int, chunks: list[np.ndarray]) -> np.ndarray:
    """The probability of each digit, once the model has seen all of one image's `chunks` of rows."""
    for index, chunk in enumerate(chunks):
        rows = triton.InferInput("rows", [1, *chunk.shape], "FP32")
        rows.set_data_from_numpy(chunk[None].astype(np.float32))
        start, end = index == 0, index == len(chunks) - 1
        answer = client.infer(
            "digit_stream", [rows], sequence_id=sequence, sequence_start=start, sequence_end=end
        )
    return answer.as_numpy("probabilities")[0]


def main(address: str = "127.0.0.1:8001") -> None:
    digits = load_digits()
    with triton.InferenceServerClient(address) as client, ThreadPoolExecutor(16) as pool:
        answers = [pool.submit(read, client, n + 1, np.split(digits.images[n], 4)) for n in range(16)]
        for answer, label in zip(answers, digits.target):
            print(f"read {answer.result().argmax()}, labelled {label}")


if __name__ == "__main__":
    main(*sys.argv[1:])
