"""Real English for the text rows, the models that read it, and loads of it that check their answers."""

import base64
import functools
import json
import random
import re
import shutil
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download, snapshot_download
from numpy.typing import NDArray

from bench.load import Http, Run
from bench.process import Server

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
BASE = "sentence-transformers/all-mpnet-base-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
Batches = Sequence[Sequence[str]]


def _paragraphs() -> list[str]:
    parts = {" ".join(part.split()) for page in topics.values() for part in page.split("\n\n")}
    prose = sorted(
        text for text in parts if 20 <= len(text.split()) <= 110 and not re.search(r"::=|>>>|[-=]{4}", text)
    )
    random.Random(0).shuffle(prose)
    return prose


def documents(requests: int) -> Batches:
    """Requests of 32 paragraphs from Python's help pages."""
    return [_paragraphs()[start : start + 32] for start in range(0, 32 * requests, 32)]


def queries(requests: int) -> Batches:
    """Requests of one paragraph's first words."""
    lengths = random.Random(0)
    return [[" ".join(text.split()[: lengths.randint(4, 15)])] for text in _paragraphs()[:requests]]


@functools.cache
def folder(model: str) -> Path:
    return Path(snapshot_download(model, allow_patterns=["*.json", "vocab.txt", "model.safetensors"]))


def minilm_onnx() -> Path:
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")).resolve()


def minilm_onnx_folder(parent: Path) -> Path:
    """With the FP32 file alone, since Infinity would prefer a quantised one."""
    copy = shutil.copytree(folder(MINILM), parent / "onnx", ignore=shutil.ignore_patterns("*.safetensors"))
    shutil.copy(minilm_onnx(), copy / "model.onnx")
    return Path(copy)


@functools.cache
def library(model: str) -> Any:
    import sentence_transformers

    kind = (
        sentence_transformers.CrossEncoder if model == RERANKER else sentence_transformers.SentenceTransformer
    )
    return kind(str(folder(model)), device="cpu")


@functools.cache
def vectors(model: str, texts: tuple[str, ...]) -> NDArray[np.float32]:
    return np.asarray(library(model).encode(list(texts), batch_size=4))


def mean_tokens(batches: Batches) -> int:
    ids = library(MINILM).tokenizer([text for batch in batches for text in batch])["input_ids"]
    return round(sum(map(len, ids)) / len(ids))


def is_one_of(found: NDArray[Any], expected: Sequence[NDArray[Any]], tolerance: float = 1e-4) -> bool:
    return any(
        found.shape == each.shape and np.allclose(found, each, rtol=0, atol=tolerance) for each in expected
    )


def embeddings(
    server: Server, model: str, batches: Batches, connections: int = 1, least_cosine: float | None = None
) -> Http:
    """As the `openai` client asks. Answers are within 1e-4 of the library's, or else have `least_cosine`."""
    expected = [vectors(model, tuple(batch)) for batch in batches]

    def check(answer: bytes) -> bool:
        data = json.loads(answer)["data"]
        found = np.array([np.frombuffer(base64.b64decode(each["embedding"]), "<f4") for each in data])
        if least_cosine is None:
            return is_one_of(found, expected)
        return any((found * each).sum(1).min() >= least_cosine for each in expected)

    bodies = [{"model": "model", "input": batch, "encoding_format": "base64"} for batch in batches]
    return Http(server, "/v1/embeddings", [json.dumps(body).encode() for body in bodies], check, connections)


@dataclass(frozen=True)
class Passes:
    """One client that sends all of a load's requests in turn, and checks each answer.

    It makes whole passes, since a run cut at a fixed time would lose much of a slow request. A run counts
    the texts of `batches`, which are what the requests hold.
    """

    load: Http
    batches: Batches

    @property
    def server(self) -> Server:
        return self.load.server

    def verify(self) -> None:
        """Every run does."""

    def run(self, seconds: int, cpus: Sequence[int], scratch: Path) -> Run:
        texts, started = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - started) < seconds:
            self.load.verify()
            texts += sum(map(len, self.batches))
        return Run(texts, elapsed)
