"""What the commands print, and how they refuse."""

import json
import re
import subprocess

import numpy as np
import pytest

from harness import ROOT, Server, binary, run, wait_until
from harness.graphs import add_constant, add_sub, identity, model, node, value

ENGINE = "--onnx-engine=embedded"
ANY_PORTS = ("--http-port=0", "--grpc-port=0", "--metrics-port=0")
ODD = 'it\'s $(an) `odd` "name"'


def paste(log):
    command = re.search(r"Try it:\n  (.*)\n", log)[1]
    pasted = subprocess.run(["sh", "-c", command], capture_output=True, text=True, check=True, timeout=30)
    return json.loads(pasted.stdout)


@pytest.mark.parametrize(
    ("name", "graph", "shape"),
    [
        ("pair", add_sub(np.int64), [1, 4]),
        ("text", identity(object, ("n",)), [1]),
        ("image", identity(shape=("n", 3, "height", "width")), [1, 3, 224, 224]),
        pytest.param("large", identity(shape=(1, 3, 640, 640)), [1, 3, 640, 640], marks=pytest.mark.slow),
        (ODD, model([node("Not", [ODD], ["y"])], [value(ODD, bool)], [value("y", bool)]), [1, 4]),
    ],
    ids=["pair", "text", "image", "large", "odd"],
)
def test_the_printed_request_works_when_pasted(start, repository, name, graph, shape):
    repository.add(name, graph)
    server = start("serve", repository, ENGINE)
    server.wait_for_log("Try it")
    assert re.search(rf"{re.escape(name)} +1 +ready +embedded", server.log)
    answer = paste(server.log)
    assert (answer["model_name"], answer["outputs"][0]["shape"]) == (name, shape)


def test_port_zero_is_any_free_port(repository, tmp_path):
    repository.add("m", add_constant(1))
    output = tmp_path / "output"
    with output.open("w") as file:
        process = subprocess.Popen(
            [binary(), "serve", repository, ENGINE, *ANY_PORTS], stdout=file, stderr=file
        )
    try:
        wait_until(lambda: "Try it" in output.read_text())
        ports = re.findall(
            r"^(?:HTTP|gRPC|Metrics) .*127\.0\.0\.1:([1-9]\d*)", output.read_text(), re.MULTILINE
        )
        assert len(set(ports)) == 3
        assert paste(output.read_text())["outputs"][0]["data"] == [2] * 4
    finally:
        process.kill()
        process.wait()


def test_serve_exits_if_it_has_nothing_to_serve(repository, tmp_path):
    def complaint(*args):
        ended = run("serve", *args, ENGINE, *ANY_PORTS)
        assert ended.returncode == 1
        return ended.stdout + ended.stderr

    assert "no models were found" in complaint(repository)
    assert f"cannot read {tmp_path}/absent" in complaint(tmp_path / "absent")
    assert "ftp:// URLs are not supported" in complaint("ftp://127.0.0.1/models")
    (tmp_path / "net.h5").write_bytes(b"x")
    assert "model.export" in complaint(tmp_path / "net.h5")
    (tmp_path / "settings.toml").write_text("[models.m]\nlables = {}")
    assert "settings.toml:2: unknown field `lables`" in complaint(
        repository, "--config", tmp_path / "settings.toml"
    )


def test_check_says_what_would_be_served_or_what_is_wrong(repository):
    folder = repository.add("m", add_constant(1), "max_batch_size: 8")
    good = run("check", repository, folder / "config.pbtxt", ENGINE)
    assert good.returncode == 0
    assert "config.pbtxt: ok" in good.stdout
    assert re.search(r"m +1 +ready", good.stdout)

    repository.add("m", b"junk", version=2)
    assert run("check", repository, ENGINE).returncode == 1
    repository.add("m", config="\nmax_batch_sise: 8")
    for target in (repository, folder / "config.pbtxt"):
        bad = run("check", target, ENGINE)
        assert bad.returncode == 1
        assert f"{folder}/config.pbtxt:2:1" in bad.stdout + bad.stderr


def documented_flags(state):
    page = (ROOT / "docs/reference/compatibility.md").read_text()
    section = page.split("## Triton: flags")[1].split("\n## ")[0]
    rows = (line.split("|") for line in section.splitlines() if line.startswith("| `--"))
    flags = [flag for row in rows if row[2].strip() == state for flag in re.findall(r"--[\w-]+", row[1])]
    assert flags
    return flags


def test_a_link_named_tritonserver_takes_tritons_flags_and_names_those_that_do_nothing(repository, tmp_path):
    repository.add("m", add_constant(1))
    link = tmp_path / "tritonserver"
    link.symlink_to(binary())
    inert = documented_flags("warns")
    flags = [
        *("--model-repo", repository, "--id=first", "--id", "last", "--allow-sagemaker=false", ENGINE),
        *("--backend-config=default-max-batch-size=9", "--backend-config=python,shm-default-byte-size=1"),
        *(f"{flag}=1" for flag in inert),
    ]
    with Server("tritonserver", *flags, executable=link) as server:
        assert server.get("/v2").json()["name"] == "last"
        assert server.get("/v2/models/m/config").json()["max_batch_size"] == 9
        for flag in (*inert, "--backend-config=python,shm-default-byte-size"):
            assert f"{flag} has no effect" in server.log


@pytest.mark.parametrize(
    "flag",
    [
        "--cache-config=redis,host=localhost",
        "--trace-config=mode=zipkin",
        "--load-model=m",
        "--grpc-use-ssl=true",
        "--no-such-flag=1",
    ],
)
def test_a_flag_that_cannot_be_honoured_is_refused_by_name(repository, flag):
    hosts = ("--http-address=127.0.0.1", "--grpc-address=127.0.0.1")
    ended = run("tritonserver", "--model-repository", repository, *hosts, *ANY_PORTS, flag, timeout=10)
    assert ended.returncode != 0
    assert flag.split("=")[0] in ended.stderr
