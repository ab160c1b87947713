"""Stand-ins for the clouds' stores and the Hugging Face hub, which record requests and can misbehave."""

import base64
import contextlib
import gzip
import hashlib
import json
import time
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

from harness.loopback import LoopbackServer
from harness.stores import KEY_ID, SECRET, contents

PAGE = 50


class Mock:
    """`requests` has each one's kind and key. `meddle(kind, key)` may return a status or other contents.

    The next download of a key in `trickles` comes a byte at a time.
    """

    def __init__(self, tls=None):
        self.objects, self.requests, self.meddle = {}, [], lambda kind, key: None
        self.trickles, mock = set(), self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                url, self.trickles = urlsplit(self.path), False
                status, headers, body = mock.answer(self, unquote(url.path), dict(parse_qsl(url.query)))
                self.send_response(status)
                for name, value in {"Content-Length": len(body), **headers}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                with contextlib.suppress(ConnectionError):
                    while self.trickles and body:
                        self.wfile.write(body[:1])
                        body = body[1:]
                        time.sleep(0.25)
                    self.wfile.write(b"" if self.command == "HEAD" else body)

            do_HEAD = do_POST = do_PUT = do_GET

            def log_message(self, *_):
                pass

        self.server = LoopbackServer(Handler, tls)
        self.endpoint = self.server.url

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        """Refuses connections, until `resume`."""
        self.server.server_close()

    def resume(self):
        self.server = LoopbackServer(self.server.RequestHandlerClass, port=self.server.server_port)

    def put(self, objects):
        self.objects = {**self.objects, **{key: contents(value) for key, value in objects.items()}}

    def downloads(self):
        return [key for kind, key in self.requests if kind == "GET"]

    def note(self, kind, key):
        self.requests.append((kind, key))
        return self.meddle(kind, key)

    def send(self, request, key, headers):
        meddled = self.note(request.command, key)
        if isinstance(meddled, int) or key not in self.objects:
            return meddled or 404, {}, b""
        body, request.trickles = self.objects[key], key in self.trickles
        self.trickles.discard(key)
        first, last = map(int, request.headers.get("Range", f"bytes=0-{len(body) - 1}")[6:].split("-", 1))
        headers = {**headers(body), "Content-Length": last + 1 - first}
        if is_part := "Range" in request.headers:
            headers["Content-Range"] = f"bytes {first}-{last}/{len(body)}"
        return 206 if is_part else 200, headers, (meddled or body)[first : last + 1]


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return base64.b64encode((crc ^ 0xFFFFFFFF).to_bytes(4)).decode()


class Google(Mock):
    """The XML API of one bucket, `models`. `sizes` has what to list in place of an object's true size.

    The keys in `gzipped` have that Content-Encoding, and are decoded for a client that does not accept it.
    """

    url = "gs://models"

    def __init__(self, tls=None):
        super().__init__(tls)
        self.sizes, self.admits = {}, lambda authorization: authorization == f"Bearer {SECRET}"
        self.gzipped = set()
        self.variables = {"STORAGE_EMULATOR_HOST": self.endpoint, "GOOGLE_BEARER_TOKEN": SECRET}

    def answer(self, request, path, query):
        if not self.admits(request.headers["Authorization"]):
            quoted = request.headers["Authorization"]
            return 403, {}, f"<Error><Code>AccessDenied</Code><Details>{quoted}</Details></Error>".encode()
        if "list-type" in query:
            return self._list(query.get("prefix", ""), int(query.get("continuation-token", 0)))
        key = path.removeprefix("/models/")
        if key not in self.gzipped:
            return self.send(request, key, self._headers)
        stored = {"x-goog-stored-content-encoding": "gzip"}
        if "gzip" not in request.headers.get("Accept-Encoding", ""):
            return 200, stored, gzip.decompress(self.objects[key])
        return self.send(
            request, key, lambda body: {**self._headers(body), **stored, "Content-Encoding": "gzip"}
        )

    def _headers(self, body):
        # Python is too slow to sum a large object.
        checksum = {"x-goog-hash": f"crc32c={crc32c(body)}"} if len(body) < 10_000 else {}
        modified = "Thu, 01 Jan 2026 00:00:00 GMT"
        return {"ETag": self._etag(body), "Last-Modified": modified, "x-goog-generation": 1, **checksum}

    def _etag(self, body):
        return f'"{hashlib.md5(body).hexdigest()}"'

    def _list(self, prefix, start):
        if meddled := self.note("LIST", prefix):
            return (meddled, {}, b"") if isinstance(meddled, int) else (200, {}, meddled)
        found = sorted(item for item in self.objects.items() if item[0].startswith(prefix))
        entries = "".join(
            f"<Contents><Key>{escape(key)}</Key><LastModified>2026-01-01T00:00:00Z</LastModified>"
            f"<ETag>{self._etag(body)}</ETag><Size>{self.sizes.get(key, len(body))}</Size></Contents>"
            for key, body in found[start : start + PAGE]
        )
        more = f"<NextContinuationToken>{start + PAGE}</NextContinuationToken>" * (len(found) > start + PAGE)
        return 200, {}, f"<ListBucketResult>{entries}{more}</ListBucketResult>".encode()


