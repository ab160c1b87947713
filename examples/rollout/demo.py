"""Three replicas under load reject a wrong, a slow and a failing version, and promote a good one.

    pip install numpy
    python examples/rollout/demo.py

It takes under a minute, in a temporary folder. `infermux` must be on the PATH, or named by INFERMUX_BIN.
"""

import json
import os
import random
import re
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, build_opener

HERE = Path(__file__).resolve().parent
INFERMUX = os.environ.get("INFERMUX_BIN") or "infermux"
OPENER = build_opener(ProxyHandler({}))
#: What each new version is, and its changed line.
VERSIONS = {
    2: ("gives wrong answers", "PRICE_PER_SQUARE_METRE = 400"),
    3: ("is slow", "SECONDS_OF_WORK = 0.05"),
    4: ("fails for large flats", "LARGEST_AREA = 180"),
    5: ("is good", "LARGEST_AREA = 2000"),
}


def call(url: str, body: object = None) -> Any:
    with OPENER.open(url, json.dumps(body).encode() if body else None, timeout=30) as answer:
        return json.load(answer)


def wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 100
    while time.monotonic() < deadline:
        with suppress(OSError):
            if condition():
                return
        time.sleep(0.05)
    raise SystemExit("a replica did not get there in 100 seconds")


def status(url: str) -> Any:
    return call(f"{url}/_infermux/rollouts/price")


def infermux(*words: str) -> None:
    print(f"$ infermux {' '.join(words)}", flush=True)
    subprocess.run([INFERMUX, *words], check=False)


@contextmanager
def replicas(count: int) -> Iterator[list[str]]:
    """Yields their URLs, once they serve."""
    with ExitStack() as stack:
        urls = []
        for _ in range(count):
            with socket.create_server(("127.0.0.1", 0)) as free:
                port = free.getsockname()[1]
            flags = ["--config=settings.toml", "--state=state", "--poll-secs=0.2", "--drain-delay-secs=0"]
            flags += [f"--{api}-port={port}" for api in ("http", "grpc", "metrics")]
            log = stack.enter_context(open(f"{port}.log", "w"))
            server = subprocess.Popen([INFERMUX, "serve", "models", *flags], stdout=log, stderr=log)
            stack.enter_context(server)
            stack.callback(server.terminate)
            urls.append(f"http://127.0.0.1:{port}")
        wait_until(lambda: all(status(url)["stable"] for url in urls))
        yield urls


@contextmanager
def clients(urls: list[str]) -> Iterator[None]:
    """Sends requests to every replica, and at the end says which versions answered."""
    answers: list[str] = []
    stop = threading.Event()

    def client(url: str) -> None:
        while not stop.is_set():
            area = {"name": "area", "datatype": "FP32", "shape": [1], "data": [random.randint(20, 200)]}
            try:
                answer = call(f"{url}/v2/models/price/infer", {"inputs": [area]})
                answers.append(f"from version {answer['model_version']}")
            except OSError:
                answers.append("failures")

    threads = [threading.Thread(target=client, args=(url,)) for url in urls]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    print("Clients got", ", ".join(f"{count} {what}" for what, count in Counter(answers).items()), flush=True)


def upload(version: int, line: str) -> None:
    """A version that is renamed into place loads at once."""
    draft, name = Path("models/price/.draft"), line.split()[0]
    draft.mkdir(parents=True)
    (draft / "model.py").write_text(re.sub(f"{name} = .*", line, (HERE / "model.py").read_text()))
    draft.rename(f"models/price/{version}")


def try_version(version: int, urls: list[str]) -> None:
    what, line = VERSIONS[version]
    print(f"\nUploading version {version}, which {what}", flush=True)
    with clients(urls):
        upload(version, line)
        wait_until(lambda: all(it["candidate"] == version and it["decided"] for it in map(status, urls)))
    infermux("rollout", "status", "price", f"--url={urls[0]}")


def main() -> None:
    upload(1, "LARGEST_AREA = 1000")
    shutil.copy(HERE / "config.pbtxt", "models/price")
    shutil.copy(HERE / "settings.toml", ".")
    with replicas(3) as urls:
        for version in (2, 3, 4):
            try_version(version, urls)
    print("\nRestarting every replica", flush=True)
    with replicas(3) as urls:
        print(f"Version {status(urls[0])['stable']} is still the stable one", flush=True)
        try_version(5, urls)

    print("\nThe captured requests would have stopped version 2 before it was uploaded", flush=True)
    shutil.copytree("models", "release", ignore=shutil.ignore_patterns("3", "4", "5"))
    infermux("replay", "captured", "release", "--workers=1")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main()
