"""A table's columns reach a model by their headings, where it was fitted on named ones."""

import json

import joblib
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

from harness import run

FRAME = pd.DataFrame({"amount due": [0.0, 1.0, 0.0], "age": [0.0, 0.0, 1.0]})
SWAPPED = "age,id,amount due\n3,77,5\n"


@pytest.fixture(scope="module")
def fitted(module_start, tmp_path_factory):
    """Serves 100 times the amount plus the age."""
    path = tmp_path_factory.mktemp("fitted") / "fee.joblib"
    model = LinearRegression().fit(FRAME, [0, 100, 1])
    model.coef_, model.intercept_ = model.coef_.round(), 0.0
    joblib.dump(model, path)
    return module_start("serve", path)


@pytest.mark.parametrize("protocol", ["binary", "grpc"])
def test_infer_reads_columns_by_name(fitted, tmp_path, protocol):
    def infer(text, *flags):
        (tmp_path / "rows.csv").write_text(text)
        flags = ["--json", "--url", fitted.address, "--protocol", protocol, *flags]
        return run("infer", "fee", tmp_path / "rows.csv", *flags)

    for text, *flags in [[SWAPPED], ["5,3\n"], ["b,a\n3,5\n", "--columns=a,b"]]:
        assert json.loads(infer(text, *flags).stdout) == {"prediction": [503.0]}
    refused = infer("age,cost\n3,5\n")
    assert refused.returncode == 1 and "no column is headed `amount due`" in refused.stderr