class S3(Google):
    """The same API, under S3's signatures, of which only the key's id and the region are checked."""

    url = "s3://models"

    def __init__(self, tls=None):
        super().__init__(tls)
        self.admits = lambda authorization: f"Credential={KEY_ID}/" in (authorization or "")
        self.credentials = {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET}
        self.variables = {**self.credentials, "AWS_ENDPOINT_URL": self.endpoint}
        self.region, self.misdirected, self.regions_asked = None, 301, []

    def answer(self, request, path, query):
        if signed := request.headers["Authorization"]:
            self.regions_asked.append(signed.split("/")[2])
            if self.region not in (None, self.regions_asked[-1]):
                return self.misdirected, {"x-amz-bucket-region": self.region}, b""
        return super().answer(request, path, query)


class Azure(Google):
    """One container, `models`. `folders` are Data Lake's, which are listed as blobs of another type."""

    url = "azure://models"

    def __init__(self):
        super().__init__()
        self.folders = set()
        self.account = {"AZURE_STORAGE_ACCOUNT": "tester", "AZURE_STORAGE_ENDPOINT": self.endpoint}
        self.variables = {**self.account, "AZURE_STORAGE_TOKEN": SECRET}

    def answer(self, request, path, query):
        listing = {"list-type": 2} if query.get("comp") == "list" else {}
        return super().answer(request, path, {**query, **listing})

    def _list(self, prefix, start):
        if meddled := self.note("LIST", prefix):
            return meddled, {}, b""
        entries = "".join(
            f"<Blob><Name>{escape(key)}</Name><Properties>"
            f"<Last-Modified>Thu, 01 Jan 2026 00:00:00 GMT</Last-Modified><Etag>{self._etag(body)}</Etag>"
            f"<Content-Length>{len(body)}</Content-Length><Content-Type/>"
            f"<ResourceType>{'directory' if key in self.folders else 'file'}</ResourceType>"
            "</Properties></Blob>"
            for key, body in sorted({**self.objects, **dict.fromkeys(self.folders, b"")}.items())
            if key.startswith(prefix)
        )
        return 200, {}, f"<EnumerationResults><Blobs>{entries}</Blobs></EnumerationResults>".encode()


class Identity(Mock):
    """Stands for STS and for each cloud's metadata service. `requests` has each one's parameters."""

    def __init__(self):
        super().__init__()
        self.expiration, self.status = "2100-01-01T00:00:00Z", 200
        self.variables = {
            **dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_IP"), self.server.address),
            **dict.fromkeys(
                ("AWS_METADATA_ENDPOINT", "AWS_ENDPOINT_URL_STS", "IDENTITY_ENDPOINT"), self.endpoint
            ),
            **dict.fromkeys(("AWS_EC2_METADATA_DISABLED", "NO_GCE_CHECK")),
        }

    def answer(self, request, path, query):
        form = dict(parse_qsl(request.rfile.read(int(request.headers.get("Content-Length", 0))).decode()))
        self.requests.append({**query, **form, "Authorization": request.headers["Authorization"]})
        if self.status != 200:
            return self.status, {}, f"<Error><Code>AccessDenied</Code>{SECRET}</Error>".encode()
        if action := form.get("Action"):
            # A role's key is named after it.
            keys = {"AccessKeyId": form["RoleArn"].split("/")[-1], "SecretAccessKey": SECRET}
            keys |= {"SessionToken": "session", "Expiration": self.expiration}
            inner = "".join(f"<{name}>{value}</{name}>" for name, value in keys.items())
            result = f"<{action}Result><Credentials>{inner}</Credentials></{action}Result>"
            return 200, {}, f"<{action}Response>{result}<ResponseMetadata/></{action}Response>".encode()
        if path.endswith(("/api/token", "/security-credentials/")):
            return 200, {}, b"name"
        token = {"access_token": SECRET, "expires_in": 3600, "expires_on": str(int(time.time()) + 3600)}
        keys = {"AccessKeyId": KEY_ID, "SecretAccessKey": SECRET, "Token": "t", "Expiration": self.expiration}
        return 200, {}, json.dumps(token | keys).encode()


CLOUDS = {"s3": S3, "gs": Google, "azure": Azure}


class Hub(Mock):
    """One model, `owner/net`, at `main`, `refs/pr/1` and their commit. It lists one file a page.

    Each of `limits` is the headers of a 429, with which the next request of that kind is answered.
    """

    commit = "c0ffee00" * 5

    def __init__(self):
        super().__init__()
        self.is_public, self.limits = False, {}
        self.variables = {"HF_ENDPOINT": self.endpoint, "HF_TOKEN": SECRET}

    def answer(self, request, path, query):
        if request.headers["Authorization"] not in [f"Bearer {SECRET}", *[None] * self.is_public]:
            return 401, {}, b""
        if limit := self.limits.pop("GET" if "/resolve/" in path else "API", None):
            return 429, limit, b""
        if path.startswith(files := f"/owner/net/resolve/{self.commit}/"):
            return self.send(request, path.removeprefix(files), lambda body: {})
        if status := self.note("API", path):
            return status, {}, b""
        if path.removeprefix("/api/models/owner/net/revision/") in ("main", "refs/pr/1", self.commit):
            return 200, {}, json.dumps({"sha": self.commit}).encode()
        if path != f"/api/models/owner/net/tree/{self.commit}":
            return 404, {"X-Error-Code": "RevisionNotFound" if "/net/" in path else "RepoNotFound"}, b""
        page = int(query.get("cursor", 0))
        key, body = sorted(self.objects.items())[page]
        oid = hashlib.sha1(b"blob %d\0" % len(body) + body).hexdigest()
        link = {"Link": f'<{self.endpoint}{path}?recursive=true&cursor={page + 1}>; rel="next"'}
        entry = {"type": "file", "path": key, "size": len(body), "oid": oid}
        return 200, link if page + 1 < len(self.objects) else {}, json.dumps([entry]).encode()
