"""Embedding and reranking with nothing installed, beside Infinity, ONNX Runtime, Triton and BentoML.

Queries go to `/v1/embeddings`, one a request, and passages to `/v1/rerank`. Paragraphs go 32 to a request,
from one client, in whole passes over 64 of them. ONNX Runtime in-process gets all 64 tokenized, sorted and
padded in advance, at the best of three batch sizes. Triton and BentoML batch the calls of sentence-
transformers. The start is timed from the page cache.
"""

import dataclasses
import json
import os
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime

from bench import texts, tiny
from bench.figures import Figure, Rate
from bench.load import Http, Load, Run
from bench.peers import infinity
from bench.process import HOST, Ports, Server
from bench.rig import Rig, Row
from bench.texts import BASE, MINILM, RERANKER, Passes

CLIENTS = 32
ON_ONNX = ["--engine=optimum", "--pooling-method=mean"]

# Both peers run the library as its users do, with their own batching in front of it.
TRITON_CONFIG = """
backend: "python" max_batch_size: 32 dynamic_batching {}
input { name: "text" data_type: TYPE_STRING dims: 1 }
output { name: "embedding" data_type: TYPE_FP32 dims: 384 }
"""
TRITON_MODEL = """
import os
import numpy as np
import triton_python_backend_utils as pb_utils
from sentence_transformers import SentenceTransformer

class TritonPythonModel:
    def initialize(self, _):
        self.model = SentenceTransformer(os.environ["FOLDER"], device="cpu")

    def execute(self, requests):
        parts = [pb_utils.get_input_tensor_by_name(each, "text").as_numpy().ravel() for each in requests]
        vectors = self.model.encode([text.decode() for part in parts for text in part], batch_size=8)
        answers = np.split(vectors, np.cumsum([len(part) for part in parts])[:-1])
        return [pb_utils.InferenceResponse([pb_utils.Tensor("embedding", each)]) for each in answers]
"""
BENTOML_SERVICE = """
import os
import bentoml
import numpy as np

@bentoml.service(logging={"access": {"enabled": False}})
class Embedder:
    def __init__(self):
        from sentence_transformers import SentenceTransformer
        self.model = SentenceTransformer(os.environ["FOLDER"], device="cpu")

    @bentoml.api(batchable=True, max_batch_size=32)
    def embed(self, texts: list[str]) -> np.ndarray:
        return self.model.encode(texts, batch_size=8)
"""


def _ours(rig: Rig, model: str, settings: str = "") -> Server:
    """From an empty environment, so that no installed runtime can take part."""
    home = rig.folder / f"ours-{len(list(rig.folder.glob('ours-*')))}"
    home.mkdir()
    (home / "settings.toml").write_text(f"[models.model]\n{settings}")
    target = home / "model"
    target.symlink_to(texts.folder(model))
    return rig.infermux("serve", target, "--config", home / "settings.toml", env={"VIRTUAL_ENV": str(home)})


def _infinities(rig: Rig, *flags: str) -> dict[str, Server]:
    return {
        "Infinity on PyTorch": infinity.start(rig, texts.folder(MINILM), *flags),
        "Infinity on ONNX Runtime": infinity.start(
            rig, texts.minilm_onnx_folder(rig.folder), *ON_ONNX, *flags
        ),
    }


def _figure(
    what: str,
    rates: Mapping[str, Rate],
    peer: str,
    at_least: float | None,
    ours: str = "infermux",
) -> Figure:
    """Against the fastest contender whose name starts with `peer`."""
    peers = [name for name in rates if name.startswith(peer) and name != ours]
    best = max(peers, key=lambda name: rates[name].per_second)
    shown = {name: rates[name] for name in [ours, *peers]}
    return Figure(
        what,
        "texts/s",
        rates[ours].per_second,
        rates[best].per_second,
        best,
        at_least,
        rates=shown,
    )


