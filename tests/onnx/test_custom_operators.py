"""The libraries that `model_operations` names are registered with ONNX Runtime."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

from harness import graphs, run
from harness.inference import infer

X = np.float32([[1, 2, 3, 4]])
SCALED = graphs.unary("Scale", domain="test.ops")


def using(library):
    return f'model_operations {{ op_library_filename: "{library}" }} version_policy {{ all {{}} }}'


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    """By the factor that their operator multiplies by."""
    folder, source = tmp_path_factory.mktemp("operators"), Path(__file__).with_name("scale_op.c")
    paths = {factor: folder / f"times_{factor}.so" for factor in (2, 3)}
    for factor, path in paths.items():
        subprocess.run(["cc", "-shared", "-fPIC", f"-DFACTOR={factor}", "-o", path, source], check=True)
    return paths


def test_each_version_gets_the_library_that_its_configuration_leads_to(start, repository, libraries):
    repository.add("absolute", SCALED, using(libraries[3]))
    repository.add("relative", SCALED, using("ops.so"), files={"ops.so": libraries[2].read_bytes()})
    repository.add("relative", SCALED, version=2, files={"2/ops.so": libraries[3].read_bytes()})
    server = start("tritonserver", "--model-repository", repository)
    for name, version, factor in [("absolute", "1", 3), ("relative", "1", 2), ("relative", "2", 3)]:
        answer = infer(server.grpc_client(), name, {"x": X}, model_version=version)
        assert answer["y"].tolist() == (factor * X).tolist()
    assert "is ignored" not in server.log


@pytest.mark.parametrize("name", ["absent.so", "broken.so"])
def test_a_library_that_cannot_be_opened_fails_its_model_by_name(start, repository, name):
    repository.add("m", graphs.identity(), using(name), files={"broken.so": b"no library"})
    server = start("tritonserver", "--model-repository", repository, "--model-control-mode=explicit")
    error = server.post("/v2/repository/models/m/load").json()["error"]
    assert f"'{name}' in `model_operations` cannot be used" in error and str(repository.path) not in error


def test_the_embedded_engine_refuses_the_model(repository, libraries):
    repository.add("m", SCALED, using(libraries[2]))
    done = run("check", repository, "--onnx-engine=embedded")
    said = done.stdout + done.stderr
    assert done.returncode == 1 and "`model_operations`" in said and "pip install onnxruntime" in said
