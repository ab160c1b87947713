"""Loads that fail, and models with an interpreter of their own."""

import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from harness import cached, wait_until
from python_backend.puppet import ASYNC_MODEL, CONFIG, DECOUPLED, MODEL, events, open_stream, parameter, run

WRONG_DIMS = """
class TritonPythonModel:
    def auto_complete_config(config):
        config.add_input({"name": "CODE", "data_type": "TYPE_STRING", "dims": [7]})

    def execute(self, requests): ...
"""
FAILURES = {
    "missing": ("import sklearn_absent", CONFIG, ["No module named 'sklearn_absent'", "pip install"]),
    "syntax": ("def broken(:", CONFIG, ["SyntaxError", "line 1"]),
    "classless": ("X = 1", CONFIG, ["no class TritonPythonModel"]),
    "raising": (
        MODEL.replace("self.args = args", "raise OSError('no weights')"),
        CONFIG,
        ["OSError: no weights"],
    ),
    "exiting": ("import os; print('last words'); os._exit(9)", CONFIG, ["status 9", "last words"]),
    "conflict": (WRONG_DIMS, CONFIG, ["input 'CODE'", "[7]"]),
    "timeout": (MODEL, CONFIG + parameter("WORKER_TIMEOUT", "soon"), ["WORKER_TIMEOUT", "soon"]),
    "homeless": (MODEL, CONFIG + parameter("EXECUTION_ENV_PATH", "absent"), ["EXECUTION_ENV_PATH 'absent'"]),
    "garbled": (
        MODEL,
        CONFIG + parameter("EXECUTION_ENV_PATH", "$$TRITON_MODEL_DIRECTORY/config.pbtxt"),
        ["not a whole tar"],
    ),
}


@pytest.fixture(scope="module")
def server(module_repository, module_start):
    return module_start(
        "tritonserver", "--model-repository", module_repository, "--model-control-mode=explicit"
    )


def load(server, name):
    return server.post(f"/v2/repository/models/{name}/load")


@pytest.mark.parametrize("name", FAILURES)
def test_a_failed_load_gives_its_cause(server, module_repository, name):
    model, config, fragments = FAILURES[name]
    module_repository.add(name, model, config)
    response = load(server, name)
    assert response.status_code == 400
    for fragment in fragments:
        assert fragment in response.json()["error"]


def meeting(folder, seconds):
    """Each instance goes on once all three have begun, or `seconds` have passed, and logs how many it saw."""
    wait = f"""index = args["model_instance_name"][-1]
        os.mkdir(os.path.join({str(folder)!r}, index))
        deadline = time.monotonic() + {seconds}
        while len(os.listdir({str(folder)!r})) < 3 and time.monotonic() < deadline:
            time.sleep(0.01)
        print("instance", index, "saw", len(os.listdir({str(folder)!r})))"""
    return MODEL.replace("self.args = args", wait)


THREE = """
    def auto_complete_config(config):
        config.as_dict()["instance_group"] = [{"name": "three", "count": 3, "kind": "KIND_CPU"}]
        return config
"""


def test_instances_initialise_side_by_side(server, module_repository, tmp_path):
    module_repository.add("together", meeting(tmp_path, 20) + THREE, CONFIG)
    assert load(server, "together").status_code == 200
    for index in range(3):
        server.wait_for_log(f"instance {index} saw 3")


def test_tritons_variable_has_them_take_turns(repository, start, tmp_path):
    (folder := tmp_path / "begun").mkdir()
    repository.add("in_turn", meeting(folder, 0.5) + THREE, CONFIG)
    server = start("serve", repository, env={"TRITON_PARALLEL_INSTANCE_LOADING": "0"})
    for index in range(3):
        server.wait_for_log(f"instance {index} saw {index + 1}")


@pytest.mark.parametrize("index", [0, 2])
def test_any_instance_that_fails_to_initialise_fails_the_load(server, module_repository, index):
    model = MODEL.replace(
        "self.args = args", f"assert args['model_instance_name'][-1] != '{index}', 'not me'"
    )
    module_repository.add(f"failing{index}", model + THREE, CONFIG)
    assert "not me" in load(server, f"failing{index}").json()["error"]


def test_a_file_with_a_byte_order_mark_and_crlf_loads(server, module_repository):
    text = ("\ufeff" + MODEL).replace("\n", "\r\n").encode()
    module_repository.add("windows", text, CONFIG, filename="model.py")
    assert load(server, "windows").status_code == 200
    assert run(server, "windows", "result = 1") == 1


def oldest_python():
    root = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    candidates = [*root.glob("versions/3.9*/bin/python3"), shutil.which("python3.9")]
    if uv := shutil.which("uv"):
        candidates.append(subprocess.run([uv, "python", "find", "3.9"], capture_output=True).stdout.strip())
    for candidate in filter(None, candidates):
        if subprocess.run([candidate, "-V"], capture_output=True).stdout.startswith(b"Python 3.9."):
            return candidate
    pytest.fail("Python 3.9 was not found on PATH, under pyenv or by uv; run `uv python install 3.9`")


def oldest_environment(folder):
    subprocess.run([oldest_python(), "-m", "venv", folder], check=True)
    subprocess.run([folder / "bin/python", "-m", "pip", "install", "-q", "numpy==1.23.5"], check=True)


def test_each_model_may_have_its_own_python(server, module_repository):
    environment = parameter("EXECUTION_ENV_PATH", cached("python-3.9", oldest_environment))
    module_repository.add("old", ASYNC_MODEL, DECOUPLED + environment)
    module_repository.add("new", MODEL, CONFIG)
    assert [load(server, name).status_code for name in ("old", "new")] == [200, 200]
    code = """
        sender = request.get_response_sender()
        tensor = pb_utils.Tensor.from_dlpack("X", pb_utils.Tensor("X", np.arange(2)).to_dlpack())
        sender.send(answer([sys.version_info[:2], tensor.as_numpy().tolist()]))
        sender.send(await ask("new", "result = sys.version_info[:2]").async_exec(), FINAL)
    """
    assert list(events(open_stream(server, "old", code))) == [[[3, 9], [0, 1]], list(sys.version_info[:2])]


def test_an_archived_environment_is_unpacked_and_removed_with_its_model(server, module_repository, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    (packages,) = tmp_path.glob("env/lib/python*/site-packages")
    (packages / "only_here.py").write_text("X = 5")
    (packages / "numpy.pth").write_text(next(path for path in sys.path if path.endswith("site-packages")))
    config = CONFIG + parameter("EXECUTION_ENV_PATH", "$$TRITON_MODEL_DIRECTORY/env.tar.gz")
    with tarfile.open(module_repository.add("packed", MODEL, config) / "env.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "env", ".")
    assert load(server, "packed").status_code == 200
    value, prefix = run(server, "packed", "import only_here; result = [only_here.X, sys.prefix]")
    assert value == 5
    assert not Path(prefix).is_relative_to(module_repository)
    server.post("/v2/repository/models/packed/unload")
    wait_until(lambda: not Path(prefix).exists())
