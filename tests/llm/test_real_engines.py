"""`llama-server` and `transformers serve`: a tiny model, and in the slow tier a real one."""

import json
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import psutil
import pytest

from bench import language_models
from harness import CACHE, wait_until
from llm.engines import QUICK, chat, client, say, text_of
from observing.samples import total

QUESTION = "What is the capital of France?"
GREEDY = {"temperature": 0, "max_tokens": 12}


@pytest.fixture
def serve_real(start, tmp_path):
    def serve(target, name, *flags, **engine):
        settings = tmp_path / "settings.toml"
        lines = [f"{key} = {json.dumps(value)}" for key, value in engine.items()]
        settings.write_text("\n".join([f"[models.{json.dumps(name)}.engine]", *lines]))
        path = f"{language_models.llama_server().parent}{os.pathsep}{os.environ['PATH']}"
        env = {"PATH": path, "OMP_NUM_THREADS": 1}
        return start("serve", target, "--config", settings, *flags, env=env, timeout=300)

    return serve


def test_llama_server_streams_refuses_and_stops_for_a_client_that_leaves(serve_real, tmp_path):
    server = serve_real(language_models.tiny_gguf(tmp_path), "tiny", args=["--threads", "1"])
    whole = chat(server, "tiny", **GREEDY)
    text = whole.choices[0].message.content
    assert (whole.model, whole.usage.completion_tokens) == ("tiny", 12) and len(text) > 6
    assert text_of(chat(server, "tiny", stream=True, **GREEDY)) == text
    assert total(server, "infermux_tokens_total", direction="output") == 24
    assert total(server, "infermux_tokens_total", direction="input") == 2 * whole.usage.prompt_tokens

    completion = client(server).completions.create(model="tiny", prompt="abc", **GREEDY)
    asked = {"return_num_output_tokens": True, "return_cumulative_logprob": True}
    answer = server.post("/v2/models/tiny/generate", json={"text_input": "abc", **GREEDY, **asked}).json()
    assert (answer["text_output"], answer["num_output_tokens"]) == ("abc" + completion.choices[0].text, 12)
    assert answer["cumulative_logprob"] < 0
    with pytest.raises(openai.BadRequestError, match="context size"):
        say(server, "tiny", "x" * 9000)

    stream = chat(server, "tiny", stream=True, n=1, max_tokens=8000)
    next(stream)
    stream.close()
    server.wait_for_log("cancel task")


@pytest.mark.slow
def test_smollm_on_transformers_serve_from_the_hub(serve_real):
    program = str(Path(sys.executable).with_name("transformers"))
    command = [program, "serve", "{model}", "--host", "127.0.0.1", "--port", "{port}", "--dtype", "float32"]
    name = language_models.SMOLLM
    server = serve_real(
        f"hf://{name}", name.split("/")[1], "--store-cache-dir", CACHE / "hub", command=command
    )
    whole = chat(server, name, QUESTION, **GREEDY)
    assert whole.model == "SmolLM2-135M-Instruct" and "Paris" in whole.choices[0].message.content
    assert text_of(chat(server, name, QUESTION, stream=True, **GREEDY)) == whole.choices[0].message.content
    assert total(server, "infermux_tokens_total", direction="input") == 2 * whole.usage.prompt_tokens
    body = {"text_input": "The capital of France is", **GREEDY}
    assert "Paris" in server.post(f"/v2/models/{whole.model}/generate", json=body).json()["text_output"]


@pytest.mark.slow
def test_smollm_on_llama_server_is_swapped_under_load(serve_real, repository):
    weights = language_models.smollm_gguf()
    repository.add("smol", weights, filename="smol.gguf")
    server = serve_real(repository, "smol", QUICK, args=["--threads", "1", "--ctx-size", "1024"])
    assert "Paris" in say(server, "smol", QUESTION, **GREEDY)
    (old,) = psutil.Process(server.pid).children()
    stop, answers = threading.Event(), []

    def ask(streams):
        while not stop.is_set():
            answer = chat(server, "smol", QUESTION, stream=streams, **GREEDY)
            answers.append(text_of(answer) if streams else answer.choices[0].message.content)

    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(ask, streams) for streams in (True, True, False)]
        try:
            wait_until(lambda: len(answers) >= 3, 120)
            repository.add("smol", weights, version=2, filename="smol.gguf")
            wait_until(lambda: not old.is_running(), 120, "the old engine to stop")
            count = len(answers)
            wait_until(lambda: len(answers) >= count + 3, 120)
        finally:
            stop.set()
    assert [each.exception() for each in clients] == [None] * 3
    assert all("Paris" in answer for answer in answers)
    assert total(server, "infermux_requests_total", version="2", code="200") >= 3
