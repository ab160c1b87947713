"""OpenAI's routes, and `infer` and `bench`, on the stand-in engine."""

import http.client
import json
import subprocess

import openai
import pytest
from security import keys

from harness import binary, run, wait_until
from harness.graphs import add_constant
from llm.engines import add_gguf, chat, client, say, text_of, user
from observing.samples import request_counts, total

CHAT = "/v1/chat/completions"


def test_chat_and_completions_answer_under_the_models_name(server):
    answer = chat(server, "small@1")
    assert (answer.model, answer.choices[0].message.content) == ("small", " one two three")
    assert answer.extra == {"kept": True}
    completions = client(server).completions
    assert completions.create(model="large", prompt="x", max_tokens=2).choices[0].text == " a b"
    chunks = list(completions.create(model="small", prompt="x", stream=True))
    assert [chunk.choices[0].text for chunk in chunks] == [" one", " two", " three", ""]
    assert [model.id for model in client(server).models.list()] == ["large", "small"]
    assert client(server).models.retrieve("small").id == "small"
    assert server.get("/openai/v1/models/small").json()["id"] == "small"
    assert CHAT in server.get("/openapi.json").json()["paths"] and CHAT in server.log


def test_a_stream_has_its_usage_only_if_asked(server):
    plain = list(chat(server, "small", stream=True))
    assert text_of(plain) == " one two three" and all(chunk.choices for chunk in plain)
    assert {chunk.model for chunk in plain} == {"small"}
    *_, last = chat(server, "small", stream=True, stream_options={"include_usage": True})
    assert last.usage.completion_tokens == 3
    raw = server.post(CHAT, json={"model": "small", "messages": user("hi"), "stream": True})
    assert raw.headers["content-type"] == "text/event-stream" and raw.text.count("[DONE]") == 1
    assert raw.text.endswith("data: [DONE]\n\n")


def test_unknown_fields_reach_the_engine_as_they_were_written(server, shared_engine):
    fields = (
        '"tools":[{"function": {"url": "http://a.invalid"}}],"seed":123456789012345678901234567890,"x":1.10'
    )
    long = json.dumps(user("word " * 100_000))
    assert server.post(CHAT, data=f'{{"model":"large","model":"small",{fields},"messages":{long}}}').ok
    text = shared_engine.events("request")[-1]["text"]
    assert fields in text and text.count('"model"') == 1


def test_errors_keep_their_status_and_lose_their_paths(server, module_repository):
    with pytest.raises(openai.BadRequestError, match=r"too long for q4\.gguf") as refused:
        say(server, "small", "refuse")
    assert str(module_repository) not in refused.value.message
    with pytest.raises(openai.BadRequestError, match="too long"):
        chat(server, "small", "refuse", stream=True)
    with pytest.raises(openai.NotFoundError):
        say(server, "absent")
    for body, words in [
        ("[", "not a JSON object"),
        ('{"messages": []}', "names no model"),
        ('{"model": "small", "stream": "yes"}', "`stream` must be"),
        ('{"model": "small", "stream": true, "stream_options": 1}', "`stream_options`"),
    ]:
        answer = server.post(CHAT, data=body)
        assert answer.status_code == 400 and words in answer.json()["error"]["message"]
    assert server.get(CHAT).status_code == 405
    assert "only generates text" in server.post("/v1/embeddings", json={"model": "small", "input": "a"}).text


@pytest.mark.parametrize(("prompt", "words"), [("fail", "cannot read q4.gguf"), ("stop short", "broke off")])
def test_a_stream_that_fails_never_passes_for_a_whole_one(server, prompt, words):
    stream = chat(server, "small", prompt, stream=True)
    assert text_of([next(stream)]) == " one"
    with pytest.raises(openai.APIError, match=words):
        next(stream)


def test_media_urls_are_refused_unless_allowed(serve, repository, engine):
    for name in ("closed", "open"):
        add_gguf(repository, name, "seen")
    repository.add("tensors", add_constant(1))
    server = serve("--onnx-engine=embedded", settings="models.open.engine.allow_media_urls = true")

    def image(url):
        return [{"type": "image_url", "image_url": {"url": url}}]

    before = engine.events("request")
    with pytest.raises(openai.BadRequestError, match="allow_media_urls"):
        say(server, "closed", image("http://pictures.invalid/a.png"))
    assert engine.events("request") == before
    assert say(server, "closed", image("data:image/png;base64,AAAA")) == " seen"
    assert say(server, "open", image("http://pictures.invalid/a.png")) == " seen"
    with pytest.raises(openai.BadRequestError, match="not a language model"):
        say(server, "tensors")


