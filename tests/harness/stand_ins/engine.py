"""Stands in for a language model's engine. It takes the address flags of `llama-server` and of `vllm`.

Its model is a file, or a folder's `model.safetensors`, that holds the words to answer with. The prompt
chooses how it behaves. It records all that happens in the file that `ENGINE_JOURNAL` names.
"""

import contextlib
import fcntl
import json
import os
import select
import socketserver
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler
from pathlib import Path

ARGUMENTS = sys.argv[1:]
JOURNAL = Path(os.environ["ENGINE_JOURNAL"])
SLOTS = threading.Semaphore(1 if "--one-slot" in ARGUMENTS else 1000)


def flag(*names):
    return next((ARGUMENTS[ARGUMENTS.index(name) + 1] for name in names if name in ARGUMENTS), None)


def record(event, **details):
    with JOURNAL.open("a") as journal:
        journal.write(json.dumps({"event": event, "pid": os.getpid(), **details}) + "\n")


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    is_healthy = True

    def log_message(self, *_):
        pass

    def answer(self, status, body):
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def event(self, body):
        data = f"data: {body if isinstance(body, str) else json.dumps(body)}\n\n".encode()
        # Cut in two, as a network might.
        for piece in (data[:9], data[9:]):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))

    def wait_for_release(self):
        while not JOURNAL.with_name("release").exists():
            if select.select([self.connection], [], [], 0.01)[0]:
                record("client left")
                raise ConnectionError

    def do_GET(self):
        self.answer(200 if Handler.is_healthy else 503, {})

    def do_POST(self):
        text = self.rfile.read(int(self.headers["Content-Length"])).decode()
        request, is_chat = json.loads(text), "chat" in self.path
        prompt = request["messages"][-1]["content"] if is_chat else request["prompt"]
        if self.headers["Authorization"] != f"Bearer {os.environ['LLAMA_API_KEY']}":
            return self.answer(401, {"error": "wrong key"})
        if request["model"] != (flag("--alias", "--served-model-name") or MODEL):
            return self.answer(404, {"detail": "no such model"})
        if WORDS == ["mute"] or not Handler.is_healthy:
            return self.answer(500, {"error": {"message": "it cannot generate"}})
        record("request", prompt=prompt, text=text, path=self.path)
        if prompt == "refuse":
            return self.answer(400, {"error": {"message": f"too long for {MODEL}"}})
        if prompt == "sicken":
            Handler.is_healthy = False
            return self.answer(500, {"error": {"message": "its core has died"}})
        with contextlib.suppress(ConnectionError), SLOTS:
            if prompt == "deadlock":
                threading.Event().wait()
            while prompt == "compute" and not JOURNAL.with_name("release").exists():
                pass
            self.generate(request, prompt, is_chat)

    def generate(self, request, prompt, is_chat):
        words = [f" {word}" for word in WORDS[: request.get("max_tokens")]]
        usage = {"prompt_tokens": len(str(prompt).split()), "completion_tokens": len(words)}
        indexes = range(request.get("n", 1))
        common = {"id": "1", "model": request["model"], "extra": {"kept": True}}

        def choice(index, text, reason, key):
            content = {key: {"role": "assistant", "content": text}} if is_chat else {"text": text}
            logprobs = {"token_logprobs": [-0.5]} if request.get("logprobs") and text else None
            return {"index": index, "finish_reason": reason, "logprobs": logprobs, **content}

        if not request.get("stream"):
            if prompt == "wait":
                self.wait_for_release()
            choices = [choice(index, "".join(words), "stop", "message") for index in indexes]
            return self.answer(200, {**common, "choices": choices, "usage": usage})
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for place, word in enumerate(words):
            for index in indexes:
                self.event({**common, "choices": [choice(index, word, None, "delta")]})
            if place == 0 and prompt == "wait":
                self.wait_for_release()
            if prompt == "die":
                os._exit(3)
            if prompt == "fail":
                self.event({"error": {"message": f"cannot read {MODEL}"}})
            if prompt == "dawdle":
                time.sleep(0.8)
            if prompt in ("fail", "stop short"):
                return self.wfile.write(b"0\r\n\r\n")
        for index in indexes:
            self.event({**common, "choices": [choice(index, "", "stop", "delta")]})
        if request.get("stream_options", {}).get("include_usage"):
            self.event({**common, "choices": [], "usage": usage})
        self.event("[DONE]")
        self.wfile.write(b"0\r\n\r\n")


MODEL = flag("--model", "serve")
weights = Path(MODEL, "model.safetensors") if Path(MODEL).is_dir() else Path(MODEL)
WORDS = weights.read_text().split() if weights.exists() else ["from", "the", "hub"]
if WORDS == ["broken"]:
    sys.exit("the weights are not valid")
if "--exclusive" in ARGUMENTS:
    gpu = JOURNAL.with_name("gpu").open("w")
    try:
        fcntl.flock(gpu, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        print("CUDA error: out of memory", flush=True)
        sys.exit("exiting")
child = subprocess.Popen(["sleep", "600"])
names = ("LLAMA_API_KEY", "VLLM_API_KEY", "CUDA_VISIBLE_DEVICES", "EXTRA")
record("start", arguments=ARGUMENTS, child=child.pid, env={name: os.environ.get(name) for name in names})
print("the stand-in is listening", file=sys.stderr)
socketserver.ThreadingMixIn.daemon_threads, socketserver.TCPServer.request_queue_size = True, 64
if port := flag("--port"):
    socketserver.ThreadingTCPServer(("127.0.0.1", int(port)), Handler).serve_forever()
socketserver.ThreadingUnixStreamServer(flag("--uds", "--host"), Handler).serve_forever()
