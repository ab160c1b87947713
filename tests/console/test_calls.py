"""The try-it forms, and the snippets beside them, which are run for real."""

import os
import re

import pytest
from PIL import Image
from playwright.sync_api import expect

from console.browser import new_page, region, run_snippets, send, watched
from console.zoo import HOSTILE

KSERVE, TENSORFLOW, BENTOML = "KServe V2", "TensorFlow Serving", "BentoML"
TEXT = """it's "$(touch pwned)" \\ `id` é"""


@pytest.fixture(scope="module")
def page(server, chromium):
    with watched(new_page(chromium), server.url) as shared:
        shared.goto(server.url)
        yield shared


def show(page, model):
    page.get_by_role("link", name="Overview").click()
    page.locator(".links").get_by_title(model, exact=True).click()


def check_call(page, folder, api, pattern):
    """The form, curl and Python all get an answer that holds `pattern`."""
    page.get_by_role("radio", name=api).check()
    expect(page.locator(".snippet pre")).to_contain_text(re.compile("curl |import "))
    expect(send(page)).to_contain_text(re.compile(pattern))
    for output in run_snippets(page, folder):
        assert re.search(pattern, output), output


@pytest.mark.parametrize(
    ("model", "values", "apis", "pattern"),
    [
        ("pair", {"a": "1 2 3 4\n5 6 7 80", "b": "[[1,1,1,1],[1,1,1,7]]"}, [KSERVE, TENSORFLOW], r"87\."),
        ("long", {"x": "9007199254740993, -1"}, [KSERVE, TENSORFLOW], "9007199254740993"),
        ("plus", {"x": "NaN 1 2 3"}, [TENSORFLOW], r"NaN, ?3\.0"),
        ("summing", {"x": "4217"}, [KSERVE], "4217"),
        ("counter", {"x": "2"}, [KSERVE], r'(?:"y":[012][\s\S]*){3}'),
        ("colour", {"image": "0.25"}, [KSERVE], r"0\.25"),
        (HOSTILE, {HOSTILE: TEXT}, [KSERVE, TENSORFLOW], r"\$\(touch pwned\)"),
    ],
    ids=["two inputs", "int64", "nan", "sequence", "stream", "large", "hostile"],
)
def test_the_snippets_make_the_forms_call(page, tmp_path, model, values, apis, pattern):
    show(page, model)
    for name, text in values.items():
        page.get_by_role("textbox", name=name, exact=True).fill(text)
    for api in apis:
        check_call(page, tmp_path, api, pattern)


def test_a_service_answers_all_three_apis(page, tmp_path):
    show(page, "Shop")
    page.get_by_label("Entry point").select_option("buy")
    for api in (BENTOML, KSERVE, TENSORFLOW):
        check_call(page, tmp_path, api, "2 small x a teapot")
    page.get_by_role("radio", name=BENTOML).check()
    page.get_by_role("combobox", name="express").select_option("true")
    expect(send(page)).to_contain_text("teapot, express")


def test_files_go_to_a_service_as_a_form_and_to_a_model_as_bytes(page, tmp_path):
    file = tmp_path / "it's a;b.bin"
    file.write_bytes(bytes(range(256)) * 20 + b"\xff")
    show(page, "Shop")
    page.get_by_label("Entry point").select_option("weigh")
    page.get_by_label("label", exact=True).fill("@" + TEXT)
    page.locator("[type=file]").set_input_files(file)
    check_call(page, tmp_path, BENTOML, "@it's .* 5121")
    show(page, "lengths")
    page.get_by_label("Tensor file").set_input_files(file)
    for api in (KSERVE, TENSORFLOW):
        check_call(page, tmp_path, api, "5121")


def test_a_services_file_that_is_saved_again_is_not_sent_in_part(server, visit, tmp_path):
    file = tmp_path / "parcel.txt"
    file.write_text("light")
    os.utime(file, (1e9, 1e9))
    page = visit(server.url, model="Shop")
    page.get_by_label("Entry point").select_option("weigh")
    page.locator("[type=file]").set_input_files(file)
    expect(send(page).locator(".code")).to_have_text("5")
    file.write_text("much heavier")
    page.get_by_role("button", name="Send").click()
    expect(region(page, "Try it")).to_contain_text("parcel.txt has changed")


def test_a_picture_in_a_services_answer_is_shown(page, tmp_path):
    Image.new("RGB", (40, 20), (255, 0, 51)).save(tmp_path / "red.png")
    show(page, "Shop")
    page.get_by_label("Entry point").select_option("rotate")
    page.get_by_label("image", exact=True).set_input_files(tmp_path / "red.png")
    expect(send(page).get_by_role("img")).to_have_js_property("naturalHeight", 40)


def test_a_table_is_read_as_a_spreadsheet_saves_it(page, tmp_path):
    (tmp_path / "rows.csv").write_bytes("a;b;c;d\r\n1,5;2;3;4\r\n5;6;7;8\r\n".encode("utf-8-sig"))
    show(page, "plus")
    page.get_by_label("Tensor file").set_input_files(tmp_path / "rows.csv")
    expect(send(page).locator("td.result")).to_have_text([f"{it:.1f}" for it in (3.5, *range(4, 11))])


def test_the_form_says_what_it_will_send_or_what_is_wrong(page):
    show(page, "digits")
    for text, said in [
        ("1 2 3", "The model takes [batch, 8, 8], and this is 3 values as [3]"),
        ("1 two", '"two" is not a value of FP32'),
        ("1,234\t5", "choose Table"),
        ("[1, 2", "This is not JSON"),
        ("0 " * 64 + "\n" + "0 " * 64, "Sent as [2, 8, 8] · 2 rows"),
        ("0 0 0 9 9 0 0 0\n" * 8, "Sent as [1, 8, 8] · 1 row · the batch dimension was added"),
    ]:
        page.get_by_role("textbox").fill(text)
        expect(region(page, "Try it")).to_contain_text(said)
    expect(send(page).locator(".bars .name").first).to_have_text("one")


def test_the_reference_sends_parameters_and_linked_examples(server, visit, tmp_path):
    page = visit(server.url, "/docs#/models/colour")
    expect(page.locator(".schema").first).to_contain_text("[integer, 3, 64, 64]")
    expect(send(page)).to_contain_text("[[1.0, 1.0, 1.0]]")
    page.get_by_role("link", name="KServe").click()
    page.get_by_text("/v2/models/{model}/config", exact=True).click()
    page.get_by_role("textbox", name="model").fill("summing")
    page.get_by_role("button", name="Send").click()
    expect(region(page, "Answer")).to_contain_text("sequence_batching")
    assert all("sequence_batching" in output for output in run_snippets(page, tmp_path))
