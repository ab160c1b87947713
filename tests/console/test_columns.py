"""The console shows a table model's schema, and starts its form with a row that fits it."""

import joblib
import pandas as pd
from playwright.sync_api import expect
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from console.browser import region, send


def test_the_columns_are_listed_and_their_example_is_answered(start, visit, tmp_path):
    cities = pd.Series(["<b>Oslo</b>", "Lima", None], dtype=object)
    frame = pd.DataFrame({"amount": [1.0, -9, 3], "city": cities, "id": list("abc")})
    steps = make_column_transformer(
        (SimpleImputer(missing_values=-9), ["amount"]), (OneHotEncoder(), ["city"])
    )
    joblib.dump(make_pipeline(steps, Ridge()).fit(frame, [1, 2, 3]), tmp_path / "fee.joblib")
    (tmp_path / "settings.toml").write_text('[models.fee]\nschema = [{ name = "amount", type = "integer" }]')
    server = start("serve", tmp_path / "fee.joblib", "--config", tmp_path / "settings.toml")

    page = visit(server.url, model="fee")
    expect(region(page, "Columns").get_by_role("cell")).to_have_text(
        [
            *("amount", "integer", 'NaN also for "-9"', "settings"),
            *("city", "category <b>Oslo</b>, Lima", "None", "the model"),
            *("id", "any: the model does not read it", "", "the model"),
        ]
    )
    expect(send(page)).to_contain_text("prediction")
