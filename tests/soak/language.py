"""A tiny language model on `llama-server`, with the answers that the engine gives directly."""

import contextlib
import json
import math
import random
import time

import psutil
from soak.kinds import Kind, Variant

from bench import language_models
from harness.calls import Http, Refused
from harness.programs import Daemon
from harness.server import HOST, free_ports
from llm.engines import user

# With one slot and no reuse of prompts, the arithmetic is always the same, and so are the tokens.
FLAGS = ["--threads", "1", "--parallel", "1", "--cache-ram", "0"]
PROMPTS = ["Hello", "What is the capital of France?", "1 2 3", "z" * 200]
PATH = "/v1/chat/completions"


def request(prompt, **more):
    greedy = {"temperature": 0, "max_tokens": 12, "cache_prompt": False}
    return {"model": "tiny", "messages": user(prompt), **greedy, **more}


def say(client, prompt):
    return client.post(PATH, request(prompt))["choices"][0]["message"]["content"]


def variant(folder, width):
    weights, (port,) = language_models.tiny_gguf(folder, width), free_ports(1)
    command = [language_models.llama_server(), "--model", weights, "--host", HOST, "--port", port, *FLAGS]
    with Daemon(folder, command, lambda: say(Http(f"{HOST}:{port}"), "ready?"), {}):
        answers = {prompt: say(Http(f"{HOST}:{port}"), prompt) for prompt in PROMPTS}
    return Variant({"tiny.gguf": weights.read_bytes()}, answers)


def is_engine(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.name() == "llama-server"


class Language(Kind):
    name, steps = "tiny", ("chat", "stream", "leave_a_stream")
    settings = f"engine.args = {json.dumps(FLAGS)}"

    def __init__(self, folder):
        self.variants = [variant(folder / str(width), width) for width in (64, 128)]
        texts = {text for each in self.variants for text in each.answers.values()}
        assert len(texts) == 2 * len(PROMPTS), f"a wrong version or prompt would not show: {texts}"
        #: A request that began before this may end in a 503, or its stream in an error.
        self.recovered = 0.0

    def _ask(self, ask):
        began, prompt = time.monotonic(), random.choice(PROMPTS)

        def compare(got, answers):
            assert got == answers[prompt]

        try:
            self.check(lambda: ask(prompt), compare)
        except Refused as refusal:
            if began > self.recovered or refusal.args[0] not in (503, "in a stream"):
                raise

    def chat(self, client):
        self._ask(lambda prompt: say(client, prompt))

    def stream(self, client):
        def ask(prompt):
            lines = client.open(PATH, request(prompt, stream=True)).read().decode().splitlines()
            *chunks, last = [line.removeprefix("data: ") for line in lines if line.startswith("data: ")]
            if last != "[DONE]":
                raise Refused("in a stream", json.loads(last)["error"])
            return "".join(json.loads(chunk)["choices"][0]["delta"].get("content") or "" for chunk in chunks)

        self._ask(ask)

    def leave_a_stream(self, client):
        """The engine has one slot, so the other steps are answered only if this generation stops."""
        client.send(PATH, request("Hello", stream=True, max_tokens=8000))
        if random.random() < 0.7:
            client.connection.getresponse().readline()
        client.close()

    def kill_the_engine(self, server, wait):
        (engine,) = filter(is_engine, psutil.Process(server.pid).children())
        self.recovered = math.inf
        engine.kill()
        wait(lambda: not engine.is_running() and server.post(PATH, json=request("Hello")).ok, "a new engine")
        self.recovered = time.monotonic()
