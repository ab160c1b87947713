"""The flags of `tensorflow_model_server`, and the files that they name."""

import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest
from tfserving.client import ClassificationRequest, Client, ReloadConfigRequest, refusal, tensor
from tfserving.exports import PETS

from harness import binary, free_ports, graphs, run, wait_until

COMMAND = "tensorflow_model_server"
ZEROS = {"x": tensor("FLOAT", [1, 4])}


@pytest.fixture
def models(repository):
    """Versions 1 to 3 of `a` and `b`, each of which adds its own number. They load at once."""
    for name in "ab":
        for version in (1, 2, 3):
            repository.add(name, graphs.add_constant(version), version=version)
    return repository


def entry(name, path, rest=""):
    return f'config {{ name: "{name}" base_path: "{path}" model_platform: "tensorflow" {rest} }}'


def write_config(folder, *entries):
    (folder / "draft").write_text(f"model_config_list {{ {' '.join(entries)} }}")
    return f"--model_config_file={(folder / 'draft').replace(folder / 'models.config')}"


def served(server, path):
    """The version that answers, or else the HTTP status."""
    answer = server.post(f"/v1/models/{path}:predict", json={"instances": [[0] * 4]})
    return answer.json()["predictions"][0][0] if answer.ok else answer.status_code


def test_policies_labels_and_edits(start, models, tmp_path):
    def a(stable, versions="versions: 1 versions: 2"):
        policy = f"model_version_policy {{ specific {{ {versions} }} }}"
        return entry("a", models / "a", f'{policy} version_labels {{ key: "stable" value: {stable} }}')

    bad = [entry("relative", "models/b"), entry("absent", tmp_path / "absent")]
    flags = [write_config(tmp_path, a(1), *bad), "--model_config_file_poll_wait_seconds=0.1"]
    server = start(COMMAND, *flags, wait="live")
    assert [served(server, path) for path in ("a/labels/stable", "a", "a/versions/3")] == [1, 2, 404]
    assert server.get("/v2/health/ready").status_code != 200
    server.wait_for_log("absolute path")

    write_config(
        tmp_path, *bad, a(3, "versions: 3"), entry("b", models / "b", "model_version_policy { all {} }")
    )
    seen = []
    wait_until(lambda: seen.append(served(server, "a/labels/stable")) or seen[-1] == 3)
    assert set(seen) <= {1, 3}
    wait_until(lambda: served(server, "b/versions/1") == 1)

    def states():
        return [(s["version"], s["state"]) for s in server.get("/v1/models/a").json()["model_version_status"]]

    wait_until(lambda: states() == [("3", "AVAILABLE"), ("2", "END"), ("1", "END")])

    write_config(tmp_path, "config { nmae: 1 }")
    server.wait_for_log("did you mean `name`")
    assert served(server, "a") == 3
    write_config(tmp_path, entry("b", models / "b"))
    wait_until(lambda: served(server, "a") == 404)
    server.wait_for("/v2/health/ready")


def test_a_client_replaces_the_model_list(start, models):
    server = start(COMMAND, "--model_name=a", f"--model_base_path={models}/a")
    reload = Client(server.grpc_address).models.HandleReloadConfigRequest

    def request(**paths):
        entries = [{"name": n, "base_path": str(p), "model_platform": "tensorflow"} for n, p in paths.items()]
        return ReloadConfigRequest(config={"model_config_list": {"config": entries}})

    assert reload(request(b=models / "b"), 30).status.error_code == 0
    assert (served(server, "a"), served(server, "b")) == (404, 3)
    code, message = refusal(reload, request(c=models / "c", a=models / "a"), 30)
    assert (code, served(server, "a")) == ("UNKNOWN", 3)
    assert "did not become available" in message
    assert str(models) not in message
    assert reload(request(c=models / "c", a=models / "a", b=models / "b"), 30).status.error_code == 0
    assert (served(server, "c"), served(server, "b")) == (404, 3)
    (models / "d.keras").write_bytes(b"PK")
    assert "model.export" in refusal(reload, request(d=models / "d.keras"), 30)[1]
    assert refusal(reload, ReloadConfigRequest(), 30)[0] == "INVALID_ARGUMENT"


def test_serve_does_not_let_a_client_replace_its_models(start, models):
    reload = Client(start("serve", models).grpc_address).models.HandleReloadConfigRequest
    assert (
        refusal(reload, ReloadConfigRequest(config={"model_config_list": {}}), 30)[0] == "PERMISSION_DENIED"
    )


