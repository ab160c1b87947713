"""The platforms' own SDKs. They conflict with the tests' packages, so they run in a process of their own."""

import json
import os
import subprocess
import sys

from bench.peers import install
from harness.stores import isolated

#: With what they import beyond the tests' packages.
WHEELS = """
sagemaker-core==2.27.0 importlib-metadata==6.11.0 platformdirs==4.16.0 pytz==2026.6 zipp==4.1.2
google-cloud-aiplatform==2.7.0 google-api-core==2.46.2 googleapis-common-protos==1.76.0
grpc-google-iam-v1==0.14.6 grpcio-status==1.86.1 proto-plus==1.29.0
kserve==0.21.0 cloudevents==1.12.0 deprecation==2.1.0 durationpy==0.12 grpc-interceptor==0.15.4
kubernetes==37.0.3 oauthlib==4.0.1 orjson==3.13.0 requests-oauthlib==2.0.0 tabulate==0.10.0
timing-asgi==0.3.2 websocket-client==1.9.2
"""


def run(code, home, *arguments):
    """What `code` prints last, as JSON. It has no credentials, and looks none up."""
    folder = install.cached("platform-sdks-1", lambda folder: install.unpack(folder, *WHEELS.split()))
    changed = {**os.environ, **isolated(home, PYTHONPATH=folder)}
    env = {name: str(value) for name, value in changed.items() if value is not None}
    command = [sys.executable, "-c", code, *arguments]
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])