def queries(rig: Rig) -> list[Figure]:
    batches = texts.queries(32)
    # This reads the model's files, so that the starts are from the page cache.
    what = f"MiniLM, queries of {texts.mean_tokens(batches)} tokens"
    servers = {"infermux": _ours(rig, MINILM), **_infinities(rig)}
    figures = []
    for clients, label, at_least in (1, "one client", 3.5), (CLIENTS, f"{CLIENTS} clients", 2.5):
        rates = rig.race(
            {name: texts.embeddings(it, MINILM, batches, clients) for name, it in servers.items()}
        )
        figures.append(_figure(f"{what}, {label}", rates, "Infinity", at_least))
    ours, theirs = servers["infermux"], servers[figures[-1].against]
    return [
        *figures,
        Figure("MiniLM, time to ready", "ms", 1e3 * ours.seconds_to_ready, at_most=500),
        Figure(
            "The same", "ms", 1e3 * ours.seconds_to_ready, 1e3 * theirs.seconds_to_ready, figures[-1].against
        ),
        Figure("MiniLM, resident memory after that load", "MB", ours.resident_megabytes(), at_most=160),
        Figure("The same", "MB", ours.resident_megabytes(), theirs.resident_megabytes(), figures[-1].against),
    ]


@dataclass(frozen=True)
class _InProcess:
    """ONNX Runtime on the server's core, given tokens that were sorted by length and padded in advance."""

    server: Server
    cpus: Sequence[int]
    session: onnxruntime.InferenceSession
    batches: texts.Batches
    size: int

    def verify(self) -> None:
        """Infinity's answers from the same file are checked."""

    def run(self, seconds: int, cpus: Sequence[int], scratch: Path) -> Run:
        tokenize = texts.library(MINILM).tokenizer
        ordered = sorted(
            (text for batch in self.batches for text in batch), key=lambda it: len(tokenize.encode(it))
        )
        starts = range(0, len(ordered), self.size)
        feeds = [
            dict(tokenize(ordered[at : at + self.size], padding=True, return_tensors="np")) for at in starts
        ]
        os.sched_setaffinity(0, self.cpus)
        done, started = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - started) < seconds:
            for feed in feeds:
                self.session.run(None, feed)
            done += len(ordered)
        os.sched_setaffinity(0, cpus)
        return Run(done, elapsed)


def paragraphs(rig: Rig) -> list[Figure]:
    batches = texts.documents(2)
    # Infinity pads each batch, so small ones suit it best here.
    servers = {"infermux": _ours(rig, MINILM), **_infinities(rig, "--batch-size=4")}
    loads: dict[str, Load] = {
        name: Passes(texts.embeddings(it, MINILM, batches), batches) for name, it in servers.items()
    }
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(texts.minilm_onnx(), options)
    for size in 1, 4, 8:
        direct = _InProcess(servers["infermux"], rig.server_cpus, session, batches, size)
        loads[f"ONNX Runtime in-process, sorted, in batches of {size}"] = direct
    rates = rig.race(loads)
    what = f"MiniLM, requests of 32 paragraphs of {texts.mean_tokens(batches)} tokens"
    return [_figure(what, rates, "Infinity", 3), _figure("The same", rates, "ONNX Runtime", 1.1)]


def cores_and_int8(rig: Rig) -> list[Figure]:
    batches, plain = texts.documents(2), "FP32 on one core"
    two_cores = dataclasses.replace(rig, server_cpus=[*rig.server_cpus, *rig.load_cpus])
    loads = {
        plain: texts.embeddings(_ours(rig, MINILM), MINILM, batches),
        "two cores": texts.embeddings(_ours(two_cores, MINILM), MINILM, batches),
        "int8": texts.embeddings(
            _ours(rig, MINILM, 'precision = "int8"'), MINILM, batches, least_cosine=0.99
        ),
    }
    rates = rig.race({name: Passes(load, batches) for name, load in loads.items()})
    return [
        _figure("MiniLM, paragraphs, one client, two cores", rates, plain, 1.8, "two cores"),
        _figure("MiniLM, paragraphs, int8", rates, plain, 1.6, "int8"),
    ]