def test_chunks_come_at_once_the_queue_is_bounded_and_leaving_stops_the_engine(serve, repository, engine):
    add_gguf(repository, "m", "one two")
    server = serve(settings="models.m.engine.max_requests = 2")
    stream = chat(server, "m", "wait", stream=True)
    assert text_of([next(stream)]) == " one"
    whole = http.client.HTTPConnection(server.address)
    whole.request("POST", CHAT, json.dumps({"messages": user("wait")}))
    engine.wait_for("request", 3)

    with pytest.raises(openai.RateLimitError, match="max_requests"):
        say(server, "m")
    assert total(server, "infermux_engine_requests") == 2
    stream.close()
    whole.close()
    engine.wait_for("client left", 2)
    wait_until(lambda: total(server, "infermux_engine_requests") == 0)
    assert say(server, "m") == " one two"
    wanted = {("m", "1", "openai", code): count for code, count in [("200", 1), ("429", 1), ("499", 2)]}
    wait_until(lambda: +request_counts(server) == wanted)
    assert total(server, "infermux_tokens_total", direction="output") == 3


def test_tokens_are_counted_by_key_and_keys_reach_only_their_models(serve, repository, tmp_path):
    add_gguf(repository, "m", "one two three")
    scopes = {"scopes": ["infer"]}
    server_keys = {"ann": scopes, "bob": scopes, "monitor": {"scopes": ["read"]}}
    file = keys.write(tmp_path / "keys.toml", **server_keys, eve={**scopes, "models": ["other"]})
    server = serve("--api-keys", file)
    say(server, "m", "four words to count", key=keys.secret("ann"))
    list(chat(server, "m", "two words", key=keys.secret("bob"), stream=True))
    with pytest.raises(openai.PermissionDeniedError):
        say(server, "m", key=keys.secret("eve"))
    with pytest.raises(openai.AuthenticationError):
        say(server, "m")

    server.session.headers.update(keys.bearer("monitor"))

    def tokens(key, direction):
        return total(server, "infermux_tokens_total", model="m", key=key, direction=direction)

    assert [tokens(key, way) for key in ("ann", "bob") for way in ("input", "output")] == [4, 3, 2, 3]
    assert total(server, "infermux_time_to_first_token_seconds_count", model="m") == 1
    assert total(server, "infermux_time_between_tokens_seconds_count", model="m") == 2


def test_infer_holds_a_conversation(server, shared_engine):
    command = [binary(), "infer", "small", "-u", server.url, "--chat", "first", "--chat", "-"]
    command += ["--parameter", "max_tokens=2"]
    ended = subprocess.run(command, input="\nsecond\n", capture_output=True, text=True, check=True)
    assert ended.stdout == " one two\n" * 2
    assert [it["content"] for it in shared_engine.last_request()["messages"]] == [
        "first",
        " one two",
        "second",
    ]
    for prompt, words in [("refuse", "too long"), ("stop short", "broke off")]:
        failed = run("infer", "small", "-u", server.url, "--chat", prompt)
        assert failed.returncode == 1 and words in failed.stderr


def test_infers_timeout_bounds_a_silence_and_not_the_whole_answer(server):
    words = ["infer", "small", "-u", server.url, "--chat", "dawdle"]
    whole = run(*words, "--timeout=2")
    assert (whole.returncode, whole.stdout) == (0, " one two three\n")
    assert "no answer within 200ms" in run(*words, "--timeout=0.2").stderr


def test_bench_reports_tokens_and_their_times(server):
    flags = ["small", "-u", server.url, "-n", 6, "-c", 2, "--warm-up", 0]
    report = json.loads(run("bench", *flags, "--chat", "hi", "--json", "-").stdout)
    assert (report["answered"], report["output_tokens"]) == (6, 18)
    assert 0 < report["time_to_first_token_ms"]["p50"] <= report["latency_ms"]["p50"]
    assert report["time_between_tokens_ms"]["max"] < report["latency_ms"]["max"]
    mixed = run("bench", *flags, "--chat", "hi", "--chat", "stop short")
    assert mixed.returncode == 1 and "Tokens    9," in mixed.stdout and "Errors    3" in mixed.stdout


def test_sagemakers_invocations_take_chat_and_generate(serve, repository):
    add_gguf(repository, "m", "one two")
    server = serve("--allow-sagemaker")
    answer = server.post("/invocations", json={"model": "any", "messages": user("hi")}).json()
    assert (answer["model"], answer["choices"][0]["message"]["content"]) == ("m", " one two")
    assert server.post("/invocations", json={"prompt": "hi", "stream": True}).text.endswith("[DONE]\n\n")
    assert server.post("/invocations", json={"text_input": "hi"}).json()["text_output"] == "hi one two"
