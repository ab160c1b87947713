"""Profiles that assume a role or run a command, against mocks of S3 and STS."""

import json
import shlex

import pytest
from stores import mocks
from stores.samples import FLAGS

from harness import run
from harness.graphs import add_constant
from harness.stores import KEY_ID, SECRET

ROLE = f"role_arn = arn:aws:iam::1:role/{KEY_ID}"
BASE = f"[profile base]\naws_access_key_id = base\naws_secret_access_key = {SECRET}"


@pytest.fixture
def s3():
    with mocks.S3() as store:
        store.put({"m/1/model.onnx": add_constant(1)})
        yield store


@pytest.fixture
def check(env, s3, identity, tmp_path):
    """Checks the bucket as a profile of these lines, and returns the complaint, if there is one."""

    def check(*lines, **more):
        (tmp_path / "config").write_text("\n".join(["[profile ml]", *lines, BASE]))
        profile = {
            "AWS_PROFILE": "ml",
            "AWS_CONFIG_FILE": tmp_path / "config",
            "AWS_ENDPOINT_URL": s3.endpoint,
        }
        ended = run("check", s3.url, *FLAGS, env=env(identity.variables, **profile, **more))
        assert SECRET not in ended.stdout + ended.stderr
        return ended.stderr if ended.returncode else None

    return check


def test_a_chain_of_roles_is_assumed_once(check, s3, identity):
    settings = [
        "external_id = a&b",
        "role_session_name = ours",
        "duration_seconds = 900",
        "region = eu-west-3",
    ]
    middle = ["[profile middle]", "role_arn = arn:aws:iam::1:role/middle", "source_profile = base"]
    assert check(ROLE, "source_profile = middle", *settings, *middle) is None
    first, second = identity.requests
    assert "Credential=base/" in first["Authorization"] and "/eu-west-3/sts/" in first["Authorization"]
    assert "Credential=middle/" in second["Authorization"]
    assert [second[name] for name in ("ExternalId", "RoleSessionName", "DurationSeconds")] == [
        "a&b",
        "ours",
        "900",
    ]
    assert set(s3.regions_asked) == {"eu-west-3"}


def test_a_role_is_assumed_again_when_it_has_expired(check, s3, identity):
    identity.expiration = "2020-01-01T00:00:00.000Z"
    assert check(ROLE, "source_profile = base") is None
    assert len(identity.requests) == len(s3.requests) > 1


def test_a_role_from_a_token_file_or_the_instance(check, identity, tmp_path):
    (tmp_path / "token").write_text("jwt\n")
    assert check(ROLE, f"web_identity_token_file = {tmp_path}/token") is None
    assert (identity.requests[0]["WebIdentityToken"], identity.requests[0]["Authorization"]) == ("jwt", None)
    assert check(ROLE, "credential_source = Ec2InstanceMetadata") is None
    assert f"Credential={KEY_ID}/" in identity.requests[-1]["Authorization"]


def test_a_command_gives_the_credentials(check, tmp_path):
    printed = tmp_path / "what it prints"
    printed.write_text(json.dumps({"Version": 1, "AccessKeyId": KEY_ID, "SecretAccessKey": SECRET}))
    command = f"credential_process = cat {shlex.quote(str(printed))}"
    assert check(command) is None
    printed.write_text(json.dumps({"Version": SECRET}))
    assert "its credential_process printed no JSON" in check(command)
    assert "failed (exit status: 1)" in check(f"credential_process = cat {SECRET}")


def test_keys_in_the_environment_come_first(check, s3, identity):
    assert check(ROLE, "source_profile = base", **s3.credentials) is None and not identity.requests


def test_each_unusable_profile_is_named(check, identity):
    assert "'ml' is in a loop" in check(ROLE, "source_profile = ml")
    assert "'absent' has no access key" in check(ROLE, "source_profile = absent")
    assert "mfa_serial" in check(ROLE, "source_profile = base", "mfa_serial = 1")
    assert "export-credentials" in check("sso_session = work")
    identity.status = 403
    assert "STS answered 403 Forbidden (AccessDenied)" in check(ROLE, "source_profile = base")
