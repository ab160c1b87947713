"""Answers that fail halfway, grow old, or are files."""

import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from console import streams, zoo
from console.browser import in_both_browsers, region, run_snippets, save, send
from llm.engines import StandIn, add_gguf

HALTING = """sender = request.get_response_sender()
        for number in range(x.item()):
            sender.send(give(np.int32([number])))
        error = pb_utils.TritonError("it broke <b>here</b>")
        sender.send(pb_utils.InferenceResponse(error=error), pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)"""
NAMES_ERROR = """from triton_python_backend_utils import *

class TritonPythonModel:
    def execute(self, requests):
        for request in requests:
            answer = InferenceResponse([Tensor("error", request.inputs()[0].as_numpy())])
            request.get_response_sender().send(answer, TRITONSERVER_RESPONSE_COMPLETE_FINAL)
"""


@pytest.fixture(scope="module")
def server(module_start, module_repository, tmp_path_factory):
    decoupled = "model_transaction_policy { decoupled: true }"
    numbers = zoo.python_config("TYPE_INT32", "TYPE_INT32", decoupled)
    module_repository.add("halting", zoo.PYTHON % HALTING, numbers)
    texts = zoo.python_config("TYPE_STRING", "TYPE_STRING", decoupled)
    module_repository.add("checker", NAMES_ERROR, texts.replace('"y"', '"error"'))
    add_gguf(module_repository, "talker", "one two three")
    targets = [module_repository, "streams:Studio", "streams:legacy"]
    engine = StandIn(tmp_path_factory.mktemp("engine"))
    return module_start("serve", *targets, cwd=Path(__file__).parent, env=engine.env)


def open_api(visit, server, model, entry):
    page = visit(server.url, model=model)
    page.get_by_label("Entry point").select_option(entry)
    expect(page.locator(".snippet pre")).to_contain_text(f"/{entry}")
    return page


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def expect_status(answer, text, state):
    expect(answer.locator(".pill")).to_have_text(text)
    expect(answer.locator(".pill")).to_have_attribute("data-state", state)


def test_a_models_stream_that_raises_is_a_failure(server, visit):
    page = visit(server.url, model="halting")
    for count, status in [(2, "200, then failed"), (0, "500")]:
        page.get_by_role("textbox").fill(str(count))
        press(page, "Send")
        answer = region(page, "Answer")
        expect_status(answer, status, "failed")
        expect(answer.get_by_role("alert")).to_contain_text("it broke <b>here</b>")
        assert re.findall(r'"y":(\d)', answer.text_content()) == [str(it) for it in range(count)]

    page.get_by_role("textbox").fill("1")
    press(page, "Repeat for 10 s")
    expect(region(page, "Try it")).to_contain_text(re.compile(r"Stop(\d+) requests, \1 failed"))


def test_an_output_that_is_named_error_is_no_failure(server, visit):
    answer = send(visit(server.url, model="checker"))
    expect(answer).to_contain_text('"error":"hello"')
    expect_status(answer, "200", "ready")


@in_both_browsers
def test_a_services_stream_that_raises_is_a_failure(server, visit, tmp_path):
    for model, entry in [("Studio", "speak"), ("legacy", "recite")]:
        page, gate = open_api(visit, server, model, entry), tmp_path / entry
        page.get_by_role("textbox").fill(f"so far {gate} raise")
        press(page, "Send")
        answer = region(page, "Answer")
        expect(answer.locator(".code")).to_have_text("so far")
        assert answer.locator(".pill").get_attribute("data-state") is None
        gate.touch()
        expect_status(answer, "200, then failed", "failed")
        expect(answer.get_by_role("alert")).to_contain_text("closed before the answer was whole")
        expect(answer.locator(".code")).to_contain_text("so far")

        page.get_by_role("textbox").fill("at once raise")
        press(page, "Send")
        expect(answer).not_to_contain_text("so far")
        expect(answer.get_by_role("alert")).to_contain_text("closed before")


def test_a_services_error_event_is_a_failure(server, visit):
    answer = send(open_api(visit, server, "legacy", "announce"))
    expect_status(answer, "200, then failed", "failed")
    expect(answer.get_by_role("alert").locator("pre")).to_have_text("it broke")


