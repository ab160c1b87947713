"""Each extra has wheels wherever the binary has one."""

import subprocess
import tomllib

import pytest

from harness import ROOT

EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
ON_THE_CPU = [name for name in EXTRAS if not name.endswith("-gpu") and name != "tensorrt"]


def resolve(extras, platform, python):
    command = ["uv", "pip", "compile", "--no-deps", "--no-header", "--no-annotate", "--only-binary=:all:"]
    done = subprocess.run(
        [*command, f"--python-platform={platform}", f"--python-version={python}", "-"],
        input="\n".join(requirement for name in extras for requirement in EXTRAS[name]),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return {line.partition("==")[0] for line in done.stdout.split()}


@pytest.mark.parametrize("python", ["3.9", "3.12"])
@pytest.mark.parametrize(
    "platform", ["x86_64-manylinux_2_28", "aarch64-manylinux_2_28", "aarch64-apple-darwin"]
)
def test_the_extras_for_a_cpu_resolve(platform, python):
    found = resolve(ON_THE_CPU, platform, python)
    assert len(found & {"tensorflow", "tensorflow-cpu"}) == 1
    assert ("onnxruntime" in found) == (python != "3.9")


def test_the_extras_for_a_gpu_bring_one_build_of_each_runtime():
    found = resolve(["onnx-gpu", "tensorflow-gpu"], "x86_64-manylinux_2_28", "3.12")
    assert found == {"onnxruntime-gpu", "tensorflow"}
