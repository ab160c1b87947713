"""Tables and single rows, whose answers are compared with those of each model's own library."""

import itertools
import os
import re

import joblib
import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_iris
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from text import folders

from console.browser import drop, in_both_browsers, new_page, region, run_snippets, save, send, watched
from harness import graphs

#: A new query makes the browser load the page again.
VISITS = itertools.count()
IRIS = load_iris(as_frame=True)
FLOWERS = IRIS.data.set_axis(["length", "width", "petal length", "größe"], axis=1)
SPECIES = RandomForestClassifier(5, random_state=0).fit(FLOWERS, IRIS.target_names[IRIS.target])
ORDERS = pd.DataFrame(
    {
        "amount": [1.5, np.nan, 3.0, 0.25, 2.0, 4.0],
        "city": ["Oslo", "Rome, Lazio", '<b>"Lima"</b>', "Oslo", "Rome, Lazio", "Oslo"],
        "floor": [1, 7, 7, 1, 1, 7],
    }
)
RISK = make_pipeline(
    make_column_transformer((SimpleImputer(), ["amount"]), (OneHotEncoder(), ["city", "floor"])),
    LogisticRegression(),
).fit(ORDERS, ["safe", "=risky", "=risky", "safe", "safe", "=risky"])


@pytest.fixture(scope="module")
def served(module_start, module_repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fitted")
    joblib.dump(SPECIES, folder / "species.joblib")
    joblib.dump(RISK, folder / "risk.joblib")
    module_repository.add("same", graphs.identity(np.float64, ("n", 3)))
    module_repository.add("column", graphs.identity(shape=("n", 1)))
    means = graphs.node("ReduceMean", ["x"], ["y"], axes=[0, 1], keepdims=0)
    ports = [graphs.value("x", shape=(1, 2, 2))], [graphs.value("y", shape=(2,))]
    module_repository.add("series", graphs.model([means], *ports))
    classifier = folders.folders() / "models/bert-classifier"
    return module_start("serve", module_repository, *folder.iterdir(), classifier)


@pytest.fixture(scope="module")
def shared_page(served, chromium):
    with watched(new_page(chromium), served.url) as page:
        yield page


@pytest.fixture
def table_of(served, shared_page):
    """Opens a model's form for tables, with nothing kept from another test."""

    def open_form(model):
        shared_page.goto(f"{served.url}/?{next(VISITS)}#/models/{model}")
        shared_page.get_by_role("radio", name="KServe V2").check()
        shared_page.get_by_role("radio", name="Table").check()
        return shared_page

    return open_form


def upload(page, content, name="rows.csv"):
    file = {
        "name": name,
        "mimeType": "",
        "buffer": content if isinstance(content, bytes) else content.encode(),
    }
    page.get_by_label("Table file").set_input_files(file)


def answers(page, folder):
    return pd.read_csv(save(send(page).get_by_role("button", name="Save as CSV"), folder))


def mistake(page):
    return page.locator(".mistake")


def assert_answers(saved, model, frame):
    assert saved["label"].str.lstrip("'").tolist() == model.predict(frame).tolist()
    scores = saved[[f"probabilities[{name}]" for name in model.classes_]]
    np.testing.assert_allclose(scores, model.predict_proba(frame), atol=1e-9)


@in_both_browsers
def test_a_dropped_table_is_answered_beside_its_rows_and_saved(served, visit, tmp_path):
    page = visit(served.url, model="risk")
    orders = ORDERS.assign(id=[f"00{n}" for n in range(6)])[["id", "floor", "city", "amount"]]
    drop(page.get_by_role("textbox", name="amount"), "orders.csv", orders.to_csv(index=False).encode())
    expect(region(page, "Try it")).to_contain_text("Read as 6 rows")
    saved = answers(page, tmp_path)
    assert_answers(saved, RISK, ORDERS)
    pd.testing.assert_frame_equal(saved[list(ORDERS)], ORDERS)
    assert saved["id"].tolist() == list(range(6)) and saved["label"][1] == "'=risky"

    table = page.get_by_role("group", name="Answers by row")
    names = ["", "=risky", "safe", "amount", "city", "floor", "id"]
    expect(table.locator("thead tr").last.locator("th")).to_have_text(names)
    scores = [f"{score:.4f}" for score in RISK.predict_proba(ORDERS)[1]]
    cells = [RISK.predict(ORDERS)[1], *scores, "missing", "Rome, Lazio", "7", "001"]
    expect(table.locator("tbody tr").nth(1).locator("td")).to_have_text(cells)


@in_both_browsers
def test_one_row_is_filled_by_name_with_menus_for_categories(served, visit, tmp_path):
    page = visit(served.url, model="risk")
    city, amount = page.get_by_role("combobox", name="city"), page.get_by_role("textbox", name="amount")
    expect(city.locator("option")).to_have_text([*sorted(set(ORDERS["city"])), "(missing)"])
    amount.fill("1,5")
    expect(mistake(page)).to_have_text('amount: "1,5" is not a number.')
    expect(amount).to_have_attribute("aria-invalid", "true")
    amount.fill("")
    city.select_option("Rome, Lazio")
    page.get_by_role("combobox", name="floor").select_option("7")
    page.get_by_role("radio", name="TensorFlow Serving").check()
    assert_answers(answers(page, tmp_path), RISK, ORDERS[1:2])
    expect(region(page, "Answer").locator(".bars .name").first).to_have_text(RISK.predict(ORDERS)[1])


def test_named_columns_in_another_order_give_the_librarys_answers(table_of, tmp_path):
    page, backwards = table_of("species"), FLOWERS.iloc[:, ::-1]
    (tmp_path / "rows.csv").write_bytes(backwards.to_csv(index=False).encode("utf-8-sig"))
    page.get_by_label("Table file").set_input_files(tmp_path / "rows.csv")
    assert_answers(answers(page, tmp_path), SPECIES, FLOWERS)
    for output in run_snippets(page, tmp_path):
        assert re.findall("setosa|versicolor|virginica", output) == SPECIES.predict(FLOWERS).tolist()
    upload(page, backwards[45:55].to_parquet(), "rows.parquet")
    expect(region(page, "Try it")).to_contain_text("Read as 10 rows")
    page.get_by_role("radio", name="TensorFlow Serving").check()
    assert_answers(answers(page, tmp_path), SPECIES, FLOWERS[45:55])


def test_a_model_without_names_says_which_order_it_took_and_takes_another(table_of):
    page = table_of("same")
    page.get_by_role("textbox", name="Table").fill("c,größe,a\n3,2,1")
    expect(region(page, "Try it")).to_contain_text("Columns are sent in the file's order (c, größe, a)")
    page.get_by_role("textbox", name="Columns").fill("a, größe, c")
    expect(send(page).locator("td.result")).to_have_text(["1.0", "2.0", "3.0"])
    page.get_by_role("textbox", name="Table").fill("[[4, 5, 6]]")
    expect(send(page).locator("td.result")).to_have_text(["4.0", "5.0", "6.0"])


def test_decimal_commas_are_read_or_asked_about(table_of):
    page = table_of("same")
    upload(page, "1.200;3;10,5\n")
    expect(send(page).locator("td.result")).to_have_text(["1200.0", "3.0", "10.5"])
    upload(page, "1,200;3;10\n")
    expect(mistake(page)).to_have_text(
        re.compile("rows.csv: line 1, column 1: .* fraction.*the Decimals menu", re.S)
    )
    page.get_by_label("Decimals").select_option("Decimal comma")
    expect(send(page).locator("td.result")).to_have_text(["1.2", "3.0", "10.0"])


def test_pandas_numbered_heading_is_asked_about(table_of, tmp_path):
    page = table_of("same")
    upload(page, pd.DataFrame([[5, 6, 7]]).to_csv(index=False))
    expect(mistake(page)).to_contain_text("line 1 could be a header or data")
    page.get_by_label("Header").select_option("Has a header")
    expect(send(page).locator("td.result")).to_have_text(["5.0", "6.0", "7.0"])

    page = table_of("species")
    upload(page, pd.DataFrame(FLOWERS.to_numpy()).to_csv(index=False))
    expect(mistake(page)).to_contain_text("line 1 could be a header or data")
    page.get_by_role("textbox", name="Columns").fill("0,1,2,3")
    assert_answers(answers(page, tmp_path), SPECIES, FLOWERS)


def test_an_index_quoted_cells_an_empty_cell_and_a_text_column_are_read(table_of, tmp_path):
    page = table_of("risk")
    upload(page, ORDERS.to_csv(quoting=1))
    assert_answers(answers(page, tmp_path), RISK, ORDERS)

    page = table_of("same")
    upload(page, ',a,b,c\n0,"1",2,3\n')
    expect(region(page, "Try it")).to_contain_text("Skipped column 1, as pandas' index")
    expect(send(page).locator("td.result")).to_have_text(["1.0", "2.0", "3.0"])
    upload(page, "1,2,3\n4,,6\n")
    expect(mistake(page)).to_contain_text("line 2, column 2: an empty cell is not a number")


def test_one_short_row_among_150_is_named(table_of):
    page, lines = table_of("species"), FLOWERS.to_csv(index=False).splitlines()
    lines[76] = "1,2,3"
    upload(page, "\n".join(lines))
    expect(mistake(page)).to_contain_text("rows.csv: line 77 has 3 cells, where the first has 4")


def test_each_message_in_a_file_gets_a_row_from_a_text_model(table_of, tmp_path):
    page, chosen = table_of("bert-classifier"), [0, 4, 6, 12]
    messages = pd.DataFrame({"id": chosen, "message": [folders.TEXTS[at] for at in chosen]})
    page.get_by_role("radio", name="Tensors").check()
    file = {"name": "a.csv", "mimeType": "text/csv", "buffer": messages.to_csv(index=False).encode()}
    page.get_by_label("Tensor file").first.set_input_files(file)
    expect(mistake(page)).to_contain_text("could be a header or data")
    page.get_by_role("textbox", name="Columns").fill("message")
    saved, expected = answers(page, tmp_path), folders.expected("bert-classifier")[chosen]
    pd.testing.assert_frame_equal(saved[["id", "message"]], messages)
    classes = [f"probabilities[{name}]" for name in ("bad", "fair", "good")]
    np.testing.assert_allclose(saved[classes], expected, atol=1e-4)


def test_many_rows_are_drawn_a_page_at_a_time_and_all_saved(table_of, tmp_path):
    page, many = table_of("species"), pd.concat([FLOWERS] * 100, ignore_index=True)
    upload(page, many.to_csv())
    assert_answers(answers(page, tmp_path), SPECIES, many)
    rows = page.get_by_role("group", name="Answers by row").locator("tbody th")
    page.get_by_role("button", name="Next").press("Enter")
    expect(rows).to_have_text([str(row) for row in range(11, 21)])
    page.get_by_label("Go to row").fill("15000")
    expect(rows.last).to_have_text("15,000")


@in_both_browsers
def test_a_file_that_is_saved_again_is_not_answered_beside_its_old_rows(served, visit, tmp_path):
    page, file = visit(served.url, model="same"), tmp_path / "rows.csv"
    file.write_text("1,2,3\n4,5,6\n")
    os.utime(file, (1e9, 1e9))
    page.get_by_role("radio", name="Table").check()
    page.get_by_label("Table file").set_input_files(file)
    expect(region(page, "Try it")).to_contain_text("Read as 2 rows")
    file.write_text("7,8,9\n4,5,678\n")
    page.get_by_role("button", name="Send").click()
    expect(mistake(page)).to_contain_text("rows.csv has changed")


def test_no_cell_of_a_saved_table_runs_as_a_formula(table_of, tmp_path):
    page, notes = table_of("species"), ["=1+1", "@home", "-2+3", "-2.5", "+4"]
    upload(page, FLOWERS[:5].assign(**{"=note": notes}).to_parquet(), "rows.parquet")
    assert answers(page, tmp_path)["'=note"].tolist() == ["'=1+1", "'@home", "'-2+3", "-2.5", "+4"]


def test_answers_are_not_put_beside_the_lines_of_a_table_that_was_one_row(table_of):
    page = table_of("series")
    upload(page, "1,2\n3,6\n")
    expect(send(page).locator(".code").first).to_have_text("[2.0, 4.0]")
    expect(page.get_by_role("group", name="Answers by row")).to_have_count(0)


def test_a_value_for_each_row_is_not_shown_as_a_score_for_each_class(table_of):
    page = table_of("column")
    page.get_by_role("radio", name="Tensors").check()
    page.get_by_role("textbox").fill("0.25\n0.75")
    expect(send(page).locator(".code").first).to_have_text("[[0.25], [0.75]]")


def test_a_proxy_that_refuses_the_preview_does_not_stop_the_call(table_of):
    page = table_of("same")
    with page.expect_response("**/preview/rows?*"):
        page.route("**/preview/rows?*", lambda it: it.fulfill(status=413, body="<h1>Too large</h1>"))
        upload(page, "1,2,3\n")
    try:
        expect(send(page)).to_contain_text("[[1.0, 2.0, 3.0]]")
    finally:
        page.unroute("**/preview/rows?*")


def test_a_mistake_in_a_tensor_names_its_field_and_line(table_of):
    page = table_of("same")
    page.get_by_role("radio", name="Tensors").check()
    for text, said in [
        ("1 2 3\n\n4 5", "x: Line 3 has 2 values, where line 1 has 3."),
        ("1 2 3\n4 five 6", 'x: Line 2: "five" is not a value of FP64.'),
        (
            "1.200;3;10,5",
            'x: Line 1: "1.200;3;10,5" is not a value of FP64. For CSV or JSON rows, choose Table.',
        ),
        ("1,5", 'x: Line 1: "1,5" is not a value of FP64. For CSV or JSON rows, choose Table.'),
        ("[[1, 2, 3], [4]]", "x: Row 2: It is a list of 1, where the first is a list of 3."),
        ("[[1, 2, 3], [4, null, 6]]", 'x: Row 2: Value 2: "null" is not a value of FP64.'),
        ("[[1, 2, 3],\n [4, x, 6]]", "x: This is not JSON: see line 2, column 6."),
    ]:
        page.get_by_role("textbox").fill(text)
        expect(mistake(page)).to_have_text(said)
