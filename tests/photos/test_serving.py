"""The ways to send a photo, the `image` table, and ensembles."""

import base64
import json

import numpy as np
import pytest
from openapi_spec_validator import validate
from photos.calls import CHINA, FLOWER, SMALL, answer, assert_same_pixels, output, post, refusal, strings
from PIL import Image

from bench.photos import opened, saved
from harness import graphs, run
from harness.inference import infer, refused

B64 = [{"b64": base64.b64encode(file).decode()} for file in (CHINA, FLOWER)]
MEANS = np.array([np.mean(opened(file).resize((32, 32), Image.BILINEAR), (0, 1)) for file in (CHINA, FLOWER)])


def assert_means(actual, expected=MEANS):
    assert np.shape(actual) == expected.shape
    np.testing.assert_allclose(actual, expected, atol=0.2)


@pytest.mark.parametrize("content_type", ["image/jpeg", "Image/PNG", "application/x-www-form-urlencoded"])
def test_a_body_is_a_photo_whatever_it_is_called(server, content_type):
    assert_means(output(post(server, "means", CHINA, content_type)), MEANS[:1])


def test_forms_json_and_binary_tensors_give_the_same_answer(server):
    form = [("image", ("a.jpg", CHINA, "image/jpeg")), ("other", FLOWER)]
    assert_means(output(server.post("/v2/models/means/infer", files=form)))
    inputs = [{"name": "image", "datatype": "BYTES", "shape": [2], "data": B64}]
    assert_means(output(server.post("/v2/models/means/infer", json={"inputs": inputs})))
    for named in ({}, {"signature_name": "image"}):
        assert_means(
            server.post("/v1/models/means:predict", json={"instances": B64, **named}).json()["predictions"]
        )
    for client in (server.http_client(), server.grpc_client()):
        assert_means(infer(client, "means", {"image": strings(CHINA, FLOWER).reshape(2, 1)})["y"])


def test_sagemaker_passes_a_photo_on(server):
    raw = server.post("/invocations", data=CHINA, headers={"Content-Type": "application/x-image"})
    assert_means(output(raw), MEANS[:1])
    assert_means(server.post("/invocations", json={"instances": B64}).json()["predictions"])


def test_tensors_are_still_taken_and_described(server):
    assert_means(
        infer(server.grpc_client(), "means", {"image": np.ones((2, 3, 32, 32), "f4")})["y"], np.ones((2, 3))
    )
    metadata = server.get("/v2/models/means").json()
    assert (metadata["inputs"][0]["datatype"], metadata["image_input"]) == ("FP32", "image")
    inputs = server.get("/v2/models/means?signature_name=image").json()["inputs"]
    assert inputs == [{"name": "image", "datatype": "BYTES", "shape": [-1]}]
    validate(document := server.get("/openapi.json").json())
    assert "image/jpeg" in document["paths"]["/v2/models/means/infer"]["post"]["requestBody"]["content"]


def test_classes_have_their_labels(server):
    (lines,) = output(post(server, "means", CHINA, query="?classification=2"))
    assert [line.split(":")[2] for line in lines] == [
        ["red", "green", "blue"][at] for at in np.argsort(-MEANS[0])[:2]
    ]
    assert "whole number" in refusal(post(server, "means", CHINA, query="?classification=top"))


@pytest.mark.parametrize(("model", "scale", "runs"), [("single", 255, 6), ("means", 1, 2)])
def test_photos_are_run_as_many_at_a_time_as_the_model_takes(server, model, scale, runs):
    before = server.statistics(model)["execution_count"]
    assert_means(scale * answer(server, model, *[CHINA, FLOWER] * 3), np.tile(MEANS, (3, 1)))
    assert server.statistics(model)["execution_count"] - before == runs


def test_answers_that_cannot_be_told_apart_are_not_joined(server):
    assert answer(server, "boxes", CHINA).shape == (48, 4)
    for model in ("boxes", "raw"):
        with refused("INVALID_ARGUMENT", "send one file in each request"):
            answer(server, model, CHINA, saved(SMALL))


@pytest.mark.parametrize("count", [0, 1025])
def test_photos_are_counted_before_any_is_read(server, count):
    with refused("INVALID_ARGUMENT", "takes 1 to 1024"):
        answer(server, "means", *[b"x"] * count)


def test_the_table_sets_the_fit_the_scale_and_the_channels(server):
    file, canvas = saved(SMALL, "PNG"), Image.new("RGB", (96, 64), (114, 114, 114))
    canvas.paste(SMALL.resize((86, 64), Image.BILINEAR), (5, 0))
    assert_same_pixels(255 * answer(server, "boxed", file)[0].transpose(1, 2, 0), np.asarray(canvas))
    grey = np.asarray(SMALL.convert("L").resize((28, 28), Image.BILINEAR))
    assert_same_pixels(answer(server, "grey", file)[0, 0], grey / 127.5 - 1, 2 / 255)


def test_a_model_without_usable_settings_takes_tensors_alone(server):
    for model in ("plain", "donut"):
        assert "an `image` table" in refusal(post(server, model, CHINA))
        assert infer(server.grpc_client(), model, {"image": np.ones((1, 3, 32, 32), "f4")})["y"].sum() == 3
    assert "the processor 'DonutImageProcessor' are not known" in server.log


