"""Captured requests, and the commands and settings that read them."""

import json
import re
import stat

import numpy as np
from rollouts.trials import adds, body, infer
from security import keys

from harness import ROOT, inference, run, wait_until

EMBEDDED = "--onnx-engine=embedded"


def capture(site, **settings):
    settings = {"to": "captured", "share": "100%", **settings}
    site.configure("[models.m.capture]\n" + "".join(f"{key} = '{it}'\n" for key, it in settings.items()))


def samples(server, outcome):
    series = f'infermux_capture_samples_total{{model="m",outcome="{outcome}"}}'
    return int(re.search(re.escape(series) + r" (\d+)", server.get("/metrics").text)[1])


def lines(site):
    files = sorted((site.folder / "captured/m").iterdir())
    return [line for file in files for line in file.read_text().splitlines()]


def test_every_api_is_captured_without_keys_or_headers_and_flushed_at_the_end(site):
    capture(site)
    server = site.replica("--api-keys", keys.write(site.folder / "keys.toml", app={"scopes": ["infer"]}))
    headers = {**keys.bearer("app"), "x-private": "hush", "x-request-id": "outer"}
    server.post("/v2/models/m/infer", json={**body(2), "id": "own", "parameters": {"k": 3}}, headers=headers)
    server.post("/v1/models/m:predict", json={"instances": [[3] * 4]}, headers=headers)
    inference.infer(server.grpc_client(), "m", {"x": np.full((1, 4), 4, np.float32)}, headers=headers)
    assert server.post("/v2/models/m/infer", json={"inputs": []}, headers=headers).status_code == 400
    assert server.stop() == 0

    first, second, third = map(json.loads, lines(site))
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:.]+Z", first.pop("time"))
    assert first == {
        **{"infermux_capture": 1, "model": "m", "version": 1, "id": "own", "request_id": "outer"},
        **{"signature": "", "parameters": {"k": 3}, **body(2)},
        "outputs": [{"name": "y", "datatype": "FP32", "shape": [1, 4], "data": [3] * 4}],
    }
    assert [(each["request_id"], each["outputs"][0]["data"][0]) for each in (second, third)] == [
        ("outer", 4),
        ("outer", 5),
    ]
    assert second["id"] == "outer"
    assert not re.search(f"hush|{keys.secret('app')}", "".join(lines(site)))
    folder = site.folder / "captured/m"
    assert [stat.S_IMODE(each.stat().st_mode) for each in (folder, *folder.iterdir())] == [0o700, 0o600]


def test_a_destination_that_fails_costs_only_samples_and_the_size_is_limited(site):
    (site.folder / "captured").write_text("a file in the folder's place")
    capture(site, max_size="4KiB")
    server = site.replica()
    assert all(infer(server).ok for _ in range(5))
    wait_until(lambda: samples(server, "dropped") == 5)
    assert "capture: dropping samples" in server.log

    (site.folder / "captured").unlink()
    assert all(infer(server, x).ok for x in range(50))
    wait_until(lambda: samples(server, "written") == 50)
    assert 2048 < len("\n".join(lines(site))) < 4096
    assert json.loads(lines(site)[-1])["inputs"] == body(49)["inputs"]

    capture(site, share="10%")
    server.wait_for_log("applied new settings")
    assert all(infer(server).ok for _ in range(200))
    assert server.stop() == 0
    assert 4 < sum('"data":[0.0' in line for line in lines(site)) < 45


def test_captured_lines_gate_a_release_and_serve_as_golden_and_bench_requests(site, tmp_path):
    capture(site)
    server = site.replica()
    assert all(infer(server, x).ok for x in range(10))
    wait_until(lambda: samples(server, "written") == 10)
    kept = lines(site)
    file = tmp_path / "kept.jsonl"
    file.write_bytes(("\ufeff" + "\r\n\r\n".join(kept) + "\r\n" + kept[0][:50]).encode())
    (tmp_path / "near.onnx").write_bytes(adds(1.25).SerializeToString())

    def replay(*words):
        done = run("replay", *words, EMBEDDED, "--json", cwd=tmp_path)
        report = json.loads(done.stdout)
        return done.returncode, report["requests"], report["agreement"]

    assert replay("captured", site.repository) == replay(file, server.url) == (0, 10, 1)
    assert replay(file, "near.onnx") == (1, 10, 0)
    assert replay(file, "near.onnx", "--tolerance=0.3") == (0, 10, 1)
    assert replay(file, "near.onnx", "--relative-tolerance=0.1", "--min-agreement=80%") == (0, 10, 0.8)
    assert (
        "output     y, by tolerance: 10 differ"
        in run("replay", file, tmp_path / "near.onnx", EMBEDDED).stdout
    )
    sample = ROOT / "crates/core/rollout/tests/samples/capture-1.jsonl"
    (tmp_path / "empty").mkdir()
    for words, fragment in [
        (["empty", server.url], "holds no captured request"),
        (["settings.toml", server.url], "line 1"),
        ([file, server.url, "--outputs=z"], "no captured answer has an output 'z'"),
        ([sample, server.url, "--model=m"], "for both 'ranker' and 'tagger'"),
    ]:
        done = run("replay", *words, cwd=tmp_path)
        assert done.returncode == 1 and fragment in done.stderr, done

    (tmp_path / "all.jsonl").write_text("\n".join(kept))
    done = run("bench", "m", "-u", server.url, "-i", tmp_path / "all.jsonl", "-n20", "--warm-up=0")
    assert done.returncode == 0 and "not sent" not in done.stderr, done

    (tmp_path / "line.json").write_text(kept[3])
    golden = tmp_path / "golden.toml"
    golden.write_text(
        "".join(
            f"[[models.{it}.golden]]\ninputs = 'line.json'\noutputs = 'line.json'\n" for it in ("m", "near")
        )
    )
    done = run("check", site.repository, tmp_path / "near.onnx", "--config", golden, EMBEDDED, "--json")
    assert {each["name"]: each["state"] for each in json.loads(done.stdout)["models"]} == {
        "m": "ready",
        "near": "failed",
    }
