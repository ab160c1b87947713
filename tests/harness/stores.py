"""Real object stores on loopback, and an environment that can reach no other."""

import base64
import email.utils
import hashlib
import hmac
import io
import json
import os
import uuid
from pathlib import Path

import requests

from harness.programs import Daemon, from_conda_forge, from_npm
from harness.server import HOST, free_ports

BUCKET, KEY_ID, SECRET = "models", "tester", "never-to-be-shown"


def isolated(home, **variables):
    """Changes to a server's environment: no credential of this machine's, and no metadata look-up."""
    prefixes = ("AWS_", "AZURE_", "GOOGLE_", "S3_", "HF_", "HUGGING_", "TRITON_", "STORAGE_", "XDG_")
    unset = {name: None for name in os.environ if name.startswith(prefixes)}
    off = {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true", "NO_PROXY": HOST}
    return {**unset, **off, "HOME": home, **variables}


def contents(value):
    """Bytes, from bytes, text or an ONNX graph."""
    if isinstance(value, str):
        return value.encode()
    return value if isinstance(value, bytes) else value.SerializeToString()


class SeaweedFS(Daemon):
    """An S3 server that checks signatures."""

    def __init__(self, folder):
        import boto3
        import botocore.config

        names = [
            f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
        ]
        ports = dict(zip(names, free_ports(len(names)), strict=True))
        self.address = f"{HOST}:{ports['s3.port']}"
        self.credentials = {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET}
        self.variables = {**self.credentials, "AWS_ENDPOINT_URL": f"http://{self.address}"}
        self.client = boto3.client(
            "s3",
            endpoint_url=f"http://{self.address}",
            aws_access_key_id=KEY_ID,
            aws_secret_access_key=SECRET,
            region_name="us-east-1",
            config=botocore.config.Config(proxies={}, retries={"total_max_attempts": 1}),
        )
        user = {"name": KEY_ID, "credentials": [{"accessKey": KEY_ID, "secretKey": SECRET}]}
        user["actions"] = ["Admin", "Read", "Write", "List"]
        (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
        command = [
            from_conda_forge("seaweedfs", "4.18", "weed"),
            *("server", "-s3", "-s3.config=s3.json", "-dir=.", f"-ip={HOST}", f"-ip.bind={HOST}"),
            *("-master.telemetry=false", "-master.peers=none", "-s3.port.iceberg=0"),
            *("-master.volumeSizeLimitMB=2048", "-volume.max=20", "-volume.minFreeSpace=1MiB"),
            *("-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"),
            *(f"-{name}={port}" for name, port in ports.items()),
        ]

        def takes_objects():
            if not self.client.list_buckets()["Buckets"]:
                self.client.create_bucket(Bucket=BUCKET)
            self.folder().put({"probe": bytes(4096)})
            return True

        self._ports = ports.values()
        env = {"AWS_EC2_METADATA_DISABLED": "true", "WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
        super().__init__(folder, command, takes_objects, env)

    def __exit__(self, *_):
        super().__exit__()
        for port in self._ports:
            for socket in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                socket.unlink()

    def folder(self):
        return Folder(self.client)


class Folder:
    """A new prefix in the one bucket, since a further bucket takes SeaweedFS many seconds."""

    def __init__(self, client):
        self.client, self.prefix = client, uuid.uuid4().hex[:8]
        self.path = f"{BUCKET}/{self.prefix}"
        self.url = f"s3://{self.path}"

    def put(self, objects):
        for key, value in objects.items():
            self.client.put_object(Bucket=BUCKET, Key=f"{self.prefix}/{key}", Body=contents(value))

    def put_in_parts(self, key, value):
        self.client.upload_fileobj(io.BytesIO(contents(value)), BUCKET, f"{self.prefix}/{key}")

    def delete(self, *keys):
        for key in keys:
            self.client.delete_object(Bucket=BUCKET, Key=f"{self.prefix}/{key}")


class Azurite(Daemon):
    """Microsoft's emulator of Blob Storage, with one account."""

    account, key = "tester", base64.b64encode(SECRET.encode()).decode()

    def __init__(self, folder):
        (port,) = free_ports(1)
        self.endpoint = f"http://{HOST}:{port}/{self.account}"
        command = [
            from_npm("azurite", "3.35.0", "azurite-blob"),
            *("--blobHost", HOST, "--blobPort", port, "--inMemoryPersistence", "--disableTelemetry"),
            *("--skipApiVersionCheck", "--silent"),
        ]
        accounts = {"AZURITE_ACCOUNTS": f"{self.account}:{self.key}"}
        super().__init__(folder, command, lambda: self._put("models", b"", restype="container"), accounts)

    def put(self, objects):
        """Into the container `models`."""
        for key, value in objects.items():
            self._put(f"models/{key}", contents(value))

    def _put(self, path, body, **query):
        headers = {
            "x-ms-blob-type": "BlockBlob",
            "x-ms-date": email.utils.formatdate(usegmt=True),
            "x-ms-version": "2021-08-06",
        }
        lines = [
            *("PUT", "", "", str(len(body) or ""), *[""] * 8),
            *(f"{name}:{value}" for name, value in headers.items()),
            f"/{self.account}/{self.account}/{path}",
            *(f"{name}:{value}" for name, value in query.items()),
        ]
        signature = hmac.digest(SECRET.encode(), "\n".join(lines).encode(), hashlib.sha256)
        headers["Authorization"] = f"SharedKey {self.account}:{base64.b64encode(signature).decode()}"
        with requests.Session() as session:
            session.trust_env = False
            answer = session.put(f"{self.endpoint}/{path}", body, params=query, headers=headers, timeout=30)
        answer.raise_for_status()
        return True
