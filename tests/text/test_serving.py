"""Hugging Face folders as targets: on disk, in a repository, in a store and on the hub."""

import json
import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
from stores import mocks
from text.calls import assert_close, call, counter, embed, strings
from text.folders import PAIRS, PROSE, TEXTS, edit, expected
from tfserving.client import Client, tensor

from harness import run, wait_until
from harness.inference import infer, refused, send
from harness.stores import isolated

IDS = np.int64([[2, 9, 20, 3]])
TENSORS = {"input_ids": IDS, "attention_mask": np.ones_like(IDS), "token_type_ids": np.zeros_like(IDS)}
LOADED_LATE = "loaded the ONNX file for a request of tensors"
CALLER = """
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def execute(self, requests):
        calls = [
            pb_utils.InferenceRequest(model_name="exported", inputs=it.inputs(), requested_output_names=[])
            for it in requests
        ]
        return [pb_utils.InferenceResponse(call.exec().output_tensors()) for call in calls]
"""
CALLER_CONFIG = """
input { name: "text" data_type: TYPE_STRING dims: -1 }
output { name: "embedding" data_type: TYPE_FP32 dims: [-1, 36] }
"""


@pytest.fixture
def copy(models, tmp_path):
    return lambda name, to=None: shutil.copytree(models / name, tmp_path / (to or name))


@pytest.fixture
def both(copy):
    """Has weights for the built-in encoder, and an ONNX file at its top."""
    folder = copy("both")
    (folder / "onnx/model.onnx").rename(folder / "model.onnx")
    return folder


def objects(folder, prefix=""):
    return {f"{prefix}{it.relative_to(folder)}": it.read_bytes() for it in folder.rglob("*") if it.is_file()}


def assert_takes_tensors(server, name, models):
    (states,) = onnxruntime.InferenceSession(models / "both/onnx/model.onnx").run(None, TENSORS)
    assert_close(infer(server.grpc_client(), name, TENSORS)["last_hidden_state"], states)
    assert [it["name"] for it in server.get(f"/v2/models/{name}").json()["inputs"]] == list(TENSORS)


def test_overwriting_the_files_changes_no_answer(start, both):
    server = start("serve", both, "--poll-secs=3600")
    for name in ["model.safetensors", "tokenizer.json", "model.onnx"]:
        (both / name).write_bytes(b"\xff" * 100)
    assert_close(embed(server, "both", TEXTS), expected("both"))
    with refused("UNAVAILABLE", "has changed since this version loaded"):
        infer(server.grpc_client(), "both", TENSORS)


def test_a_new_version_takes_over(start, copy, tmp_path):
    copy("bert", "models/m/1")
    server = start("serve", tmp_path / "models", "--poll-secs=0.05")
    assert_close(embed(server, "m", TEXTS), expected("bert"))
    copy("mpnet").rename(tmp_path / "models/m/2")
    server.wait_for("/v2/models/m/versions/2/ready")
    assert_close(embed(server, "m", TEXTS), expected("mpnet"))


def test_a_query_overtakes_a_large_request_and_a_cancelled_one_stops(start, models, tmp_path):
    (tmp_path / "settings.toml").write_text("[models.bert]\ninstances = 1\n")
    server = start("serve", models / "bert", "--config", tmp_path / "settings.toml")
    bulk = [send(server.grpc_client(), "bert", {"text": strings([PROSE * 4] * 1900)}) for _ in range(6)]
    wait_until(lambda: counter(server, "inputs", "bert"))
    assert_close(embed(server, "bert", TEXTS[:1]), expected("bert")[:1])
    assert not all(request.done() for request in bulk)
    for request in bulk:
        request.call.cancel()
    outcomes = lambda: server.statistics("bert")["inference_stats"]  # noqa: E731
    wait_until(lambda: outcomes()["success"]["count"] + outcomes()["fail"]["count"] == 7)
    assert counter(server, "inputs", "bert") < 6 * 1900


