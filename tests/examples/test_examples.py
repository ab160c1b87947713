"""The examples, run as their own instructions say."""

import json
import re
import runpy
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn.datasets import load_digits

from harness import ROOT, binary, free_ports, run
from harness.inference import infer

EXAMPLES = ROOT / "examples"


def test_the_demo_reads_a_seven_with_no_python(tmp_path):
    for tool in ("bash", "cat", "dirname", "sleep"):
        (tmp_path / tool).symlink_to(shutil.which(tool))
    ports = [
        f"--{api}-port={port}" for api, port in zip(("http", "grpc", "metrics"), free_ports(3), strict=True)
    ]
    bare = {"PATH": tmp_path, "VIRTUAL_ENV": None, "CONDA_PREFIX": None, "INFERMUX_BIN": binary()}
    done = run(*ports, executable=ROOT / "scripts/demo", env=bare)
    assert done.returncode == 0, done
    assert "embedded" in done.stdout + done.stderr
    assert (EXAMPLES / "digits/request.json").read_text() in done.stdout
    answer = next(line for line in done.stdout.splitlines() if '"model_name"' in line)
    assert json.loads(answer)["outputs"][0]["data"][0].endswith(":7:seven")


def test_the_digit_classifier_is_trained(start):
    digits = load_digits()
    client = start("serve", EXAMPLES / "digits/models").http_client()
    answer = infer(client, "digits", {"image": digits.images[:256].astype(np.float32)})
    assert np.mean(answer["probabilities"].argmax(1) == digits.target[:256]) > 0.95


@pytest.mark.parametrize("engine", ["embedded", "onnxruntime"])
def test_interleaved_sequences_match_a_single_threaded_run(start, engine):
    example = EXAMPLES / "digit_stream"
    server = start("serve", example / "models", f"--onnx-engine={engine}")
    read = runpy.run_path(example / "client.py")["read"]
    images, random = load_digits().images[:200].astype(np.float32), np.random.default_rng(0)
    cuts = [sorted(random.choice(range(1, 8), random.integers(0, 8), replace=False)) for _ in images]
    with server.grpc_client() as client, ThreadPoolExecutor(64) as pool:
        answers = [pool.submit(read, client, n + 1, np.split(images[n], cuts[n])) for n in range(len(images))]
        answers = np.array([answer.result() for answer in answers])

    session = onnxruntime.InferenceSession(example / "models/digit_stream/1/model.onnx")
    (expected,) = session.run(["probabilities"], {"rows": images, "state": np.zeros((200, 24), np.float32)})
    np.testing.assert_allclose(answers, expected, atol=1e-4)
    printed = run(example / "client.py", server.grpc_address, executable=sys.executable)
    assert "read 7, labelled 7" in printed.stdout, printed


def test_the_fraud_model_goes_from_a_frame_to_served_called_and_scored(start, tmp_path):
    example = shutil.copytree(EXAMPLES / "fraud", tmp_path / "example")
    train = runpy.run_path(example / "train.py", run_name="__main__")
    model = train["XGBClassifier"]()
    model.load_model(example / "fraud.ubj")
    frame, is_fraud = train["payments"](2_000, seed=2)

    server = start("serve", "fraud.ubj", cwd=example)
    printed = run(example / "client.py", server.address, executable=sys.executable)
    sent = pd.DataFrame(runpy.run_path(example / "client.py")["PAYMENTS"]).astype(frame.dtypes)
    lunch, laptop = model.predict_proba(sent.drop(columns="payment_id"))[:, 1]
    assert printed.stdout == f"lunch: {lunch:.4f}\nlaptop: {laptop:.4f}\n", printed
    assert lunch < 0.05 and laptop > 0.5

    (command,) = (line.split()[1:] for line in train["__doc__"].splitlines() if "infermux score" in line)
    done = run(*command, cwd=example)
    assert done.returncode == 0, done
    scores = pd.read_csv(example / "scores.csv")
    assert scores["payment_id"].tolist() == frame["payment_id"].tolist()
    expected = model.predict_proba(frame.drop(columns="payment_id"))[:, 1]
    np.testing.assert_allclose(scores["probabilities[1]"], expected, atol=1e-5)
    assert train["roc_auc_score"](is_fraud, scores["probabilities[1]"]) > 0.85


def test_the_search_puts_a_paragraph_about_break_first(start):
    script = EXAMPLES / "search/search.py"
    server = start("serve", *re.findall(r"hf://\S+", script.read_text()))
    printed = run(script, "How do I terminate a loop?", f"--url={server.url}", executable=sys.executable)
    assert '"break"' in printed.stdout.partition("\n")[0], printed


@pytest.mark.slow
def test_the_rollout_demo_rejects_three_versions_unseen_and_promotes_the_fourth():
    env = {"INFERMUX_BIN": binary(), "INFERMUX_SETTLE_SECS": 0}
    done = run(EXAMPLES / "rollout/demo.py", executable=sys.executable, env=env)
    assert done.returncode == 0, done
    reasons = re.findall(r"reason +([\w ]+)", done.stdout)
    assert reasons == ["different answers", "too slow", "too many errors", "it passed every stage"], done
    answers = re.findall(r"Clients got (.*)", re.sub(r"\d+ (?=from)", "", done.stdout))
    assert answers == [*["from version 1"] * 3, "from version 1, from version 5"]
    assert "Version 1 is still the stable one" in done.stdout and "agreement  0%" in done.stdout
