"""`infermux score`: a file in and a file out, with no server."""

import os
import signal
import subprocess

import numpy as np
import onnx
import pandas as pd
import pytest

from harness import binary, graphs, run, wait_until
from tables.fraud import frame

SAVE = {
    "csv": lambda table, path: table.to_csv(path, index=False),
    "jsonl": lambda table, path: table.to_json(path, orient="records", lines=True),
    "parquet": lambda table, path: table.to_parquet(path, row_group_size=15_000),
}
LOAD = {
    "csv": lambda path: pd.read_csv(path, dtype={"id": str}),
    "jsonl": lambda path: pd.read_json(path, lines=True, dtype={"id": str}),
    "parquet": pd.read_parquet,
}


@pytest.fixture
def score(tmp_path):
    def call(*arguments, status=0):
        done = run("score", *arguments, cwd=tmp_path)
        assert done.returncode == status, done.stderr
        assert not list(tmp_path.glob(".infermux-*"))
        return done.stderr

    return call


def echo(folder, dtype=np.float32, shape=("n", 2)):
    onnx.save(graphs.identity(dtype, shape), folder / "echo.onnx")
    return "echo.onnx"


@pytest.mark.parametrize(("given", "wanted"), [("csv", "parquet"), ("jsonl", "csv"), ("parquet", "jsonl")])
def test_a_file_of_many_chunks_is_scored_in_order(score, models, tmp_path, given, wanted):
    rows = frame(45_000)
    SAVE[given](rows, tmp_path / f"in.{given}")
    said = score(models.paths["mixed"], f"in.{given}", "--output", f"out.{wanted}", "--keep", "id")
    assert "scored 45000 rows" in said
    out = LOAD[wanted](tmp_path / f"out.{wanted}")
    assert out.id.tolist() == rows.id.tolist()
    models.check(
        "mixed", rows, out["probabilities[1]"] if wanted == "csv" else np.stack(out.probabilities)[:, 1]
    )


def test_rows_that_the_reader_or_the_model_refuses_are_set_aside(score, models, tmp_path):
    rows = frame(40)
    bad = rows.astype({"amount": object})
    bad.loc[3, "amount"], bad.loc[30, "amount"] = None, "lots"
    bad.to_csv(tmp_path / "in.csv", index=False)
    said = score(models.paths["picky"], "in.csv", "-o", "out.csv", "--keep=id", "--workers=1", status=3)
    assert "scored 38 rows into out.csv; 2 could not be, and are in out.rejected.csv" in said
    out, good = LOAD["csv"](tmp_path / "out.csv"), rows.drop([3, 30])
    assert out.id.tolist() == good.id.tolist()
    models.check("picky", good, out["probabilities[fraud]"])
    rejected, lines = (
        pd.read_csv(tmp_path / "out.rejected.csv"),
        (tmp_path / "in.csv").read_text().splitlines(),
    )
    assert rejected.line.tolist() == [5, 32] and rejected.row.tolist() == [lines[4], lines[31]]
    assert "NaN" in rejected.reason[0] and "line 32, column 2: `lots` is not a number" in rejected.reason[1]

    rows.to_csv(tmp_path / "in.csv")
    score(models.paths["numbers"], "in.csv", "-o", "out.csv")
    assert not (tmp_path / "out.rejected.csv").exists()


def test_any_model_that_takes_rows_scores(score, tmp_path):
    (tmp_path / "in.csv").write_text("y,a,b\n007,1,2\n8,3,4.5\n")
    score(echo(tmp_path, shape=(1, 2)), "in.csv", "-o", "out.parquet", "--keep=y")
    out = pd.read_parquet(tmp_path / "out.parquet")
    assert out.input_y.tolist() == ["007", "8"] and np.stack(out.y).tolist() == [[1, 2], [3, 4.5]]

    texts = pd.DataFrame({"id": [2**60 + 1, 2], "message": ['say "hi",\nthen go', ""]})
    texts.to_parquet(tmp_path / "in.parquet")
    score(echo(tmp_path, object, ("n",)), "in.parquet", "-o", "out.parquet", "--keep=id")
    assert pd.read_parquet(tmp_path / "out.parquet").to_numpy().tolist() == texts.to_numpy().tolist()


@pytest.mark.parametrize(
    ("text", "flags", "said"),
    [
        (
            "a,b\n" + "1,2\n" * 300_000 + '1,"2\n3,4\n',
            [],
            "line 300002, column 2: a quote opens and never closes",
        ),
        ("a,b\n1,x\n", [], "none of the first 1 rows could be scored: line 2, column 2"),
        ("a,b\n", [], "holds no rows"),
        ("a,b\n1,2\n", ["--keep=id"], "no column is headed `id`"),
        ("a,b\n1,2\n", ["--rejected=in.csv"], "three different files"),
    ],
    ids=["late fault", "all bad", "empty", "keep", "same file"],
)
def test_a_failure_leaves_the_old_output(score, tmp_path, text, flags, said):
    (tmp_path / "in.csv").write_text(text)
    (tmp_path / "out.csv").write_text("old")
    assert said in score(echo(tmp_path), "in.csv", "-o", "out.csv", *flags, status=1)
    assert (tmp_path / "out.csv").read_text() == "old"


def test_an_interrupted_run_leaves_nothing(tmp_path):
    os.mkfifo(tmp_path / "in.csv")
    command = [binary(), "score", echo(tmp_path), "in.csv", "-o", "out.csv"]
    with subprocess.Popen(command, cwd=tmp_path) as process, open(tmp_path / "in.csv", "w") as pipe:
        pipe.write("1,2\n" * 300_000)
        pipe.flush()
        wait_until(lambda: any(part.stat().st_size for part in tmp_path.glob(".infermux-*")))
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["echo.onnx", "in.csv"]