def test_the_hub_gives_only_what_is_needed_and_tensors_load_when_asked(start, models, tmp_path):
    unused = ["pytorch_model.bin", "onnx/model_O4.onnx", "openvino/config.json", "vocab.txt", "README.md"]
    flags = ["--store-cache-dir", tmp_path / "cache"]
    with mocks.Hub() as hub:
        hub.put(objects(models / "both") | dict.fromkeys(unused, b"unused"))
        server = start("serve", "hf://owner/net", *flags, env=isolated(tmp_path, **hub.variables))
        assert not set(hub.downloads()) & set(unused)
    assert_close(embed(server, "owner/net", TEXTS), expected("both"))
    with refused("NOT_FOUND", "stranger/net"):
        embed(server, "stranger/net", TEXTS)
    assert LOADED_LATE not in server.log
    assert_takes_tensors(server, "net", models)
    assert LOADED_LATE in server.log

    offline = start(
        "serve", "hf://owner/net", *flags, env=isolated(tmp_path, **hub.variables, HF_HUB_OFFLINE=1)
    )
    assert_close(embed(offline, "owner/net", TEXTS), expected("both"))


def test_the_hub_is_not_asked_for_weights_that_cannot_run(models, tmp_path):
    with mocks.Hub() as hub:
        hub.put({key: body for key, body in objects(models / "qwen").items() if "onnx" not in key})
        ended = run(
            "check", "hf://owner/net", "--store-cache-dir", tmp_path, env=isolated(tmp_path, **hub.variables)
        )
        assert ended.returncode == 1 and "optimum-cli export onnx" in ended.stdout + ended.stderr
        assert hub.downloads() == ["config.json"]


def test_a_folder_in_a_bucket_is_a_target(start, models, tmp_path):
    with mocks.S3() as store:
        store.put(objects(models / "modules", "modules/"))
        flags = ["--store-cache-dir", tmp_path, "--store-settle-secs=0"]
        server = start("serve", "s3://models/modules", *flags, env=isolated(tmp_path, **store.variables))
        assert_close(embed(server, "modules", TEXTS), expected("modules"))


def test_onnx_models_keep_their_tensors_and_take_text_from_other_models(start, copy, models, repository):
    for name in ["exported", "unknown"]:
        folder = copy("both", f"models/{name}/1")
        (folder / "onnx/model.onnx").rename(folder / "model.onnx")
        (folder / "model.safetensors").unlink()
    (folder / "1_Pooling/config.json").write_text('{"pooling_mode": "median"}')
    repository.add(
        "pipeline",
        config="""platform: "ensemble"
        input { name: "in" data_type: TYPE_STRING dims: -1 }
        output { name: "out" data_type: TYPE_FP32 dims: [-1, 36] }
        ensemble_scheduling { step { model_name: "exported" model_version: -1
          input_map { key: "text" value: "in" } output_map { key: "embedding" value: "out" } } }""",
    )
    repository.add("caller", CALLER, CALLER_CONFIG)
    server = start("serve", repository.path)
    assert_close(call(server, "caller", text=TEXTS)["embedding"], expected("both"))
    for name in ["exported", "unknown"]:
        assert_takes_tensors(server, name, models)
    assert_close(embed(server, "exported", TEXTS), expected("both"))
    assert_close(call(server, "pipeline", **{"in": TEXTS})["out"], expected("both"))
    assert "takes tensors, but no text" in server.log and "median" in server.log


@pytest.mark.parametrize("couples_rows", [False, True])
def test_tensors_that_load_late_are_batched_if_that_changes_no_answer(start, both, couples_rows):
    if couples_rows:
        model = onnx.load(both / "model.onnx")
        model.graph.node.append(onnx.helper.make_node("Softmax", ["last_hidden_state"], ["shares"], axis=0))
        model.graph.output[0].name = "shares"
        onnx.save(model, both / "model.onnx")
    session = onnxruntime.InferenceSession(both / "model.onnx")
    requests = [TENSORS | {"input_ids": IDS + number % 9} for number in range(64)]
    answers = [session.run(None, request)[0] for request in requests]
    server = start("serve", both)

    def has_batched():
        client = server.grpc_client()
        for sent, answer in zip([send(client, "both", it) for it in requests], answers, strict=True):
            assert_close(*sent.result().values(), answer)
        statistics = server.statistics("both")
        return statistics["execution_count"] < statistics["inference_count"]

    # The first requests queue while the file loads, and the next find it probed.
    has_batched()
    server.wait_for_log("probed its tensors")
    if couples_rows:
        assert not has_batched()
    else:
        wait_until(has_batched)


