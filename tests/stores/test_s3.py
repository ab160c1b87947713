"""Every place that takes a path, against a real S3 server."""

import json
import time

import pytest
from stores.samples import FLAGS, QUICK, SUM_OF_PARTS, padded, with_external_data
from tfserving.client import Client, ReloadConfigRequest, refusal

from harness import run
from harness.configs import TENSORS, ensemble
from harness.graphs import add_constant
from harness.stores import KEY_ID, SECRET
from harness.traffic import amount, ready, steady_load, wait_for_amount


@pytest.fixture(scope="module")
def stored(seaweedfs):
    stored = seaweedfs.folder()
    graph, data = with_external_data(7, "weights/w.bin")
    stored.put(
        {
            "repo/a/1/model.onnx": add_constant(1),
            "repo/a/2/model.onnx": add_constant(2),
            "repo/both/config.pbtxt": ensemble("a", "parts"),
            "repo/both/1/": b"",
            "repo/parts/config.pbtxt": TENSORS,
            "repo/parts/1/model.py": SUM_OF_PARTS,
            "repo/parts/1/odd name #1+é%20.part": "10",
            "repo/parts/shared/more.part": "20",
            "repo-old/a/9/model.onnx": add_constant(9),
            "lone/net.onnx": graph,
            "lone/weights/w.bin": data,
            "settings.toml": "[models.a]\nversions.specific = [1]",
        }
    )
    return stored


def test_serve_takes_a_repository_a_file_and_its_settings(start, env, seaweedfs, stored):
    targets = [f"{stored.url}/repo/", f"{stored.url}/lone/net.onnx", f"--config={stored.url}/settings.toml"]
    server = start("serve", *targets, "--store-settle-secs=0", env=env(seaweedfs.variables))
    assert [amount(server, name) for name in ("a", "parts", "both", "net")] == [1, 30, 31, 7], server.log


def test_tritonserver_takes_tritons_url_and_credential_file(start, env, seaweedfs, stored, tmp_path):
    url = f"s3://{seaweedfs.address}/{stored.path}"
    entries = {"": {"key_id": "other", "secret_key": "other"}, url: {"key_id": KEY_ID, "secret_key": SECRET}}
    (tmp_path / "cloud.json").write_text(json.dumps({"s3": entries}))
    stored.put({"explicit/a/1/model.onnx": add_constant(1)})
    flags = [f"--model-repository={url}/explicit", "--model-control-mode=explicit", *FLAGS]
    server = start("tritonserver", *flags, env=env({"TRITON_CLOUD_CREDENTIAL_PATH": tmp_path / "cloud.json"}))
    stored.put({"explicit/late/1/model.onnx": add_constant(5)})
    client = server.http_client()
    assert [row["name"] for row in client.get_model_repository_index()] == ["a", "late"]
    client.load_model("late")
    assert (ready(server), amount(server, "late")) == ({"late"}, 5)


def test_tensorflow_model_server_takes_its_variables_and_a_clients_list(start, env, seaweedfs, stored):
    def entry(name, path):
        return {"name": name, "base_path": path, "model_platform": "tensorflow"}

    def reload(*entries):
        request = ReloadConfigRequest(config={"model_config_list": {"config": entries}})
        return Client(server.grpc_address).models.HandleReloadConfigRequest(request, 60)

    listed = f"name: 'a' base_path: '{stored.url}/repo/a' model_platform: 'tensorflow'"
    stored.put({"models.config": "model_config_list { config { " + listed + " } }"})
    variables = env(seaweedfs.credentials, S3_ENDPOINT=seaweedfs.address, S3_USE_HTTPS="0")
    flags = [f"--model_config_file={stored.url}/models.config", *FLAGS]
    server = start("tensorflow_model_server", *flags, env=variables)
    assert amount(server, "a") == 2
    old = entry("b", f"{stored.url}/repo-old/a")
    reload(old)
    assert (ready(server), amount(server, "b")) == ({"b"}, 9)
    assert "--store-allow s3://strangers" in refusal(reload, old, entry("c", "s3://strangers/c"))[1]
    assert amount(server, "b") == 9


