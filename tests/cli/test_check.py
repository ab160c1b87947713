"""`infermux check`: what it infers, the faults that it finds, and what it says of the peers' deployments."""

import json

import numpy as np
import pytest

from harness import Repository, corpus, run
from harness.graphs import add_constant, add_sub, identity, model, node, unary, value

FAULTY = """\
name: "other"
max_batch_size: 4
dynamic_batching { preferred_batch_size: 8 }
input [
  { name: "a" data_type: TYPE_INT32
    dims: [ 1, 4 ] },
  { name: "bee" data_type: TYPE_FP32 }
]
output { name: "sum" data_type: TYPE_FP32 label_filename: "absent.txt" }
instance_grup { count: 2 }
version_policy { latest { num_versions: "2" } }
optimization { eager_batching: true }
"""
RAISES = """
class TritonPythonModel:
    def execute(self, requests):
        open(__file__ + ".ran", "w")
        raise ValueError("not a picture")
"""
SERVICE = """
import bentoml

@bentoml.service
class Inner:
    @bentoml.api(batchable=True)
    def double(self, xs: list[int]) -> list[int]:
        return [2 * x for x in xs]

@bentoml.service(backlog=5)
class Outer:
    inner = bentoml.depends(Inner)

    @bentoml.task
    def slow(self, x: int) -> int:
        return self.inner.double([x])[0]
"""


def check(*args, **options):
    done = run("check", "--json", *args, **options)
    report = json.loads(done.stdout)
    assert done.returncode == (not report["ok"]), done
    return report


def said(report, kind="problems"):
    return "\n".join(each["message"] for each in report[kind])


def test_it_says_what_was_inferred_and_why(repository):
    repository.add("free", add_constant(1))
    repository.add("mixed", unary("Softmax", axis=0))
    told = "max_batch_size: 8 input { name: 'a' data_type: TYPE_FP32 dims: 4 } dynamic_batching {}"
    repository.add("told", add_sub(), told)
    free, mixed, told = check(repository)["models"]
    assert free["backend"] == {"value": "onnxruntime", "why": "its file is model.onnx"}
    assert free["batching"]["value"].startswith("automatic")
    assert free["inference"]["outputs"] == [{"name": "y", "shape": [1, 4]}]
    assert (mixed["batching"]["value"], "affect each other" in mixed["batching"]["why"]) == ("off", True)
    assert not mixed["signatures"][0]["inputs"][0]["batch_dimension"]
    assert [each["source"] for each in told["signatures"][0]["inputs"]] == ["config.pbtxt", "the model"]

    text = run("check", repository, "--onnx-engine=embedded").stdout
    for part in ("x FP32 [batch, 4]", "x FP32 [any, 4]", "embedded (--onnx-engine", "gave y [1, 4]"):
        assert part in text


def test_one_pass_finds_every_fault_of_every_model(repository, tmp_path):
    faulty = repository.add("faulty", add_sub(), FAULTY)
    repository.add("junk", b"junk", "\nmax_batch_size = 1")
    repository.add("dali", b"", "\n\nbackend: 'dali'", filename="model.dali")
    repository.add("sound", identity())
    steps = "step { model_name: 'sound' }\nstep { model_name: 'absent' }"
    repository.add("pipeline", None, f"platform: 'ensemble' ensemble_scheduling {{\n{steps} }}")
    report = check(repository, tmp_path / "absent")

    def found(name):
        return [(each["line"], each["message"]) for each in report["problems"] if each["model"] == name]

    expected = [
        (1, "directory name"),
        (3, "above `max_batch_size`"),
        (5, "INT32 in the configuration, but FP32"),
        (6, "[-1,1,4] by the configuration"),
        (7, "'bee' is in the configuration but not in the model"),
        (9, "absent.txt"),
        (10, "`instance_grup`"),
        (11, "`num_versions` takes a whole number"),
        (12, "eager_batching` is ignored"),
    ]
    assert [line for line, _ in found("faulty")] == [line for line, _ in expected], found("faulty")
    assert all(part in message for (_, message), (_, part) in zip(found("faulty"), expected, strict=True))
    errors = [it for it in report["problems"] if it["model"] == "faulty" and it["severity"] == "error"]
    assert all(each["fix"] and each["file"] == str(faulty / "config.pbtxt") for each in errors)
    assert [line for line, _ in found("junk")] == [None, 2]
    assert [line for line, _ in found("dali")] == [3]
    assert [line for line, _ in found("pipeline")] == [2]
    assert "absent" in found(None)[0][1]
    assert found("sound") == []


def test_a_misspelt_batch_size_does_not_put_the_shapes_in_doubt(repository):
    tensors = "input { name: 'x' data_type: TYPE_FP32 dims: 4 }\noutput { name: 'y' dims: 4 }"
    repository.add("m", identity(), f"max_bach_size: 8\n{tensors}")
    assert [each["line"] for each in check(repository)["problems"]] == [1, 3]