def test_a_link_named_after_the_peer_takes_a_real_command_line(start, models, tmp_path):
    (tmp_path / COMMAND).symlink_to(binary())
    (tmp_path / "monitoring").write_text('prometheus_config { enable: true path: "/metrics" }')
    server = start(
        COMMAND,
        *("--model_name=b", "--model_name", "a", f"--model_base_path={models}/a", "--model_config_file="),
        *("--rest_api_enable_cors_support", "--enable_serialization_as_tensor_content=true"),
        *("--enable_batching=false", "--rest_api_num_threads=48", "--rest_api_timeout=5", "--verbose", "2"),
        *("--tensorflow_inter_op_parallelism", "-1", "-enable_model_warmup=false"),
        f"--grpc_socket_path={tmp_path}/grpc.sock",
        "--grpc_channel_arguments=grpc.max_receive_message_length=1000,grpc.so_reuseport=0",
        f"--monitoring_config_file={tmp_path}/monitoring",
        executable=tmp_path / COMMAND,
    )
    assert server.get("/v1/models/a").headers["Access-Control-Allow-Origin"] == "*"
    assert ':tensorflow:serving:request_count{model_name="a",status="OK"} 1' in server.get("/metrics").text
    assert server.get("/v1/other").status_code == 400
    client = Client(f"unix:{tmp_path}/grpc.sock")
    assert client.predict("a", ZEROS).outputs["y"].tensor_content == b"\0\0\x40\x40" * 4
    assert (
        refusal(client.predict, "a", {"x": tensor("FLOAT", [1], float_val=[0] * 300)})[0]
        == "RESOURCE_EXHAUSTED"
    )
    health = client.channel.unary_unary("/grpc.health.v1.Health/Check")
    assert health(b"\n\x11PredictionService", 30) == b"\x08\x01"
    for words in (
        "--rest_api_num_threads has no",
        "rest_api_timeout_in_ms`?",
        "--verbose",
        "-enable_model_warmup is ignored; a flag starts with two dashes",
        "so_reuseport has no",
    ):
        assert words in server.log
    assert "Exporting HTTP/REST API" in server.log


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--model_base_path="], "--model_base_path or --model_config_file"),
        (["--model_base_path=models/a"], "absolute path"),
        (["--model_base_path=hdfs://127.0.0.1/a"], "hdfs:// URLs are not supported"),
        (["--batching_parameters_file=/dev/null"], "--enable_batching"),
        (["--model_config_file=/no/such/file"], "cannot read /no/such/file"),
        (["--use_alts_credentials"], "--ssl_config_file"),
        (["--port=0"], "--grpc_socket_path"),
        (
            [f"--tensorflow_{kind}_parallelism=1" for kind in ("session", "intra_op", "inter_op")],
            "give it alone",
        ),
    ],
)
def test_a_command_line_that_cannot_work(flags, words):
    done = run(COMMAND, "--host=127.0.0.1", "--model_base_path=/models/a", *flags, timeout=20)
    assert done.returncode != 0
    assert words in done.stderr


def test_a_load_that_finally_fails_at_start_ends_the_process(repository):
    folder = repository.add("broken", b"not a model")
    retries = ["--max_num_load_retries=2", "--load_retry_interval_micros=1000"]
    done = run(
        COMMAND, "--host=127.0.0.1", f"--port={free_ports(1)[0]}", f"--model_base_path={folder}", *retries
    )
    assert (done.returncode, done.stderr.count("failed to load")) == (255, 3), done.stderr


def test_grpc_behind_mutual_tls(start, models, tmp_path):
    subject = [
        "-subj",
        "/CN=test",
        "-addext",
        "subjectAltName=IP:127.0.0.1",
        "-addext",
        "basicConstraints=CA:false",
    ]
    make = [
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:P-256",
        "-nodes",
        *subject,
    ]
    subprocess.run([*make, "-keyout", "key", "-out", "cert"], cwd=tmp_path, check=True, capture_output=True)
    key, cert = ((tmp_path / name).read_text() for name in ("key", "cert"))
    fields = {"server_key": key, "server_cert": cert, "custom_ca": cert, "client_verify": True}
    (tmp_path / "ssl").write_text("".join(f"{name}: {json.dumps(value)}\n" for name, value in fields.items()))
    server = start(
        COMMAND, "--model_name=a", f"--model_base_path={models}/a", f"--ssl_config_file={tmp_path}/ssl"
    )

    known = grpc.ssl_channel_credentials(cert.encode(), key.encode(), cert.encode())
    assert Client(server.grpc_address, known).predict("a", ZEROS).outputs["y"].float_val == [3] * 4
    for stranger in (
        Client(server.grpc_address, grpc.ssl_channel_credentials(cert.encode())),
        Client(server.grpc_address),
    ):
        assert refusal(stranger.predict, "a", ZEROS)[0] == "UNAVAILABLE"
    assert refusal(Client(server.address).predict, "a", ZEROS)[0] == "UNIMPLEMENTED"
    assert served(server, "a") == 3


