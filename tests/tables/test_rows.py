"""Rows as people send them, through each API, against the library's own answers."""

import io
import json
from datetime import date
from decimal import Decimal

import numpy as np
import onnx
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tritonclient.grpc as grpc

from harness import graphs, run
from tables.fraud import MIXED, NUMBERS, frame

ROWS = frame(9)
PARQUET = "application/vnd.apache.parquet"
ROUTES = {"v2": "/v2/models/{}/infer", "tensorflow": "/v1/models/{}:predict"}
SETTINGS = """
[models.mixed]
optional_columns = ["age"]
[models.texts]
schema = [{ name = "day", type = "date" }, { name = "note", type = "text" }]
"""


@pytest.fixture(scope="module")
def server(module_start, models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("rows")
    (folder / "settings.toml").write_text(SETTINGS)
    echoes = {"plain": graphs.identity(np.float64, ("n", 2)), "texts": graphs.identity(object, ("n", 2))}
    for name, model in echoes.items():
        onnx.save(model, folder / f"{name}.onnx")
    paths = [*models.paths.values(), *(folder / f"{name}.onnx" for name in echoes)]
    started = module_start("serve", *paths, "--config", folder / "settings.toml", "--max-request-size=1MiB")
    for path in paths:
        started.wait_for(f"/v2/models/{path.stem}/ready", timeout=90)
    return started


def send(server, model, body, content_type="application/json", api="tensorflow", **headers):
    data = body if isinstance(body, str | bytes) else json.dumps(body)
    return server.post(
        ROUTES[api].format(model), data=data, headers={"Content-Type": content_type, **headers}
    )


def scores(answer):
    assert answer.status_code == 200, answer.text
    if rows := answer.json().get("predictions"):
        return [row["probabilities"][1] for row in rows]
    return next(it["data"][1::2] for it in answer.json()["outputs"] if it["name"] == "probabilities")


def refusal(answer, status=400):
    assert answer.status_code == status, answer.text
    return answer.json()["error"]


def parquet(table, **options):
    out = io.BytesIO()
    pq.write_table(table if isinstance(table, pa.Table) else pa.Table.from_pandas(table), out, **options)
    return out.getvalue()


SHUFFLED = ROWS[["country", "id", "abroad", "age", "amount"]]
BODIES = {
    "csv": (SHUFFLED.to_csv(), "text/csv"),
    "european": (SHUFFLED.to_csv(sep=";", decimal=",", lineterminator="\r\n").encode("utf-16"), "text/csv"),
    "spaced": (SHUFFLED.to_csv(index=False).replace(",", ", "), "text/csv; charset=utf-8"),
    "records": (SHUFFLED.to_json(orient="records"), "application/json"),
    "split": (SHUFFLED.to_json(orient="split"), "application/json"),
    "lines": (SHUFFLED.to_json(orient="records", lines=True), "application/jsonl"),
    "parquet": (parquet(SHUFFLED), PARQUET),
    "parquet 2": (parquet(SHUFFLED, compression="gzip", data_page_version="2.0", row_group_size=4), "x/y"),
    "zstd": (parquet(SHUFFLED, compression="zstd", use_dictionary=False), PARQUET),
    "lz4": (parquet(SHUFFLED, compression="lz4"), PARQUET),
}


@pytest.mark.parametrize("form", BODIES)
def test_every_form_of_a_table_gets_the_librarys_answers(server, models, form):
    for model in models.paths:
        for api in ROUTES:
            models.check(model, ROWS, scores(send(server, model, *BODIES[form], api)))


def test_instances_are_objects_by_name_or_lists_by_position(server, models):
    records = json.loads(ROWS.to_json(orient="records"))
    quoted = [{**row, "amount": str(row["amount"])} for row in records]
    for model, columns in {"numbers": NUMBERS, "mixed": MIXED, "picky": list(ROWS)}.items():
        lists = [[row[name] for name in columns] for row in records]
        for rows in (records, quoted, lists):
            models.check(model, ROWS, scores(send(server, model, {"instances": rows})))
        by_column = send(
            server, model, {"inputs": {name: [row[name] for row in records] for name in columns}}
        )
        models.check(model, ROWS, np.array(by_column.json()["outputs"]["probabilities"])[:, 1])


def test_an_absent_key_is_named_unless_it_is_optional(server, models):
    row = {"amount": 900, "abroad": True, "country": "BR"}
    assert "row 1: the row has no key `age`" in refusal(send(server, "numbers", {"instances": [row]}))
    expected = ROWS[:1].assign(amount=900.0, age=np.nan, abroad=True, country=pd.Categorical(["BR"]))
    models.check("mixed", expected, scores(send(server, "mixed", {"instances": [{**row, "note": 1}]})))
    assert "`Age` is not a column" in refusal(send(server, "mixed", {"instances": [{**row, "Age": 30}]}))


def test_v2_tensors_choose_their_signature_and_may_hold_null(server, models):
    def tensor(name, datatype, data):
        return {"name": name, "datatype": datatype, "shape": [len(data)], "data": data}

    values = json.loads(ROWS.to_json(orient="split"))
    values = dict(zip(values["columns"], map(list, zip(*values["data"], strict=True)), strict=True))
    datatypes = {"id": "BYTES", "amount": "FP64", "age": "FP64", "abroad": "BOOL", "country": "BYTES"}
    for model, names in {"numbers": NUMBERS, "mixed": MIXED, "picky": list(ROWS)}.items():
        inputs = [tensor(name, datatypes[name], values[name]) for name in reversed(names)]
        models.check(model, ROWS, scores(send(server, model, {"inputs": inputs}, api="v2")))
    inputs = [tensor(name, datatypes[name], values[name]) for name in MIXED if name != "age"]
    models.check(
        "mixed", ROWS.assign(age=np.nan), scores(send(server, "mixed", {"inputs": inputs}, api="v2"))
    )

    inputs = [grpc.InferInput(name, [len(ROWS)], "FP64") for name in NUMBERS]
    for each in inputs:
        each.set_data_from_numpy(ROWS[each.name()].to_numpy(float))
    models.check(
        "numbers", ROWS, server.grpc_client().infer("numbers", inputs).as_numpy("probabilities")[:, 1]
    )


@pytest.mark.parametrize("api", ROUTES)
def test_the_answer_is_csv_if_asked_for(server, models, api):
    answer = send(server, "picky", ROWS.to_csv(), "text/csv", api, Accept="text/csv")
    assert answer.headers["Content-Type"].startswith("text/csv")
    table = pd.read_csv(io.StringIO(answer.text))
    assert list(table) == ["label", "probabilities[fine]", "probabilities[fraud]"]
    models.check("picky", ROWS, table["probabilities[fraud]"])


def test_a_wrong_table_is_refused_with_its_place_and_a_parameter_settles_a_doubt(server):
    def error(text, parameters=""):
        return refusal(send(server, "numbers", text, "text/csv" + parameters))

    assert "the table has cost, age, abroad, and the model has amount, age, abroad" in error(
        "cost,age,abroad\n1,2,0"
    )
    assert "line 3, column 2: `old` is not a number" in error("amount,age,abroad\n1,2,0\n1,old,0")
    doubtful = "amount;age;abroad\n1,200;30;0"
    assert "decimal=comma" in error(doubtful)
    assert "`decimal` cannot be" in error(doubtful, "; decimal=dot")
    renamed = send(server, "numbers", "b,a,c\n30,1200,0", 'text/csv; columns="a,b,c"')
    assert scores(send(server, "numbers", doubtful, "text/csv; decimal=point")) == scores(renamed)


def test_an_unknown_category_is_missing_and_is_counted(server, models):
    def count():
        lines = server.get("/metrics").text.splitlines()
        series = 'infermux_unknown_category_total{model="mixed",version="1",column="country"} '
        return next(int(line.removeprefix(series)) for line in lines if line.startswith(series))

    before, unknown = count(), ROWS.assign(country=["XX", "YY", None] * 3)
    missing = ROWS.assign(country=pd.Categorical([None] * 9, ["BR"]))
    models.check("mixed", missing, scores(send(server, "mixed", unknown.to_csv(), "text/csv")))
    assert count() - before == 6


def test_a_tensor_model_takes_tables_and_stays_strict(server):
    for body, content_type in [("a,b\n1.5,2", "text/csv"), ({"columns": [0, 1], "data": [[1.5, 2]]}, "")]:
        assert send(server, "plain", body, content_type).json() == {"predictions": [[1.5, 2]]}
        assert send(server, "plain", body, content_type, "v2").json()["outputs"][0]["data"] == [1.5, 2]
    for value in (None, True, "2"):
        assert "not of expected type" in refusal(send(server, "plain", {"instances": [[1, value]]}))
        tensor = {"name": "x", "datatype": "FP64", "shape": [1, 2], "data": [1, value]}
        assert "expected a value of type FP64" in refusal(
            send(server, "plain", {"inputs": [tensor]}, api="v2")
        )


def test_parquets_types_keep_their_meaning(server):
    def echo(model, **columns):
        return send(server, model, parquet(pa.table(columns)), PARQUET).json()["predictions"][0]

    assert echo("plain", a=[Decimal("-12.34")], b=pa.array([2**32 - 1], pa.uint32())) == [-12.34, 2**32 - 1]
    assert echo("texts", note=[2**62 + 1], day=[date(1969, 12, 31)]) == ["1969-12-31", str(2**62 + 1)]
    moment = pd.Timestamp("2024-05-01 12:00:00.25Z")
    assert echo("texts", note=["é"], day=[moment], other=[[1]]) == ["2024-05-01T12:00:00.250Z", "é"]
    local = pa.Table.from_pandas(
        pd.DataFrame({"note": ["x"], "day": [moment.tz_convert("America/New_York")]})
    )
    # As Polars and PyArrow note the zone, and as fastparquet does.
    by_pandas = io.BytesIO()
    with pq.ParquetWriter(by_pandas, local.schema, store_schema=False) as writer:
        writer.add_key_value_metadata(local.schema.metadata)
        writer.write_table(local)
    for body in parquet(local.replace_schema_metadata()), by_pandas.getvalue():
        assert "`day` has the time zone `America/New_York`" in refusal(send(server, "texts", body, PARQUET))


def test_parquet_that_would_unpack_too_far_or_is_damaged_is_refused(server):
    rows = parquet(pa.table({"a": np.zeros(10**6), "b": np.zeros(10**6)}))
    assert "1000000 rows would take more" in refusal(send(server, "plain", rows, PARQUET), 413)
    page = parquet(pa.table({"day": ["2024-05-01"], "note": ["x" * 10**7]}), compression="zstd")
    assert "pages would take more" in refusal(send(server, "texts", page, PARQUET), 413)
    repeated = pa.DictionaryArray.from_arrays([0] * 1000, ["x" * 10**5])
    repeated = parquet(pa.table({"day": ["2024-05-01"] * 1000, "note": repeated}))
    assert "the rows would take more" in refusal(send(server, "texts", repeated, PARQUET), 413)
    assert "does not end as one does" in refusal(send(server, "plain", rows[:-9], PARQUET))


@pytest.mark.parametrize("protocol", ["json", "grpc"])
def test_infer_reads_the_same_forms(server, models, tmp_path, protocol):
    for name, form in {
        "a.csv": "european",
        "a.json": "records",
        "a.jsonl": "lines",
        "a.parquet": "parquet",
    }.items():
        body = BODIES[form][0]
        (tmp_path / name).write_bytes(body if isinstance(body, bytes) else body.encode())
        for model in models.paths:
            done = run("infer", model, tmp_path / name, "--json", "--url", server.address, "-p", protocol)
            assert done.returncode == 0, done.stderr
            models.check(model, ROWS, np.array(json.loads(done.stdout)["probabilities"])[:, 1])
