"""Each way to install gives a binary that serves a model away from the checkout.

The two installs from git take the last commit, and not the working tree.
"""

import json
import os
import shutil
import subprocess
import sys
import tomllib

import onnxruntime
import pytest

from harness import CACHE, ROOT

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]

BARE = {"VIRTUAL_ENV": None, "CONDA_PREFIX": None, "PATH": "/nowhere"}


@pytest.fixture
def build():
    """Runs a build in a copy of the usual target folder, to reuse its dependencies and spoil nothing."""
    target = CACHE / "target-packaging"
    if not target.exists() and (CACHE / "target/release").exists():
        shutil.copytree(CACHE / "target/release", target / "release", symlinks=True)

    def run(*command):
        environment = {**os.environ, "CARGO_TARGET_DIR": str(target)}
        subprocess.run([str(word) for word in command], cwd=ROOT, env=environment, check=True)

    # Each test builds from another folder, which cargo would take for the last one's.
    manifests = (tomllib.loads(path.read_text()) for path in ROOT.glob("crates/**/Cargo.toml"))
    run("cargo", "clean", "--release", *(f"--package={each['package']['name']}" for each in manifests))
    return run


@pytest.fixture
def serves(start, tmp_path):
    def check(executable, engine):
        example = shutil.copytree(ROOT / "examples/digits", tmp_path / "example", dirs_exist_ok=True)
        server = start("serve", "models", executable=executable, cwd=example, env=BARE)
        answer = server.post("/v2/models/digits/infer", data=(example / "request.json").read_bytes())
        assert json.loads(answer.content)["outputs"][0]["data"][0].endswith(":7:seven")
        server.wait_for_log(engine)

    return check


@pytest.fixture
def environment(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    return tmp_path / "venv/bin"


def test_the_wheel(build, serves, environment, tmp_path):
    build("uv", "build", "--wheel", "--out-dir", tmp_path / "dist")
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    assert wheel.stat().st_size < 40_000_000
    build(environment / "pip", "install", wheel)
    build(environment / "python", "-I", "-c", "import infermux")
    assert not (environment / "tritonserver").exists()
    serves(environment / "infermux", "embedded")

    build(environment / "pip", "install", f"{wheel}[onnx]", f"onnxruntime=={onnxruntime.__version__}")
    serves(environment / "infermux", f"onnxruntime {onnxruntime.__version__}")


def test_pip_install_from_git(build, serves, environment):
    build(environment / "pip", "install", f"git+{ROOT.as_uri()}")
    serves(environment / "infermux", "embedded")


def test_cargo_install_from_git(build, serves, tmp_path):
    build("cargo", "install", "--locked", "--git", ROOT.as_uri(), "--root", tmp_path / "cargo", "infermux")
    serves(tmp_path / "cargo/bin/infermux", "embedded")
