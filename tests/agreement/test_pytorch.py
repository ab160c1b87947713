"""What PyTorch's two exporters write runs on the embedded engine, with ONNX Runtime's answers."""

import pickle

import pytest
from agreement.exports import exported
from agreement.judge import case


@pytest.mark.parametrize(
    ("exporter", "group", "count"),
    [
        ("torchscript", "small", 47),
        ("dynamo", "few", 8),
        pytest.param("dynamo", "small", 47, marks=pytest.mark.slow),
        pytest.param("torchscript", "published", 13, marks=pytest.mark.slow),
        pytest.param("dynamo", "published", 13, marks=pytest.mark.slow),
    ],
)
def test_exports_agree_for_one_row_and_for_three(verdicts, exporter, group, count):
    cases = {}
    for folder in exported(exporter, group).iterdir():
        requests = pickle.loads((folder / "requests").read_bytes())
        cases[folder.name] = case((folder / "model.onnx").read_bytes(), requests)
        assert len(cases[folder.name].exchanges) == len(requests), folder.name
    found = verdicts(cases)
    assert found.refused == {}
    assert len(found.agreed) == count
