"""Both forms of Azure's URL, against Microsoft's emulator."""

import base64

import pytest
from stores.samples import FLAGS, QUICK, padded

from harness import run
from harness.graphs import add_constant
from harness.stores import Azurite
from harness.traffic import amount, wait_for_amount

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def azurite(tmp_path_factory):
    with Azurite(tmp_path_factory.mktemp("azurite")) as store:
        store.put({"repo/m/1/model.onnx": add_constant(1), "lone.onnx": add_constant(5)})
        yield store


def tritons(azurite, key=None):
    variables = {"AZURE_STORAGE_ACCOUNT": azurite.account, "AZURE_STORAGE_KEY": key or azurite.key}
    return {**variables, "AZURE_STORAGE_ENDPOINT": azurite.endpoint}


def test_tritons_url_and_variables(start, env, azurite):
    url = f"as://{azurite.account}/models/repo"
    assert (
        amount(start("tritonserver", "--model-repository", url, *FLAGS, env=env(tritons(azurite))), "m") == 1
    )


def test_a_connection_string_and_a_new_version(start, env, azurite):
    text = f"AccountName={azurite.account};AccountKey={azurite.key};BlobEndpoint={azurite.endpoint};"
    azurite.put({"live/1/model.onnx": add_constant(1)})
    targets = ["azure://models/live", "azure://models/lone.onnx"]
    server = start("serve", *targets, *QUICK, env=env({"AZURE_STORAGE_CONNECTION_STRING": text}))
    assert amount(server, "lone") == 5
    azurite.put({"live/2/model.onnx": padded(2, 17 << 20)})
    wait_for_amount(server, "live", 2, 60)


def test_a_wrong_key_or_container_is_named(env, azurite):
    key = base64.b64encode(b"wrong").decode()
    refused = run("check", "azure://models/repo", env=env(tritons(azurite, key))).stderr
    assert "azure://models/repo: the store answered 403" in refused and key not in refused
    assert "ContainerNotFound" in run("check", "azure://absent/repo", env=env(tritons(azurite))).stderr


def test_a_rollouts_record_is_kept_in_a_container(start, env, azurite, repository, tmp_path):
    for version in (1, 2):
        repository.add("m", add_constant(version), version=version)
    (tmp_path / "settings.toml").write_text("[models.m]\nrollout = { stages = ['5%'], stable = 1 }")
    flags = ["--config", tmp_path / "settings.toml", f"--rollout-state=as://{azurite.account}/models/state"]
    first = start("serve", repository, *flags, *QUICK, env=env(tritons(azurite)))
    assert first.post("/_infermux/rollouts/m/promote").json()["stable"] == 2
    assert amount(start("serve", repository, *flags, *QUICK, env=env(tritons(azurite))), "m") == 2
