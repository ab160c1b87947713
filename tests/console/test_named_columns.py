"""A table's columns reach a model by their headings, where it was fitted on named ones."""

import json

import joblib
import pandas as pd
import pytest
from playwright.sync_api import expect
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeRegressor

from console.browser import run_snippets, send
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


def test_the_console_sends_a_table_for_the_server_to_read(fitted, visit, tmp_path):
    page = visit(fitted.url, model="fee")
    for text, answer in [
        (SWAPPED, "503"),
        ("age,cost\n3,5\n", "no column is headed `amount due`"),
        ("amount due;age\n1.200;10,5\n", "120010.5"),
        ("amount due,age\n1,2\n3\n", "line 3 has 1 cells"),
        ('[{"age": 4, "amount due": "5"}]', "504"),
        ("amount due;age\n1,234;0\n", "could be a fraction"),
    ]:
        page.get_by_role("textbox").fill(text)
        expect(send(page)).to_contain_text(answer)
    page.get_by_label("Decimal mark").select_option("Decimal point")
    expect(send(page)).to_contain_text("123400")
    pd.DataFrame({"age": [7], "amount due": [6.0]}).to_parquet(tmp_path / "rows.parquet")
    page.locator("[type=file]").set_input_files(tmp_path / "rows.parquet")
    expect(send(page)).to_contain_text("607")


def test_a_model_with_a_text_column_gets_a_row_for_each_line(start, visit, tmp_path):
    frame = pd.DataFrame({"city": ["Oslo", "Rome, Lazio"], "age": [0.0, 0.0]})
    steps = make_column_transformer((OneHotEncoder(), ["city"]), remainder="passthrough")
    joblib.dump(
        make_pipeline(steps, DecisionTreeRegressor()).fit(frame, [111, 222]), tmp_path / "rent.joblib"
    )
    frame[["age", "city"]].to_csv(tmp_path / "rows.csv")
    page = visit(start("serve", tmp_path / "rent.joblib").url, model="rent")
    page.get_by_label("Table file").set_input_files(tmp_path / "rows.csv")
    expect(send(page)).to_contain_text("[111.0, 222.0]")
    for output in run_snippets(page, tmp_path):
        assert "111.0" in output and "222.0" in output