def base_size(rig: Rig) -> list[Figure]:
    servers = {
        "infermux": _ours(rig, BASE),
        "Infinity": infinity.start(rig, texts.folder(BASE), "--batch-size=4"),
    }
    batches = [texts.documents(1)[0][:16]]
    rates = rig.race(
        {name: Passes(texts.embeddings(it, BASE, batches), batches) for name, it in servers.items()}
    )
    return [_figure("MPNet base, requests of 16 paragraphs", rates, "Infinity", None)]


def reranking(rig: Rig) -> list[Figure]:
    query, (documents,) = "How do I leave a loop early?", texts.documents(1)
    expected = 1 / (1 + np.exp(-texts.library(RERANKER).predict([(query, text) for text in documents])))
    body = json.dumps({"model": "model", "query": query, "documents": documents}).encode()

    def check(answer: bytes) -> bool:
        scores = {each["index"]: each["relevance_score"] for each in json.loads(answer)["results"]}
        return texts.is_one_of(np.array([scores[index] for index in sorted(scores)]), [expected])

    theirs = infinity.start(rig, texts.folder(RERANKER), "--batch-size=4")
    servers = {"infermux": _ours(rig, RERANKER), "Infinity": theirs}
    loads = {name: Http(it, "/v1/rerank", body, check) for name, it in servers.items()}
    rates = rig.race({name: Passes(load, [documents]) for name, load in loads.items()})
    return [_figure("MiniLM reranker, 32 paragraphs a request", rates, "Infinity", None)]


def general_servers(rig: Rig) -> list[Figure]:
    batches = texts.queries(32)
    expected = [texts.vectors(MINILM, tuple(batch)).ravel() for batch in batches]
    env = {"FOLDER": str(texts.folder(MINILM)), "OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}

    tiny.write_model(rig.folder / "models", "model", TRITON_CONFIG)
    (rig.folder / "models/model/1/model.py").write_text(TRITON_MODEL)
    triton = rig.triton(rig.folder / "models", env={**env, "PYTHONPATH": str(infinity.packages())})
    tensors = ({"name": "text", "datatype": "BYTES", "shape": [1, 1], "data": batch} for batch in batches)

    (rig.folder / "service.py").write_text(BENTOML_SERVICE)
    ports = Ports()
    command = [
        f"{sys.prefix}/bin/bentoml",
        "serve",
        "service:Embedder",
        f"--host={HOST}",
        f"--port={ports.http}",
    ]
    env |= {"BENTOML_HOME": str(rig.folder / "home"), "BENTOML_DO_NOT_TRACK": "true"}
    bentoml = rig.start(command, ports, env=env, cwd=rig.folder, ready="/readyz")

    loads = {
        "infermux": texts.embeddings(_ours(rig, MINILM), MINILM, batches, CLIENTS),
        "Triton (sentence-transformers in Python)": Http(
            triton,
            "/v2/models/model/infer",
            [json.dumps({"inputs": [tensor]}).encode() for tensor in tensors],
            lambda answer: texts.is_one_of(np.array(json.loads(answer)["outputs"][0]["data"]), expected),
            CLIENTS,
        ),
        "BentoML": Http(
            bentoml,
            "/embed",
            [json.dumps({"texts": batch}).encode() for batch in batches],
            lambda answer: texts.is_one_of(np.ravel(json.loads(answer)), expected),
            CLIENTS,
        ),
    }
    rates = rig.race(loads)
    return [
        _figure(f"MiniLM, queries, {CLIENTS} clients", rates, peer, None) for peer in ("Triton", "BentoML")
    ]


ROWS = [
    Row("text-queries", queries),
    Row("text-paragraphs", paragraphs),
    Row("text-cores-int8", cores_and_int8),
    Row("text-base", base_size),
    Row("text-rerank", reranking),
    Row("text-triton-bentoml", general_servers),
]
