"""Published models, from the hub, against their own libraries."""

import numpy as np
import pytest
from text.calls import assert_close, call, embed, score, tokenize
from text.folders import PAIRS, TEXTS

from harness import CACHE, cached

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
HUB = ("--store-cache-dir", CACHE / "hub")


def _record(folder):
    from sentence_transformers import CrossEncoder, SentenceTransformer

    embeddings = SentenceTransformer(MINILM, device="cpu").encode(TEXTS, batch_size=1)
    scores = CrossEncoder(RERANKER, device="cpu").predict(PAIRS, batch_size=1)
    np.savez(folder / "answers", embeddings=embeddings, scores=scores)


@pytest.fixture(scope="module")
def answers():
    return np.load(cached("text-answers", _record) / "answers.npz")


def test_minilm_and_the_reranker_serve_from_one_process(start, answers):
    server = start("serve", f"hf://{MINILM}", f"hf://{RERANKER}", *HUB, timeout=170)
    assert_close(embed(server, MINILM, TEXTS), answers["embeddings"])
    assert_close(score(server, "ms-marco-MiniLM-L6-v2", PAIRS), answers["scores"])


def test_minilm_in_int8_keeps_its_directions(start, answers, tmp_path):
    (tmp_path / "settings.toml").write_text('[models.all-MiniLM-L6-v2]\nprecision = "int8"\n')
    server = start("serve", f"hf://{MINILM}", *HUB, "--config", tmp_path / "settings.toml", timeout=170)
    assert (embed(server, MINILM, TEXTS) * answers["embeddings"]).sum(1).min() >= 0.99


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-mpnet-base-v2",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        "intfloat/e5-small-v2",
        "FacebookAI/roberta-base",
        "FacebookAI/xlm-roberta-base",
    ],
)
def test_other_embedders(start, name):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(name, device="cpu")
    server = start("serve", f"hf://{name}", *HUB, timeout=170)
    assert [it["token_ids"] for it in tokenize(server, name, TEXTS)] == model.tokenizer(TEXTS)["input_ids"]
    assert_close(embed(server, name, TEXTS), model.encode(TEXTS, batch_size=1))


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["embedded", "onnxruntime"])
def test_an_onnx_export_gains_text(start, answers, engine):
    server = start("serve", "hf://Xenova/all-MiniLM-L6-v2", *HUB, f"--onnx-engine={engine}", timeout=170)
    # This copy lacks sentence-transformers' files, which normalise and set the limit.
    assert_close(
        embed(server, "all-MiniLM-L6-v2", TEXTS, normalize=True, max_tokens=256), answers["embeddings"]
    )


@pytest.mark.slow
def test_a_sentiment_classifier_with_only_a_vocabulary_file(start):
    from transformers import pipeline

    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    best = pipeline("text-classification", name, truncation=True, device="cpu")(TEXTS)
    answer = call(start("serve", f"hf://{name}", *HUB, timeout=170), name, text=TEXTS)
    assert answer["label"].tolist() == [it["label"].encode() for it in best]
    assert_close(answer["probabilities"].max(1), [it["score"] for it in best])
