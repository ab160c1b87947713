"""Photos: what the page shows as the model's view is compared with Pillow's, and so are the answers."""

import json

import numpy as np
import pytest
from photos.calls import CHINA, FLOWER, assert_same_pixels
from PIL import Image, ImageDraw, ImageOps
from playwright.sync_api import expect

from bench.photos import opened, saved
from console.browser import drop, in_both_browsers, region, run_snippets, send
from harness import graphs
from harness.graphs import node, value

SETTINGS = """
[models]
named.image = { resize = 40, scale = [0, 255], labels = ["red", "green", "blue"] }
unnamed.image = { scale = [0, 1] }
boxed.image = { fit = "letterbox", scale = [0, 1] }
"""
WEIGHTS = np.random.default_rng(0).normal(size=(3, 1000)).astype(np.float32)
PIXELS = "it => [it.height, it.width, [...it.getContext('2d').getImageData(0, 0, it.width, it.height).data]]"


def means(side, weights=None):
    """The mean of each channel, or 1,000 logits made of them."""
    weights = np.eye(3, dtype=np.float32) if weights is None else weights
    nodes = [node("ReduceMean", ["x"], ["m"], axes=[2, 3], keepdims=0), node("MatMul", ["m", "w"], ["y"])]
    ports = [value("x", shape=("n", 3, side, side))], [value("y", shape=("n", weights.shape[1]))]
    return graphs.model(nodes, *ports, {"w": weights})


@pytest.fixture(scope="module")
def served(module_start, module_repository, tmp_path_factory):
    for name, model in {
        "named": means(32),
        "unnamed": means(32, WEIGHTS),
        "boxed": means(64),
        "large": means(640),
        "sketch": graphs.identity(shape=("n", 1, 8, 8)),
    }.items():
        module_repository.add(name, model)
    settings = tmp_path_factory.mktemp("settings") / "settings.toml"
    settings.write_text(SETTINGS)
    return module_start("serve", module_repository, "--config", settings)


def choose(page, *contents):
    files = [{"name": f"{at}.png", "mimeType": "image/png", "buffer": it} for at, it in enumerate(contents)]
    page.get_by_label("Photo file").set_input_files(files)


def seen(page):
    height, width, levels = page.locator(".comparison canvas").first.evaluate(PIXELS)
    return np.reshape(levels, (height, width, 4))[..., :3]


def assert_scores(answer, expected, names, tolerance):
    order = np.argsort(-expected)[:5]
    expect(answer.locator(".bars .name")).to_have_text([names(index) for index in order])
    shown = np.float32(answer.locator(".bars code").all_text_contents())
    np.testing.assert_allclose(shown, expected[order], atol=tolerance)


@in_both_browsers
def test_a_dropped_photo_is_shown_as_the_model_sees_it_with_its_top_classes(served, visit):
    page = visit(served.url, model="named")
    drop(page.get_by_role("button", name="Drop photos here"), "flower.jpg", FLOWER, "image/jpeg")
    steps = ["640x427", "resized to 59x40", "cropped to 32x32", "RGB from 0 to 255"]
    expect(page.get_by_role("list", name="Steps").get_by_role("listitem")).to_have_text(steps)
    crop = np.asarray(opened(FLOWER).resize((59, 40), Image.BILINEAR).crop((14, 4, 46, 36)))
    assert_same_pixels(seen(page), crop)
    assert_scores(send(page), crop.mean((0, 1)), ["red", "green", "blue"].__getitem__, 0.3)


def test_a_letterbox_shows_and_a_damaged_file_is_named(served, visit):
    page = visit(served.url, model="boxed")
    choose(page, CHINA)
    assert_same_pixels(seen(page), ImageOps.pad(opened(CHINA), (64, 64), Image.BILINEAR, (114, 114, 114)))
    choose(page, CHINA, CHINA[:5000])
    expect(page.locator(".mistake")).to_contain_text("1.png: the JPEG is truncated or damaged")


def test_a_classifier_with_no_labels_gives_its_top_indices_for_each_photo(served, visit):
    page = visit(served.url, model="unnamed")
    choose(page, CHINA, FLOWER)
    for api in ("KServe V2", "TensorFlow Serving"):
        page.get_by_role("radio", name=api).check()
        answers = send(page).locator(".photo-answer")
        for at, file in enumerate([CHINA, FLOWER]):
            logits = np.mean(opened(file).resize((32, 32), Image.BILINEAR), (0, 1)) / 255 @ WEIGHTS
            assert_scores(answers.nth(at), logits, "index {}".format, 0.005)


def test_a_model_of_640_by_640_answers_and_what_was_assumed_is_said(served, visit, tmp_path):
    page = visit(served.url, model="large")
    (tmp_path / "flower.jpg").write_bytes(FLOWER)
    page.get_by_label("Photo file").set_input_files(tmp_path / "flower.jpg")
    expect(region(page, "Try it")).to_contain_text("The model does not say how it takes photos")
    levels = np.mean(opened(FLOWER).resize((640, 640), Image.BILINEAR), (0, 1))
    assert_scores(send(page), levels / 255, "index {}".format, 0.002)
    expect(region(page, "Answer")).to_contain_text("stretched, with 0 to 1 assumed")
    page.get_by_label("Pixel values").select_option("0 to 255")
    page.get_by_role("radio", name="TensorFlow Serving").check()
    assert_scores(send(page), levels, "index {}".format, 0.3)
    assert all(f"{int(levels[0])}." in output for output in run_snippets(page, tmp_path))


def test_a_transparent_png_gives_its_strokes(served, visit):
    page, drawing = visit(served.url, model="sketch"), Image.new("RGBA", (8, 8))
    ImageDraw.Draw(drawing).line((1, 1, 6, 6), fill="black")
    on_white = np.asarray(Image.alpha_composite(Image.new("RGBA", (8, 8), "white"), drawing).convert("L"))
    page.get_by_label("Tensor file").set_input_files(
        {"name": "a.png", "mimeType": "image/png", "buffer": saved(drawing, "PNG")}
    )
    expect(page.get_by_role("list", name="Steps")).to_contain_text("laid on white")
    np.testing.assert_array_equal(seen(page)[..., 0], on_white)
    shown = send(page).locator(".code").first.text_content()
    np.testing.assert_array_equal(np.squeeze(json.loads(shown)), on_white / 255)
