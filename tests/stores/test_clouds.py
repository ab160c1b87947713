"""What each cloud does in its own way, against mocks. Each metadata service is a mock too."""

import gzip
import json
from itertools import groupby

import pytest
from stores import mocks
from stores.samples import FLAGS, QUICK, padded

from harness import run
from harness.configs import ensemble
from harness.graphs import add_constant
from harness.stores import SECRET, contents
from harness.traffic import amount, wait_for_amount


def without_credentials(store, identity):
    endpoints = {
        mocks.S3: {"AWS_ENDPOINT_URL": store.endpoint},
        mocks.Google: {"GOOGLE_BASE_URL": store.endpoint},
        mocks.Azure: {"AZURE_STORAGE_ACCOUNT": "tester", "AZURE_STORAGE_ENDPOINT": store.endpoint},
    }
    return {**endpoints[type(store)], **identity.variables}


@pytest.mark.parametrize("cloud", mocks.CLOUDS)
def test_with_no_credentials_a_bucket_is_read_unsigned_or_else_as_the_instance(start, env, identity, cloud):
    with mocks.CLOUDS[cloud]() as store:
        store.put({"m/1/model.onnx": add_constant(1)})
        is_signed, store.admits = store.admits, lambda authorization: authorization is None
        variables = env(without_credentials(store, identity))
        server = start("serve", store.url, *QUICK, env=variables)
        assert amount(server, "m") == 1 and not identity.requests

        store.admits = is_signed
        store.put({"m/2/model.onnx": add_constant(2)})
        wait_for_amount(server, "m", 2)
        server.close()

        identity.status = 403
        refused = run("check", store.url, *FLAGS, env=variables).stderr
        assert "without credentials the store answered 403" in refused and SECRET not in refused


def test_a_container_that_is_hidden_from_strangers_is_not_taken_for_absent(env, identity):
    with mocks.Azure() as store:
        store.put({"net.onnx": add_constant(1)})
        answer = store.answer
        store.answer = lambda request, *rest: (
            answer(request, *rest) if request.headers["Authorization"] else (404, {}, b"")
        )
        variables = env(without_credentials(store, identity))
        assert run("check", f"{store.url}/net.onnx", *FLAGS, env=variables).returncode == 0


@pytest.mark.parametrize("in_file", [False, True])
def test_a_user_assigned_identity_is_asked_for_by_its_id(env, identity, tmp_path, in_file):
    entry = {"account_str": "tester", "auth_type": "managed_identity", "client_id": "ours"}
    (tmp_path / "triton.json").write_text(json.dumps({"as": {"": entry}}))
    given = {"AZURE_STORAGE_AUTH_TYPE": "managed_identity", "AZURE_STORAGE_CLIENT_ID": "ours"}
    given = {"TRITON_CLOUD_CREDENTIAL_PATH": tmp_path / "triton.json"} if in_file else given
    with mocks.Azure() as store:
        store.put({"m/1/model.onnx": add_constant(1)})
        others = {"AZURE_STORAGE_KEY": "b2xk", "AZURE_CLIENT_ID": "another"}
        variables = env(without_credentials(store, identity), **given, **others)
        assert run("check", "as://tester/models", *FLAGS, env=variables).returncode == 0
    assert [request["client_id"] for request in identity.requests] == ["ours"]


def test_an_empty_data_lake_folder_is_an_ensembles_version(start, env):
    with mocks.Azure() as store:
        store.put({"r/a/1/model.onnx": add_constant(1), "r/twice/config.pbtxt": ensemble("a", "a")})
        store.folders = {"r", "r/a", "r/a/1", "r/twice", "r/twice/1"}
        assert amount(start("serve", f"{store.url}/r", *QUICK, env=env(store.variables)), "twice") == 2


def test_gzip_encoded_objects_are_decoded_and_cached(start, env, google):
    # The second is large enough to come in parts.
    files = {"r/a/1/model.onnx": add_constant(1), "r/a/2/model.onnx": padded(2, 17 << 20)}
    files |= {
        "r/a/config.pbtxt": "version_policy { all {} }",
        "settings.toml": "[models.a]\nlabels.stable = 1",
    }
    google.put({key: gzip.compress(contents(value), 0) for key, value in files.items()})
    google.gzipped = set(files)
    words = ("serve", f"{google.url}/r", f"--config={google.url}/settings.toml", *FLAGS)
    for _ in ("from the store", "from the cache"):
        server = start(*words, env=env(google.variables))
        assert (amount(server, "a"), amount(server, "a", 2)) == (1, 2)
        server.close()
        google.meddle = lambda kind, key: 503


@pytest.mark.parametrize("status", [301, 400])
def test_a_bucket_in_another_region_is_followed_there(start, env, status):
    with mocks.S3() as store:
        store.put({"r/m/1/model.onnx": add_constant(1)})
        store.region, store.misdirected = "eu-west-3", status
        variables = env(store.variables, AWS_DEFAULT_REGION="us-west-2", AWS_REGION="ap-south-1")
        assert amount(start("serve", "s3://models//r//", *QUICK, env=variables), "m") == 1
        assert [region for region, _ in groupby(store.regions_asked)] == ["us-west-2", "eu-west-3"]