def test_a_language_models_stream_that_fails_is_a_failure_in_each_api(server, visit):
    page = visit(server.url, model="talker")
    page.get_by_role("radio", name="KServe V2").check()
    page.get_by_role("textbox", name="text_input").fill("fail")
    page.get_by_role("textbox", name="stream", exact=True).fill("true")
    expect_status(send(page), "200, then failed", "failed")

    for path, prompt in [
        ("/v1/chat/completions", '"messages": [{"role": "user", "content": "fail"}]'),
        ("/v1/completions", '"prompt": "stop short"'),
    ]:
        operation = visit(server.url, "/docs#/models/talker").locator(".operation").filter(has_text=path)
        operation.evaluate("(it) => (it.open = true)")
        operation.get_by_role("textbox", name="Body").fill(f'{{{prompt}, "stream": false}}')
        expect(operation.locator(".snippet pre")).to_contain_text(
            re.compile(r'^curl http[\s\S]*"stream": false')
        )
        operation.get_by_role("textbox", name="Body").fill(f'{{{prompt}, "stream": true}}')
        expect(operation.locator(".snippet pre")).to_contain_text("curl -N ")
        press(operation, "Send")
        answer = region(operation, "Answer")
        expect_status(answer, "200, then failed", "failed")
        expect(answer.locator(".code")).to_contain_text('" one"')


def test_a_stream_that_is_stopped_says_so(server, visit, tmp_path):
    page = open_api(visit, server, "Studio", "speak")
    page.get_by_role("textbox").fill(f"so far {tmp_path / 'gate'}")
    press(page, "Send")
    expect(region(page, "Answer").locator(".code")).to_have_text("so far")
    press(page, "Stop")
    expect_status(region(page, "Answer"), "200, then stopped", "troubled")
    expect(page.get_by_role("button", name="Send")).to_be_focused()
    (tmp_path / "gate").touch()


def test_snippets_of_streams_do_not_buffer(server, visit, tmp_path):
    page = open_api(visit, server, "Studio", "echo")
    expect(page.locator(".snippet pre")).to_contain_text("curl http")
    page.get_by_label("Entry point").select_option("speak")
    expect(page.locator(".snippet pre")).to_contain_text("curl -N ")
    page = open_api(visit, server, "legacy", "recite")
    page.get_by_role("textbox").fill("café 東京")
    expect(page.locator(".snippet pre")).to_contain_text(re.compile(r"^curl -N [\s\S]*café"))
    assert list(run_snippets(page, tmp_path)) == ["café 東京 "] * 2
    expect(page.locator(".snippet pre")).to_contain_text("stream=True")

    page = visit(server.url, "/docs#/models/legacy")
    recite = page.locator(".operation").filter(has_text="/recite")
    recite.evaluate("(it) => (it.open = true)")
    expect(recite.locator(".snippet pre")).to_contain_text("curl -N ")


def test_an_answer_is_marked_as_old_after_an_edit_and_during_the_next_call(server, visit, tmp_path):
    page = open_api(visit, server, "Studio", "echo")
    text, answer = page.get_by_role("textbox"), region(page, "Answer")
    notice, content = answer.locator(".notice"), answer.locator(".content")
    text.fill("first")
    text.press("Control+Enter")
    expect(answer.locator(".code")).to_have_text("first")
    text.blur()
    expect(notice).to_be_hidden()
    expect(content).to_have_css("opacity", "1")

    text.fill(f"second {tmp_path / 'gate'}")
    expect(notice).to_have_text("Old answer: the input has changed since.")
    expect(content).to_have_css("opacity", "0.6")
    press(page, "Send")
    expect(notice).to_have_text("Old answer: a new one is on its way.")
    expect(answer.locator(".code")).to_have_text("first")

    # An answer that an edit overtakes is old as it comes.
    text.fill("third")
    (tmp_path / "gate").touch()
    expect(answer.locator(".code")).to_contain_text("second")
    expect(notice).to_have_text("Old answer: the input has changed since.")
    press(page, "Send")
    expect(answer.locator(".code")).to_have_text("third")
    expect(notice).to_be_hidden()


@in_both_browsers
def test_a_file_is_saved_under_its_name_and_type(server, visit, tmp_path):
    page = visit(server.url, model="Studio")
    for model, entry, given, name, content in [
        ("Studio", "report", "march.pdf", "march.pdf", streams.PDF),
        ("Studio", "report", "März + 5 & 東京.pdf", "März + 5 & 東京.pdf", streams.PDF),
        ("Studio", "report", "bare", "bare.pdf", streams.PDF),
        ("Studio", "sound", None, "answer.wav", streams.silence()),
        ("Studio", "untyped", None, "answer.pdf", streams.PDF),
        ("legacy", "printed", None, "answer.pdf", streams.PDF),
    ]:
        page.locator(".links").get_by_title(model, exact=True).click()
        expect(page.get_by_role("heading", level=1)).to_have_text(model)
        page.get_by_label("Entry point").select_option(entry)
        expect(page.locator(".snippet pre")).to_contain_text(f"/{entry}")
        if given:
            page.get_by_role("textbox").fill(given)
        answer = send(page)
        expect(answer.locator(".chosen .name")).to_have_text(name)
        file = save(answer.get_by_role("button", name="Save"), tmp_path)
        assert (file.name, file.read_bytes()) == (name, content)
