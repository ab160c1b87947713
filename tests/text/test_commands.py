"""`infer`, `bench` and `score` with text."""

import shutil

import numpy as np
import pandas as pd
import pytest
from text.calls import assert_close, counter
from text.folders import TEXTS, expected

from harness import run

ROWS = [0, 5, 6, 7, 8]


@pytest.fixture(scope="module")
def exported(models, tmp_path_factory):
    """Its metadata lists the ONNX file's tensors, and not `text`."""
    folder = shutil.copytree(models / "both", tmp_path_factory.mktemp("commands") / "exported")
    (folder / "onnx/model.onnx").rename(folder / "model.onnx")
    return folder


@pytest.fixture(scope="module")
def server(module_start, models, exported):
    return module_start("serve", exported, models / "bert-reranker")


def succeed(*args):
    ended = run(*args)
    assert ended.returncode == 0, ended.stderr
    return ended.stdout


def test_infer_sends_texts_and_the_lines_of_a_file(server, tmp_path):
    (tmp_path / "texts.txt").write_text("\ufeff" + "\r\n\r\n".join(TEXTS[row] for row in ROWS[1:]))
    flags = ["--url", server.address, "--text", TEXTS[0], "--text-file", tmp_path / "texts.txt"]
    succeed("infer", "exported", *flags, "--output", tmp_path / "vectors.npy")
    assert_close(np.load(tmp_path / "vectors.npy"), expected("both")[ROWS])
    succeed("infer", "bert-reranker", *flags, "--query", TEXTS[0], "--output", tmp_path / "scores.npy")
    assert_close(np.load(tmp_path / "scores.npy"), expected("bert-reranker")[ROWS])


def test_bench_sends_texts(server):
    before = counter(server, "inputs", "exported")
    flags = ["--text=a", "--text=b", "--texts-per-request=2", "--warm-up=0", "-n5", "-c1"]
    succeed("bench", "exported", "--url", server.address, *flags)
    # One request is tried first.
    assert counter(server, "inputs", "exported") - before == 2 * (1 + 5)


def test_the_example_at_start_sends_text(server):
    server.wait_for_log('"name":"text"')


def test_score_embeds_a_corpus_to_parquet(exported, tmp_path):
    pd.DataFrame({"id": range(70), "text": TEXTS * 5}).to_parquet(tmp_path / "corpus.parquet")
    succeed("score", exported, tmp_path / "corpus.parquet", "--keep=id", "--output", tmp_path / "out.parquet")
    found = pd.read_parquet(tmp_path / "out.parquet")
    assert [int(it) for it in found["id"]] == list(range(70))
    assert_close(np.stack(found["embedding"]), np.tile(expected("both"), (5, 1)))
