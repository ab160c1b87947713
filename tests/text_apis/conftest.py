"""Real text models on one server, and the libraries' own answers."""

import shutil

import pytest
import sentence_transformers
import torch
import transformers
from huggingface_hub import snapshot_download

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"


@pytest.fixture(scope="package")
def embedder():
    return sentence_transformers.SentenceTransformer(EMBEDDER, device="cpu")


@pytest.fixture(scope="package")
def reranker():
    return sentence_transformers.CrossEncoder(RERANKER, device="cpu")


@pytest.fixture(scope="package")
def small(tmp_path_factory):
    """Folders of small models with random weights: `moods`, a classifier, and two embedders."""
    root = tmp_path_factory.mktemp("small")
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        snapshot_download(EMBEDDER, allow_patterns="*.json")
    )
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
    config = transformers.BertConfig(
        **sizes, initializer_range=0.5, id2label=dict(enumerate(["sad", "calm", "glad"]))
    )
    torch.manual_seed(0)
    for name, kind in ("moods", transformers.BertForSequenceClassification), ("bare", transformers.BertModel):
        kind(config).save_pretrained(root / name)
        tokenizer.save_pretrained(root / name)
    sentence_transformers.SentenceTransformer(str(root / "bare"), device="cpu").save(str(root / "first"))
    shutil.copytree(root / "first", root / "second")
    return root


@pytest.fixture(scope="module")
def server(module_start, small):
    return module_start("serve", f"hf://{EMBEDDER}", f"hf://{RERANKER}", small / "moods")
