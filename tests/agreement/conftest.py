import pytest
from agreement.judge import judge


@pytest.fixture
def verdicts(start, tmp_path):
    """Runs cases on the embedded engine, and fails if one loads and then departs from ONNX Runtime."""

    def verdicts(cases):
        found = judge(start, tmp_path, cases)
        assert found.faults == {}
        return found

    return verdicts