def test_check_takes_urls_and_an_aws_profile(env, seaweedfs, stored, tmp_path):
    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws/credentials").write_text(
        f"[ml]\naws_access_key_id={KEY_ID}\naws_secret_access_key={SECRET}"
    )
    variables = env({"AWS_PROFILE": "ml", "AWS_ENDPOINT_URL": seaweedfs.variables["AWS_ENDPOINT_URL"]})
    targets = [f"{stored.url}/repo/a", f"{stored.url}/repo/both/config.pbtxt"]
    ended = run("check", *targets, *FLAGS, env=variables)
    assert ended.returncode == 0, ended.stderr
    assert "config.pbtxt: ok" in ended.stdout + ended.stderr


def test_versions_come_change_and_go_under_load(start, env, seaweedfs, stored):
    stored.put({"live/m/1/model.onnx": add_constant(1)})
    server = start("serve", f"{stored.url}/live", *QUICK, env=env(seaweedfs.variables))
    with steady_load(server, "/v2/models/m/infer"):
        # Both are large enough to come down in parts.
        stored.put_in_parts("live/m/2/model.onnx", padded(2, 20 << 20))
        wait_for_amount(server, "m", 2, 60)
        stored.put({"live/m/2/model.onnx": padded(3, 18 << 20)})
        wait_for_amount(server, "m", 3, 60)
        stored.put({"live/m/3/model.onnx": b"not a model"})
        server.wait_for_log("is not a whole ONNX model")
        stored.delete("live/m/3/model.onnx", "live/m/2/model.onnx")
        wait_for_amount(server, "m", 1)


def test_a_start_during_an_upload_of_code_waits_for_the_rest(start, env, seaweedfs):
    stored = seaweedfs.folder()
    stored.put({"m/config.pbtxt": TENSORS, "m/1/model.py": SUM_OF_PARTS, "m/1/a.part": "1"})
    server = start("serve", stored.url, "--settle-secs=5", *FLAGS, env=env(seaweedfs.variables), wait=None)
    for name in "bc":
        time.sleep(1.5)
        stored.put({f"m/1/{name}.part": "1"})
    server.wait_for("/v2/health/ready", 60)
    assert amount(server, "m") == 3 and server.log.count("loaded model=m ") == 1


def test_a_bad_url_stops_start_up_with_its_cause_and_no_secret(env, seaweedfs, stored):
    ports = ["--http-port=0", "--grpc-port=0", "--metrics-port=0"]
    wrong = {"AWS_SECRET_ACCESS_KEY": SECRET + "!"}
    for url, changes, cause in [
        ("s3://absent/m", {}, "s3://absent/m: the store answered 404 Not Found (NoSuchBucket)"),
        (f"{stored.url}/typo", {}, f"{stored.url}/typo: nothing is stored there"),
        (f"{stored.url}/repo", wrong, f"{stored.url}/repo: the store answered 403 Forbidden (Signature"),
        (f"s3://{KEY_ID}:{SECRET}@bucket/m", {}, "s3://***@bucket/m holds a query or a credential"),
        (f"{stored.url}/../x", {}, "is not a valid URL"),
    ]:
        ended = run("serve", url, *ports, "--log-level=trace", env=env(seaweedfs.variables, **changes))
        assert (ended.returncode, cause in ended.stderr, SECRET in ended.stderr) == (1, True, False), (
            ended.stderr
        )
    flags = ["--model_base_path=s3://absent/m", "--host=127.0.0.1", "--port=0", "--grpc_socket_path=socket"]
    variables = env(seaweedfs.variables)
    ended = run("tensorflow_model_server", *flags, env=variables, cwd=variables["HOME"])
    assert ended.returncode == 1 and "s3://absent/m: the store answered 404" in ended.stderr
