"""Ranks sentences by their likeness to a question, with one request to the `embed` ensemble.

pip install huggingface-hub numpy onnxruntime tokenizers 'tritonclient[http]'
python download.py
infermux serve models &
python client.py
"""

from __future__ import annotations

import sys

import numpy as np
import tritonclient.http as triton

QUESTION = "How do I bake bread?"
SENTENCES = [
    "The train to Lyon leaves at noon.",
    "Knead the dough, let it rise, and put it in a hot oven.",
    "Interest rates rose again in March.",
]


def embed(client: triton.InferenceServerClient, texts: list[str]) -> np.ndarray:
    """One vector of length 1 for each text."""
    text = triton.InferInput("text", [len(texts), 1], "BYTES")
    text.set_data_from_numpy(np.array([[each.encode()] for each in texts], dtype=object))
    return client.infer("embed", [text]).as_numpy("embedding")


def main(address: str = "127.0.0.1:8000") -> None:
    with triton.InferenceServerClient(address) as client:
        question, *sentences = embed(client, [QUESTION, *SENTENCES])
    print(QUESTION)
    for likeness, sentence in sorted(zip(np.dot(sentences, question), SENTENCES), reverse=True):
        print(f"{likeness:6.2f}  {sentence}")


if __name__ == "__main__":
    main(*sys.argv[1:])