def test_text_reaches_a_model_with_an_onnx_file_when_no_signature_is_named(start, both, models):
    server = start("serve", both, models / "electra-reranker", models / "bert-classifier")
    predict = lambda name, rows: server.post(f"/v1/models/{name}:predict", json={"instances": rows})  # noqa: E731
    assert_close(predict("both", TEXTS).json()["predictions"], expected("both"))
    pairs = [{"query": query, "text": text} for query, text in PAIRS]
    assert_close(predict("electra-reranker", pairs).json()["predictions"], expected("electra-reranker"))
    texts = {"text": tensor("STRING", [1], string_val=[TEXTS[0].encode()])}
    answer = Client(server.grpc_address).predict("both", texts)
    assert_close(answer.outputs["embedding"].float_val, expected("both")[0])

    # With no model named either.
    assert_close(server.post("/embed", json={"inputs": TEXTS}).json(), expected("both"))
    ranked = server.post("/v1/rerank", json={"query": "a", "documents": ["b"]}).json()
    assert ranked["model"] == "electra-reranker"
    assert len(server.post("/predict", json={"inputs": "a"}).json()) == 3
    assert "it can embed" in server.post("/predict?model=both", json={"inputs": "a"}).json()["error"]
    assert LOADED_LATE not in server.log

    row = {name: values[0].tolist() for name, values in TENSORS.items()}
    (states,) = onnxruntime.InferenceSession(both / "model.onnx").run(None, TENSORS)
    assert_close(predict("both", [row]).json()["predictions"], states)
    assert "attention_mask" in predict("both", [{"input_ids": [1]}]).json()["error"]


def test_a_folder_that_cannot_run_as_its_library_does_is_refused(copy, tmp_path):
    def module(folder, kind):
        modules = json.loads((folder / "modules.json").read_text())
        (folder / "modules.json").write_text(json.dumps([*modules, {"path": "", "type": kind}]))

    def cut(path):
        path.write_bytes(path.read_bytes()[:-9])

    def config(**changes):
        return lambda it: edit(it / "config.json", **changes)

    cases = [
        ("bert", lambda it: module(it, "custom_st.Normalize"), "cannot run the module `custom_st.Normalize`"),
        ("bert", lambda it: module(it, "sentence_transformers.models.LSTM"), "in the module `LSTM`"),
        ("bert", lambda it: shutil.rmtree(it / "1_Pooling"), "`Pooling` has no config.json"),
        ("bert", lambda it: edit(it / "sentence_bert_config.json", query_length=8), "`query_length`"),
        ("bert", config(position_embedding_type="alibi"), '`position_embedding_type`: "alibi"'),
        ("bert", config(auto_map={"AutoModel": "own.Model"}), "code of its own"),
        ("bert", config(intermediate_size=51), "the shape [50, 36], where [51, 36] is needed"),
        ("bert", config(num_hidden_layers=3), "no tensor `encoder.layer.2"),
        ("bert", lambda it: cut(it / "model.safetensors"), "not as long as its header says"),
        ("bert", lambda it: (it / "tokenizer.json").unlink(), "no tokenizer.json"),
        ("bare", lambda it: (it / "model.safetensors").rename(it / "pytorch_model.bin"), "save_pretrained"),
        ("bare", config(architectures=["BertForTokenClassification"]), "`BertForTokenClassification`"),
        ("modernbert", lambda it: shutil.rmtree(it / "onnx"), "optimum-cli export onnx"),
        ("qwen", lambda it: (it / "modules.json").unlink(), "`Qwen3Model` with no modules.json"),
    ]
    for number, (name, spoil, _) in enumerate(cases):
        spoil(copy(name, f"models/{number}-{name}/1"))
    ended = run("check", tmp_path / "models", env={"COLUMNS": 1000})
    report = " ".join((ended.stdout + ended.stderr).split())
    assert ended.returncode == 1
    assert [message for *_, message in cases if message not in report] == []


def test_files_saved_on_windows_load(start, copy):
    folder = copy("vocabulary")
    for path in [*folder.glob("*.json"), folder / "vocab.txt"]:
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert_close(
        call(start("serve", folder), "vocabulary", text=TEXTS)["probabilities"], expected("vocabulary")
    )
