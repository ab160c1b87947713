"""`infermux bench`, against the real server and against one that does as each test says."""

import itertools
import json
import signal
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler
from xml.etree import ElementTree

import pytest

from harness import binary, run, wait_until
from harness.loopback import LoopbackServer

INPUTS = [
    {"name": "ids", "datatype": "INT64", "shape": [-1, -1]},
    {"name": "mask", "datatype": "BOOL", "shape": [-1, -1]},
    {"name": "scale", "datatype": "FP16", "shape": [2]},
    {"name": "text", "datatype": "BYTES", "shape": [1]},
]


class Scripted(BaseHTTPRequestHandler):
    """V2 with no extensions. `status` is given the number of each inference; the trial is 0."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", len(encoded := json.dumps(body).encode()))
        self.end_headers()
        self.wfile.write(encoded)

    def do_GET(self):
        self.answer(200, {"inputs": INPUTS})

    def do_POST(self):
        self.server.requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.server.headers = self.headers
        if status := self.server.status(next(self.server.turns)):
            self.answer(status, {"outputs": []} if status == 200 else {"error": "as scripted"})
        else:
            self.close_connection = True

    def log_message(self, *_):
        pass


@pytest.fixture
def scripted():
    with LoopbackServer(Scripted) as server:
        server.requests, server.turns, server.status = [], itertools.count(), lambda _: 200
        yield server


def bench(address, flags, model="model", status=0):
    done = run("bench", model, "--url", address, "--warm-up=0", "--json=-", *flags.split())
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout) if done.stdout else done.stderr


def sent(server, name):
    return [each for request in server.requests[1:] for each in request["inputs"] if each["name"] == name]


@pytest.mark.parametrize("protocol", ["json", "binary", "grpc"])
@pytest.mark.parametrize("loop", ["-c4", "-c4 --threads=2", "--rate=500", "--rate=500 --burst=7"])
def test_the_server_counts_what_the_report_does(echoes, protocol, loop):
    before = echoes.statistics("floats")["inference_count"]
    address = echoes.grpc_address if protocol == "grpc" else echoes.address
    report = bench(address, f"-p{protocol} -n50 --batch=3 {loop}", "floats")
    assert (report["requests"], report["answered"], report["protocol"]) == (50, 50, protocol)
    assert sum(counts["answered"] for counts in report["timeline"]) == 50
    wait_until(lambda: echoes.statistics("floats")["inference_count"] - before == 3 * 51, 5, "the count")


def test_binary_is_chosen_only_where_it_is_offered(echoes, scripted):
    assert bench(echoes.address, "-n1", "text")["protocol"] == "binary"
    assert bench(scripted.address, "-n1")["protocol"] == "json"


def test_inputs_keep_to_their_ranges_and_agree_in_length(scripted):
    ranges = "--length=2..5 --batch=1..2 --values=ids=-3..3 --values=scale=10..20 --values=text=4"
    report = bench(scripted.address, f"-c1 -n100 {ranges} --parameter=priority=2 --header=X-Team:blue")
    shapes = [tuple(ids["shape"]) for ids in sent(scripted, "ids")]
    assert set(shapes) == set(itertools.product([1, 2], [2, 3, 4, 5]))
    assert shapes == [tuple(mask["shape"]) for mask in sent(scripted, "mask")]
    assert {value for ids in sent(scripted, "ids") for value in ids["data"]} == set(range(-3, 4))
    assert all(10 <= value <= 20 for scale in sent(scripted, "scale") for value in scale["data"])
    assert {len(text["data"][0]) for text in sent(scripted, "text")} == {4}
    assert (scripted.requests[-1]["parameters"], scripted.headers["X-Team"]) == ({"priority": 2}, "blue")
    assert report["inputs"][0] == "ids INT64 [1..2, 2..5]"


def test_the_seed_decides_the_inputs(scripted):
    for seed in (1, 1, 2):
        bench(scripted.address, f"-c1 -n3 --shape=ids=2,1..9 --seed={seed}")
    first, again, other = (scripted.requests[start : start + 4] for start in (0, 4, 8))
    assert first == again != other


def test_the_lines_of_a_file_are_sent_in_turn(scripted, tmp_path):
    (tmp_path / "requests.jsonl").write_text('{"ids": [1]}\r\n\n{"ids": [[2, 3]]}\n')
    bench(scripted.address, f"-c1 -n3 --input={tmp_path}/requests.jsonl")
    assert [ids["data"] for ids in sent(scripted, "ids")] == [[1], [2, 3], [1]]


def test_refusals_errors_and_broken_connections_are_counted_apart(scripted):
    scripted.status = lambda turn: [200, 429, 503, 500, None][turn % 5]
    report = bench(scripted.address, "-c1 -n20", status=1)
    assert (report["answered"], report["refused"], report["errors"]) == (4, 8, 8)
    assert report["error_messages"]["500 Internal Server Error: as scripted"] == 4
    scripted.status = lambda _: 429
    report = bench(scripted.address, "-n5")
    assert (report["refused"], report["latency_ms"]) == (5, None)


def test_a_stall_shows_in_every_request_that_it_held_up(scripted):
    scripted.status = lambda turn: time.sleep(turn == 1) or 200
    report = bench(scripted.address, "-c1 --rate=100 --steady --duration=0.495 --latency-target=400ms")
    assert (report["answered"], report["on_time"]) == (50, 0)
    assert report["latency_ms"]["min"] > 500


def test_a_server_that_hangs_ends_the_run_in_timeouts(scripted):
    released = threading.Event()
    scripted.status = lambda turn: None if turn and released.wait() else 200
    report = bench(scripted.address, "-c2 --rate=100 --steady --duration=0.195 --timeout=1", status=1)
    released.set()
    assert report["error_messages"] == {"no answer within 1s, which `--timeout` sets": 20}


def test_an_interrupt_still_gives_a_report(scripted):
    command = [binary(), "bench", "model", "--url", scripted.address, "--warm-up=0", "-d600", "--rate=200"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        wait_until(lambda: len(scripted.requests) > 20)
        process.send_signal(signal.SIGINT)
        assert "Poisson arrivals at 200/s" in process.communicate(timeout=30)[0]


def test_the_plot_keeps_a_models_name_as_text(scripted, tmp_path):
    scripted.status = lambda turn: 200 if turn % 2 else 429
    bench(scripted.address, f"-c1 -n20 --latency-target=1s --plot={tmp_path}/plot.svg", "<b>&")
    texts = [each.text for each in ElementTree.parse(tmp_path / "plot.svg").findall("{*}text")]
    assert texts[0].startswith("<b>&: ")
    assert {"target", "answered", "refused"} <= set(texts)


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--values=z=1", 1, "no input `z`"),
        ("--values=x=0..3000000000", 1, "3000000000 is not a value of type INT32"),
        ("--length=0.5", 1, "whole numbers"),
        ("--length=-1..4", 1, "-1 is not a length"),
        ("--length=1000000000", 1, "more than 2 GiB"),
        ("--shape=x=1,2,3", 1, "a trial request failed: 400"),
        ("--length=9..1", 2, "rising range"),
        ("--rate=0", 2, "above 0"),
        ("--burst=4", 2, "--rate"),
        ("--input=[1] --length=3", 2, "cannot be used with"),
    ],
)
def test_flags_that_cannot_work_are_named(echoes, flags, status, message):
    assert message in bench(echoes.address, flags, "integers", status)
