"""Against timm's and transformers' own pipelines, from the files that they save."""

import json
import shutil

import numpy as np
import pytest
from photos import references
from photos.calls import CHINA, answer, assert_same_pixels, output, post
from stores import mocks

from harness import ROOT, cached, graphs
from harness.stand_in_gpus import StandInGpus

ANY_SHAPE = ("batch", "channels", "height", "width")


@pytest.fixture(scope="module")
def recorded():
    return cached("photo-pixels", references.record_pixels)


def means():
    nodes = [graphs.node("ReduceMean", ["x"], ["y"], axes=[2, 3], keepdims=0)]
    return graphs.model(nodes, [graphs.value("x", shape=ANY_SHAPE)], [graphs.value("y", shape=("batch", 3))])


@pytest.fixture(scope="module")
def server(recorded, module_repository, module_start):
    def beside(name):
        return {f"1/{file.name}": file for file in (recorded / name).iterdir()}

    for name in references.NAMES:
        module_repository.add(name, graphs.identity(shape=ANY_SHAPE), "max_batch_size: 0", files=beside(name))
    module_repository.add("means", means(), files=beside("timm-center"))
    return module_start("serve", module_repository)


@pytest.mark.parametrize("name", references.NAMES)
def test_pixels_are_the_librarys(server, recorded, name):
    for file, expected in zip(
        references.for_pixels(), np.load(recorded / f"{name}.npz").values(), strict=True
    ):
        assert_same_pixels(answer(server, name, file), expected, np.ptp(expected) / 255)


def test_timms_labels_name_the_classes(server):
    lines = output(post(server, "means", CHINA, query="?classification=3"))
    assert {line.split(":", 1)[1] for line in lines[0]} == {"0:red", "1:n2", "2:blue"}


def softmax(logits):
    shares = np.exp(logits - logits.max(-1, keepdims=True))
    return shares / shares.sum(-1, keepdims=True)


def test_resnet_scores_as_in_timm(start):
    root = cached("photo-timm", references.record_timm)
    scores = softmax(answer(start("serve", root / "net"), "net", *references.for_scores()))
    np.testing.assert_allclose(scores, np.load(root / "scores.npy"), rtol=0, atol=0.02)


@pytest.mark.slow
def test_scores_and_labels_as_in_transformers(start, tmp_path):
    references.record_transformers(tmp_path, "microsoft/resnet-50")
    server, answers = start("serve", tmp_path / "net"), json.loads((tmp_path / "answers.json").read_text())
    for file, best in zip(references.for_scores(), answers, strict=True):
        lines = [
            line.split(":", 2) for line in output(post(server, "net", file, query="?classification=1000"))[0]
        ]
        shares = softmax(np.float64([score for score, _, _ in lines]))
        # Two of ImageNet's classes may share a label.
        scores = {label: share for (_, _, label), share in reversed(list(zip(lines, shares, strict=True)))}
        assert [scores[it["label"]] for it in best] == pytest.approx([it["score"] for it in best], abs=0.02)


@pytest.mark.slow
def test_every_runtime_takes_photos(recorded, repository, start):
    exports = cached("photo-runtimes", references.export_others)
    beside = {"1/config.json": recorded / "timm-center/config.json"}
    repository.add("exported", exports / "model.pt2", filename="model.pt2", files=beside)
    shutil.copytree(exports / "saved", repository.add("saved", files=beside) / "1", dirs_exist_ok=True)
    server = start("serve", repository)
    expected = np.concatenate(list(np.load(recorded / "timm-center.npz").values())).mean((2, 3))
    for name in ("exported", "saved"):
        np.testing.assert_allclose(answer(server, name, *references.for_pixels()), expected, atol=0.003)
    listed = server.get("/v1/models/saved/metadata").json()["metadata"]["signature_def"]["signature_def"]
    assert {"serving_default", "image"} <= listed.keys()


def test_a_tensorrt_plan_takes_photos(recorded, repository, start, tmp_path):
    beside = {"1/config.json": recorded / "timm-squash/config.json"}
    repository.add("plan", b"photo", filename="model.plan", files=beside)
    env = {**StandInGpus(tmp_path).driver, "PYTHONPATH": ROOT / "tests/plans/stand_ins"}
    expected = np.load(recorded / "timm-squash.npz")["arr_0"].mean((2, 3))
    np.testing.assert_allclose(
        answer(start("serve", repository, env=env), "plan", CHINA), expected, atol=0.003
    )


def test_the_hub_gives_the_files_with_the_graph(recorded, start, tmp_path):
    with mocks.Hub() as hub:
        hub.put({file.name: file.read_bytes() for file in (recorded / "resnet-50").iterdir()})
        hub.put({"onnx/model.onnx": means(), "model.safetensors": "unused"})
        server = start("serve", "hf://owner/net", "--store-cache-dir", tmp_path, env=hub.variables)
        expected = np.load(recorded / "resnet-50.npz")["arr_0"].mean((2, 3))
        np.testing.assert_allclose(answer(server, "net", CHINA), expected, atol=0.003)
