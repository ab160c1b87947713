"""Puts the stand-in engine on a server's PATH, and reads what it did."""

import json
import os
import shlex
import sys

import openai

from harness import ROOT, wait_until

STAND_IN = [sys.executable, "-S", str(ROOT / "tests/harness/stand_ins/engine.py")]
CONFIG = '{"architectures": ["LlamaForCausalLM"]}'
QUICK = "--poll-secs=0.05"


class StandIn:
    """`env` makes a server find it as `llama-server` and as `vllm`."""

    def __init__(self, folder):
        self.folder, self.journal = folder, folder / "journal"
        self.journal.touch()
        for name in ("llama-server", "vllm"):
            (folder / name).write_text(f'#!/bin/sh\nexec {shlex.join(STAND_IN)} "$@"\n')
            (folder / name).chmod(0o755)
        path = f"{folder}{os.pathsep}{os.environ['PATH']}"
        self.env = {"PATH": path, "ENGINE_JOURNAL": self.journal, "CONDA_PREFIX": None}

    def events(self, kind):
        lines = self.journal.read_text().split("\n")[:-1]
        return [event for event in map(json.loads, lines) if event["event"] == kind]

    def wait_for(self, kind, count=1):
        return wait_until(lambda: self.events(kind)[count - 1 :], what=f"{count} of {kind!r}")[0]

    def last_request(self):
        return json.loads(self.events("request")[-1]["text"])

    def release(self):
        """Lets the requests whose prompt is `wait` go on."""
        (self.folder / "release").touch()


def add_gguf(repository, name, words, version=1):
    """The version appears whole."""
    draft = repository.add(name, words.encode(), version=f".{version}", filename="q4.gguf") / f".{version}"
    draft.rename(draft.with_name(str(version)))


def add_folder(repository, name, words):
    return repository.add(name, files={"1/config.json": CONFIG, "1/model.safetensors": words})


def client(server, key="none"):
    http = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key=key, max_retries=0, http_client=http)


def user(content):
    return [{"role": "user", "content": content}]


def chat(server, model, content="hi", key="none", **options):
    """The answer, or with `stream` an iterator of its chunks."""
    return client(server, key).chat.completions.create(model=model, messages=user(content), **options)


def say(server, model, content="hi", **options):
    return chat(server, model, content, **options).choices[0].message.content


def text_of(chunks):
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices)
