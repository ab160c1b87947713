"""Starts the binary under test on free loopback ports, and stops it again."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import requests

from bench.process import HOST, free_port
from harness.files import ROOT


def binary():
    path = Path(os.environ.get("INFERMUX_BIN") or ROOT / "target" / "release" / "infermux")
    assert path.is_file(), f"{path} is missing: run scripts/test, or set INFERMUX_BIN"
    return path


def free_ports(count):
    return [free_port() for _ in range(count)]


def wait_until(condition, timeout=30, what="the condition"):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(0.01)
    return value


def _environment(changes):
    """Ours, with this interpreter's packages active. A value of None removes a variable."""
    merged = {**os.environ, "VIRTUAL_ENV": sys.prefix, **(changes or {})}
    return {name: str(value) for name, value in merged.items() if value is not None}


def run(*args, env=None, cwd=None, timeout=120, executable=None):
    """Runs a command that ends by itself, such as `check`, and returns the `CompletedProcess`."""
    command = [str(part) for part in (executable or binary(), *args)]
    return subprocess.run(
        command, env=_environment(env), cwd=cwd, timeout=timeout, capture_output=True, text=True, check=False
    )


class Server:
    """A running server: `Server("serve", repository)`, `Server("tritonserver", "--model-repository", r)`.

    It adds the command's own flags for host and ports. `wait` is "ready", "live" or None. `executable`
    may be a link named after a drop-in command, which is then left off the command line. `ports`
    are those of an earlier server, to take its place. `host` is the address that it listens on.
    """

    def __init__(
        self,
        command,
        *args,
        env=None,
        cwd=None,
        wait="ready",
        timeout=120,
        executable=None,
        ports=None,
        host=HOST,
    ):
        self.ports = ports or free_ports(3)
        self.http_port, self.grpc_port, self.metrics_port = self.ports
        if command == "bentoml":
            self.grpc_port = self.metrics_port = self.http_port
        elif command == "tensorflow_model_server":
            self.metrics_port = self.http_port
        self.address = f"{HOST}:{self.http_port}"
        self.grpc_address = f"{HOST}:{self.grpc_port}"
        self.url = f"http://{self.address}"
        self.metrics_url = f"http://{HOST}:{self.metrics_port}/metrics"
        self.session = requests.Session()
        self.session.trust_env = False

        executable = Path(executable or binary())
        words = [executable] if executable.name == command else [executable, command]
        descriptor, name = tempfile.mkstemp(prefix="infermux-", suffix=".log")
        self._log_path, self._last_log = Path(name), ""
        with open(descriptor, "wb") as log:
            self.process = subprocess.Popen(
                [str(word) for word in (*words, *args, *self._listener_flags(command, host))],
                # Tests write code in place, and most have finished before the server looks.
                env=_environment({"INFERMUX_SETTLE_SECS": 0, **(env or {})}),
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.pid = self.process.pid
        try:
            if wait:
                self.wait_for(f"/v2/health/{wait}", timeout)
        except BaseException:
            self.close()
            raise

    def _listener_flags(self, command, host):
        http, grpc, metrics = self.http_port, self.grpc_port, self.metrics_port
        ports = [f"--http-port={http}", f"--grpc-port={grpc}", f"--metrics-port={metrics}"]
        return {
            "serve": [f"--host={host}", *ports],
            "tritonserver": [*(f"--{api}-address={host}" for api in ("http", "grpc", "metrics")), *ports],
            "tensorflow_model_server": [f"--host={host}", f"--rest_api_port={http}", f"--port={grpc}"],
            "bentoml": [f"--host={host}", f"--port={http}"],
        }[command]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    @property
    def log(self):
        """Standard output and standard error so far."""
        with contextlib.suppress(FileNotFoundError):
            self._last_log = self._log_path.read_text(errors="replace")
        return self._last_log

    def wait_for(self, path, timeout=30):
        """Waits until a GET of `path` gives 200, and fails at once if the server exits."""

        def answers():
            assert self.process.poll() is None, f"the server exited with {self.process.returncode}"
            with contextlib.suppress(requests.RequestException):
                return self.get(path).status_code == 200

        try:
            wait_until(answers, timeout, path)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{self.log}") from None

    def wait_for_log(self, text, timeout=30):
        wait_until(lambda: text in self.log, timeout, f"{text!r} in the log")

    def get(self, path, **options):
        return self.session.get(self.url + path, **{"timeout": 60, **options})

    def post(self, path, **options):
        return self.session.post(self.url + path, **{"timeout": 60, **options})

    def http_client(self, **options):
        import tritonclient.http

        return tritonclient.http.InferenceServerClient(self.address, **options)

    def grpc_client(self, **options):
        import tritonclient.grpc

        return tritonclient.grpc.InferenceServerClient(self.grpc_address, **options)

    def statistics(self, model):
        """Triton's statistics for the model's only version."""
        (statistics,) = self.get(f"/v2/models/{model}/stats").json()["model_stats"]
        return statistics

    def stop(self, signal_number=signal.SIGINT, timeout=40):
        """Signals the server alone, and returns its exit status."""
        self.process.send_signal(signal_number)
        return self.process.wait(timeout)

    def close(self):
        """Stops the server, and by force its whole process group if it lingers. The log stays readable."""
        self.session.close()
        try:
            self.stop(timeout=5)
        except subprocess.TimeoutExpired:
            os.killpg(self.pid, signal.SIGKILL)
            self.process.wait()
        self._last_log = self.log
        self._log_path.unlink(missing_ok=True)
