"""Keys, certificates and refusals, against a mock."""

import base64
import json
import ssl

import trustme
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from stores import mocks
from stores.samples import FLAGS

from harness import run
from harness.graphs import add_constant
from harness.server import HOST
from harness.stores import KEY_ID, SECRET


def test_a_google_service_account_signs_its_own_token(env, google, tmp_path):
    key = rsa.generate_private_key(65537, 2048)
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    account = {"type": "service_account", "private_key_id": "1", "client_email": "tester@example.invalid"}
    path = tmp_path / "account.json"
    path.write_text(json.dumps({**account, "private_key": key.private_bytes(*form).decode()}))

    def is_signed(authorization):
        claims, signature = authorization.removeprefix("Bearer ").encode().rsplit(b".", 1)
        signature = base64.urlsafe_b64decode(signature + b"==")
        key.public_key().verify(signature, claims, padding.PKCS1v15(), hashes.SHA256())
        return True

    google.admits = is_signed
    google.put({"m/1/model.onnx": add_constant(1)})
    variables = env(google.variables, GOOGLE_BEARER_TOKEN=None, GOOGLE_APPLICATION_CREDENTIALS=path)
    assert run("check", google.url, *FLAGS, env=variables).returncode == 0

    # The key itself in place of its path, and a file of the wrong shape.
    path.write_text(json.dumps(SECRET))
    for value in (json.dumps({"private_key": SECRET}), path):
        ended = run("check", google.url, env={**variables, "GOOGLE_APPLICATION_CREDENTIALS": value})
        assert "check GOOGLE_APPLICATION_CREDENTIALS" in ended.stderr and SECRET not in ended.stderr


def test_an_s3_servers_certificate_is_checked(env, tmp_path):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(HOST).configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with mocks.Google(tls) as store:
        store.admits = lambda authorization: f"Credential={KEY_ID}/" in authorization
        store.put({"m/1/model.onnx": add_constant(1)})

        def check(**more):
            variables = env({"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET + "\n"}, **more)
            return run("check", f"s3://{store.endpoint}/models", *FLAGS, env=variables)

        assert "invalid peer certificate" in check().stderr and not store.requests
        assert check(AWS_CA_BUNDLE=tmp_path / "ca.pem").returncode == 0
        assert check(S3_VERIFY_SSL="0").returncode == 0


def test_a_refusal_that_quotes_the_token_is_not_repeated(env, google):
    ended = run("check", google.url, env=env(google.variables, GOOGLE_BEARER_TOKEN="hunter2"))
    assert "gs://models: the store answered 403 Forbidden (AccessDenied)" in ended.stderr
    assert "hunter2" not in ended.stdout + ended.stderr