def seen(server, name, rows):
    return server.post(f"/v1/models/{name}:predict", json={"signature_name": "seen", "instances": rows})


def test_batches_are_filled_to_an_allowed_size_and_padded(start, exports, tmp_path):
    (tmp_path / "batching").write_text(
        """max_batch_size { value: 4 } batch_timeout_micros { value: 1000000 } num_batch_threads { value: 2 }
        allowed_batch_sizes: [3, 4] pad_variable_length_inputs: true"""
    )
    flags = ["--enable_batching", f"--batching_parameters_file={tmp_path}/batching"]
    server = start(COMMAND, "--model_name=m", f"--model_base_path={exports}/shapes", *flags)
    with ThreadPoolExecutor(2) as pool:
        short, long = pool.map(lambda rows: seen(server, "m", rows).json(), [[[7]], [[1, 2, 3]]])
    assert short == {"predictions": [{"rows": 3, "x": [7, 7, 7]}]}
    assert long == {"predictions": [{"rows": 3, "x": [1, 2, 3]}]}
    too_many = seen(server, "m", [[1]] * 5)
    assert too_many.status_code == 400
    assert "is larger than maximum input batch size" in too_many.text


def test_per_model_batching_and_the_method_name_check(start, exports, tmp_path):
    shutil.copytree(exports / "shapes", tmp_path / "batched")
    (tmp_path / "batched/1/batching_params.pbtxt").write_text(
        "max_batch_size { value: 8 } allowed_batch_sizes: 8"
    )
    (tmp_path / "session").write_text("graph_options { rewrite_options { disable_meta_optimizer: true } }")
    paths = {"batched": tmp_path / "batched", "plain": exports / "shapes", "pets": exports / "pets"}
    server = start(
        COMMAND,
        write_config(tmp_path, *(entry(name, path) for name, path in paths.items())),
        *(
            "--enable_batching",
            "--enable_per_model_batching_parameters",
            "--enable_signature_method_name_check",
        ),
        *("--tensorflow_intra_op_parallelism=1", f"--tensorflow_session_config_file={tmp_path}/session"),
    )
    assert [seen(server, name, [[1]]).json()["predictions"][0]["rows"] for name in ("batched", "plain")] == [
        8,
        1,
    ]
    answer = server.post("/v1/models/pets:classify", json={"examples": PETS})
    assert answer.status_code == 400
    assert "method_name to be tensorflow/serving/classify" in answer.text


@pytest.mark.parametrize("by", ["flag", "platform file"])
def test_tags_choose_a_graph_of_a_tensorflow_1_export(start, exports, tmp_path, by):
    adapter = "[type.googleapis.com/tensorflow.serving.SavedModelBundleSourceAdapterConfig]"
    bundle = '{ legacy_config { saved_model_tags: ["serve", "edge"] } }'
    (tmp_path / "platform").write_text(
        f'platform_configs {{ key: "tensorflow" value {{ source_adapter_config {{ {adapter} {bundle} }} }} }}'
    )
    flag = "--saved_model_tags=edge,serve" if by == "flag" else f"--platform_config_file={tmp_path}/platform"
    server = start(COMMAND, f"--model_base_path={exports}/tagged", flag)

    def predict(**body):
        return server.post("/v1/models/default:predict", json=body).json()

    assert predict(instances=["bird", "fish"]) == {"predictions": [12, 9]}
    assert "sparse or composite" in predict(instances=[1], signature_name="sparse")["error"]


def test_a_base_path_that_is_a_version_folder_is_explained(start, repository):
    folder = repository.add("m", b"", filename="saved_model.pb")
    server = start(COMMAND, f"--model_base_path={folder}/1", wait=None)
    server.wait_for_log("this is a version folder")


def test_many_small_examples_take_little_memory(start, exports):
    server = start(COMMAND, f"--model_base_path={exports}/pets")

    def peak_megabytes():
        return int(Path(f"/proc/{server.pid}/status").read_text().split("VmHWM:")[1].split()[0]) // 1024

    before, count = peak_megabytes(), 300_000
    answer = server.post("/v1/models/default:classify", json={"examples": [{"a": 1}] * count})
    assert "is required" in answer.text
    request = ClassificationRequest(model_spec={"name": "default"})
    examples = request.input.example_list.examples
    examples.add().features.feature["a"].int64_list.value.append(1)
    examples.extend([examples[0]] * count)
    assert "is required" in refusal(Client(server.grpc_address).prediction.Classify, request, 30)[1]
    assert peak_megabytes() - before < 150
