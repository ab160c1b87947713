"""Plain functions, served with no decorator."""

import pytest

from harness import run

APP = """
import numpy as np

class Model:
    def predict(self, X):
        return 2 * np.asarray(X)[:, 0]

model = Model()

def untyped(x, times=2):
    return x * times

async def awaited(x: np.ndarray) -> np.ndarray:
    return x + 1

def letters(word: str, /):
    yield from word
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("functions")
    (folder / "app.py").write_text(APP)
    return folder


def test_each_kind_of_function_is_served(start, folder):
    server = start("serve", "app:untyped", "app.py:awaited", "app:letters", "app:model.predict", cwd=folder)
    assert server.post("/untyped", json={"x": [1]}).json() == [1, 1]
    assert server.post("/untyped", json={}).status_code == 400
    assert server.post("/awaited", json={"x": [[1, 2]]}).json() == [[2, 3]]
    assert server.post("/v1/models/awaited:predict", json={"instances": [1]}).json() == {"predictions": [2]}
    assert server.post("/letters", data="abc").text == "abc"
    assert server.post("/predict", json={"X": [[2]]}).json() == [4]


@pytest.mark.parametrize("target", ["app.py", "app:misspelt"])
def test_a_near_miss_is_told_how_to_name_a_function(tmp_path, target):
    (tmp_path / "app.py").write_text("def predict(x): ...")
    done = run("check", target, cwd=tmp_path)
    assert done.returncode == 1
    assert "`app:predict`" in done.stdout