def test_a_failed_inference_is_a_warning_and_can_be_left_out(repository):
    tensors = "input {name: 'x' data_type: TYPE_FP32 dims: 1} output {name: 'y' data_type: TYPE_FP32 dims: 1}"
    ran = repository.add("m", RAISES, tensors) / "1/model.py.ran"
    assert check(repository, "--no-inference")["problems"] == []
    assert not ran.exists()
    report = check(repository)
    assert report["ok"] and ran.exists()
    assert "not a picture" in said(report)


def test_a_printed_configuration_loads_back_to_the_same_model(repository, tmp_path, start):
    total = node("ReduceMax", ["x"], ["y"], axes=[1], keepdims=0)
    cases = {
        "batched": (add_sub(), None),
        "fixed": (identity(shape=(2, 3)), None),
        "no_rank": (identity(shape=None), None),
        "scalar_rows": (model([total], [value("x")], [value("y", shape=["n"])]), None),
        "odd": (
            model([node("Neg", ['"é\n'], ["y"])], [value('"é\n', np.int64)], [value("y", np.int64)]),
            None,
        ),
        "told": (identity(), "max_batch_size: 8 dynamic_batching { max_queue_delay_microseconds: 5 }"),
    }
    again = Repository(tmp_path / "again")
    for name, (graph, config) in cases.items():
        repository.add(name, graph, config)
    before = check(repository)["models"]
    for facts in before:
        again.add(facts["name"], cases[facts["name"]][0], facts["config_pbtxt"])
    printed = run("check", repository, "--print-config=batched").stdout
    assert printed == "# batched/config.pbtxt\n" + before[0]["config_pbtxt"]
    assert 'name: "difference"' in printed

    after = check(again)["models"]
    assert [it["batching"]["value"] for it in after] == [it["batching"]["value"] for it in before]
    first, second = start("serve", repository), start("serve", again)
    for path in (f"/v2/models/{name}{part}" for name in cases for part in ("", "/config")):
        assert first.get(path).json() == second.get(path).json()


def test_a_triton_command_line_is_checked_flag_by_flag(repository):
    repository.add("m", unary("Softmax", axis=0))
    flags = ["--http-thread-count=8", "--htp-port", "1", "--cache-config=redis,host=cache"]
    report = check("--", "/opt/bin/tritonserver", "--model-repository", repository, *flags)
    assert [each["severity"] for each in report["problems"]] == ["error", "error", "warning"]
    assert "--http-port" in report["problems"][0]["fix"]
    assert "--cache-config" in said(report) and "--http-thread-count has no effect" in said(report)
    assert report["models"][0]["signatures"][0]["max_batch_size"] == 4
    assert "Triton would batch it" in said(report, "differences")
    assert "--onnx-engine is given beside" in said(check("--onnx-engine=embedded", "--", "serve", repository))


def test_a_folder_named_after_a_command_is_still_a_target(tmp_path):
    Repository(tmp_path / "tritonserver").add("m", identity())
    assert check("--", "tritonserver", cwd=tmp_path)["ok"]


@pytest.mark.parametrize("as_command", [False, True])
def test_each_entry_of_a_tensorflow_serving_model_list_is_checked(repository, tmp_path, as_command):
    good = f"name: 'm' base_path: '{repository.add('m', identity())}' model_platform: 'tensorflow'"
    entries = [good, "name: 'r' base_path: 'relative' model_platform: 'tensorflow'", good]
    file = tmp_path / "models.config"
    file.write_text("model_config_list {\n" + "".join(f"config {{ {each} }}\n" for each in entries) + "}")
    report = check(
        *(["--", "tensorflow_model_server", f"--model_config_file={file}"] if as_command else [file])
    )
    assert [(each["file"], each["line"]) for each in report["problems"]] == [(str(file), 3), (str(file), 4)]
    assert [(each["name"], each["state"]) for each in report["models"]] == [("m", "ready")]
    assert {each["peer"] for each in report["differences"]} == {"TensorFlow Serving"}


def test_a_bentofile_leads_to_its_service(tmp_path):
    (tmp_path / "service.py").write_text(SERVICE)
    (tmp_path / "bentofile.yaml").write_text("service: service:Outer\npython:\n  packages: [numpy]\n")
    report = check(tmp_path / "bentofile.yaml")
    assert report["ok"] and report["models"][0]["inference"]["ok"]
    assert report["models"][0]["routes"] == ["POST /slow"]
    assert report["models"][0]["batching"] == {
        "value": "in each worker",
        "why": "up to 100 rows for `Inner.double`",
    }
    assert "`backlog` has no effect" in said(report)
    for part in ("nothing is installed", "inside each of its workers", "tasks are kept on disk"):
        assert part in said(report, "differences")


def test_real_configurations_draw_warnings_with_lines_and_no_errors():
    report = check(*sorted(corpus("config-pbtxt").glob("*.pbtxt")))
    assert report["ok"] and report["problems"]
    assert [each for each in report["problems"] if not each["line"]] == []