def test_a_table_that_cannot_be_followed_fails_the_load(repository, start, tmp_path):
    usual, unit = ("n", 3, 8, 8), "scale = [0, 1]"
    cases = [
        (usual, "", "nothing says how pixels are scaled"),
        (usual, f"{unit}, size = [9, 7]", "would be 7 by 9 pixels, and the input takes 8 by 8"),
        (usual, f"{unit}, std = [0]", "no value for FP32"),
        (usual, f"{unit}, mean = [0, 1]", "needs 1 or 3"),
        (usual, f"{unit}, layout = 'nhwc'", "contradicts `layout`"),
        (usual, f"{unit}, fill = 0", "`fill` is for"),
        (usual, f"{unit}, resize = 7", "`resize` is 7"),
        (usual, f"{unit}, labels = ['cat']", "no output has a score"),
        (("n", 3, "h", "w"), f"{unit}, fit = 'crop'", "set `size"),
        (("n", "c", "h", "w"), unit, "set `layout`"),
        (("n", 10), unit, "not that of an image"),
        ((4, 3, 8, 8), unit, "exactly 4 photos"),
    ]
    for number, (shape, _, _) in enumerate(cases):
        repository.add(f"m{number}", graphs.identity(shape=shape))
    tables = (f"models.m{number}.image = {{ {table} }}\n" for number, (_, table, _) in enumerate(cases))
    (tmp_path / "settings.toml").write_text("".join(tables))
    repository.add("sound", graphs.identity())
    server = start("serve", repository, "--config", tmp_path / "settings.toml")
    reasons = {row["name"]: row.get("reason") for row in server.post("/v2/repository/index").json()}
    for number, (_, _, cause) in enumerate(cases):
        assert cause in reasons[f"m{number}"]


@pytest.mark.parametrize("model", ["first", "two"])
def test_an_ensemble_begins_with_photos(server, model):
    assert_means(
        infer(server.grpc_client(), model, {"photo": strings(CHINA, FLOWER).reshape(2, 1)})["answer"]
    )
    assert_means(output(post(server, model, CHINA)), MEANS[:1])
    assert "truncated or damaged" in refusal(post(server, model, CHINA[:9999]))


def test_a_step_takes_rows_of_bytes_as_dali_does(server):
    rows = np.uint8([np.frombuffer(file.ljust(len(CHINA), b"\0"), np.uint8) for file in (CHINA, FLOWER)])
    assert_means((infer(server.grpc_client(), "dali", {"file": rows})["pixels"].mean((2, 3)) + 1) * 127.5)


@pytest.fixture
def files(tmp_path):
    (tmp_path / "a.jpg").write_bytes(CHINA)
    (tmp_path / "b.jpg").write_bytes(FLOWER)
    return tmp_path / "a.jpg", tmp_path / "b.jpg"


@pytest.mark.parametrize("protocol", ["json", "binary", "grpc"])
def test_infer_sends_the_files(server, files, protocol):
    address = server.grpc_address if protocol == "grpc" else server.address
    done = run("infer", "means", files[0], f"image={files[1]}", "--json", "-p", protocol, "--url", address)
    assert done.stderr == ""
    assert_means(json.loads(done.stdout)["y"])


def test_infer_prints_classes_if_they_have_labels(server, files):
    def printed(model, *flags):
        return run("infer", model, files[0], *flags, "--url", server.address).stdout

    best = ["red", "green", "blue"][np.argmax(MEANS[0])]
    assert printed("means").split('"')[1].endswith(f":{best}")
    assert printed("means", "--classification=0").startswith("y FP32 [1, 3]\n")
    assert printed("single").startswith("y FP32 [1, 3]\n")


def test_infer_says_what_it_assumes(server, files):
    guessed = run("infer", "plain", *files, "--json", "--url", server.address)
    assert "assumed: stretched to 32x32, RGB, from 0 to 1" in guessed.stderr and ".image]" in guessed.stderr
    told = run("infer", "means", *files, "--json", "--pixels=unit", "--url", server.address)
    assert "assumed" not in told.stderr
    for done in (guessed, told):
        assert_means(255 * np.array(json.loads(done.stdout)["y"]))


def test_a_photo_in_json_for_a_model_that_takes_none_is_told_what_to_set(server):
    file = {"b64": base64.b64encode(CHINA).decode()}
    tensor = {"name": "image", "datatype": "BYTES", "shape": [1], "data": [file]}
    for path, body in [
        ("/v1/models/plain:predict", {"instances": [file]}),
        ("/v2/models/plain/infer", {"inputs": [tensor]}),
    ]:
        assert "an `image` table" in refusal(server.post(path, json=body))


def test_the_url_says_how_a_photo_is_scaled_for_a_model_that_does_not(server):
    assert "add `?pixels=`" in refusal(post(server, "plain", CHINA))
    assert "`pixels` cannot be 'half'" in refusal(post(server, "plain", CHINA, query="?pixels=half"))
    assert_means(255 * output(post(server, "plain", CHINA, query="?pixels=unit")), MEANS[:1])
    assert_means(
        server.post("/v1/models/plain:predict?pixels=raw", data=CHINA).json()["predictions"], MEANS[:1]
    )
    assert_means(
        server.post("/v1/models/means:predict", files={"a": CHINA, "b": FLOWER}).json()["predictions"]
    )
