"""A setting that cannot take effect is reported, and moves no traffic."""

import pytest

from harness.configs import ensemble
from harness.graphs import add_constant
from harness.traffic import QUICK, amount, replace, rows
from scheduling.stateful import PATIENT, SUMMING, summing

PORTS = """
max_batch_size: 4
input { name: "x" data_type: TYPE_INT32 dims: [1] }
output { name: "y" data_type: TYPE_INT32 dims: [1] }
"""


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("labels = { stable = 7, canary = 8 }", ""),
        ("labels.stable = 8\nversions.specific = [7]", "labels.stable = 8"),
    ],
)
def test_a_rollback_to_an_absent_version_moves_no_traffic(start, repository, tmp_path, before, after):
    for version in (7, 8):
        repository.add("m", add_constant(version), version=version)
    settings = tmp_path / "settings.toml"
    settings.write_text(f"[models.m]\n{before}")
    server = start("serve", repository, "--config", settings, *QUICK)
    replace(settings, f"[models.m]\n{after}\nversions.specific = [5]")
    server.wait_for_log("but some have no effect")
    assert amount(server, "m") == 7


@pytest.fixture(scope="module")
def server(module_repository, module_start, tmp_path_factory):
    module_repository.add("summing", summing(), SUMMING % (PATIENT, "zero_data: true"))
    module_repository.add("chain", config=ensemble("summing", tensors=PORTS))
    module_repository.add("python", "class TritonPythonModel:\n    def execute(self, requests): ...", PORTS)
    module_repository.add("plain", add_constant(1))
    settings = tmp_path_factory.mktemp("settings") / "settings.toml"
    settings.write_text("""
        models.summing = { latency_target = "50ms" }
        models.python = { padding.inputs.x = { axis = 1, value = 0 } }
        models.chain = { latency_target = "50ms" }
        models.plain = { latency_target = "50ms" }
    """)
    return module_start("serve", module_repository, "--config", settings)


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("summing", ["latency_target"]),
        ("chain", ["latency_target"]),
        ("python", ["padding"]),
        ("plain", []),
    ],
)
def test_a_setting_that_this_kind_of_model_cannot_use_is_listed(server, name, keys):
    assert [warning.split("`")[1] for warning in rows(server, name)[1]["warnings"]] == keys
