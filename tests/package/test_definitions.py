import asyncio
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import numpy as np
import numpy.typing as npt
import pytest

import infermux
from infermux._service.scan import first_lacking_name
from infermux._service.schemas import adapter, client_schema
from infermux.validators import Shape


@infermux.service
class Inner:
    @infermux.api(batchable=True)
    async def double(self, numbers: list[int]) -> list[int]:
        return [2 * number for number in numbers]


@infermux.service(name="outer", workers=2)
class Outer:
    inner = infermux.depends(Inner)

    @infermux.api
    def run(self, number: int = infermux.Field(4)) -> int:
        return self.inner.to_sync.double([number])[0]

    @infermux.api
    def spread(self, first: int, *rest: int, **named) -> list:
        return [first, rest, named]


def schema(func, **options):
    return client_schema(adapter(infermux.api(**options)(func).input_spec).json_schema())


def test_a_service_runs_with_no_server():
    assert (Outer.name, Outer.config, list(Outer.apis)) == ("outer", {"workers": 2}, ["run", "spread"])
    assert Outer().run() == 8
    assert asyncio.run(Outer().to_async.run("3")) == 6


def test_schemas_come_from_type_hints():
    def method(
        self, a: npt.NDArray[np.float32], b: "Annotated[np.ndarray, Shape((2,))] | None", c: list[Path], ctx
    ): ...

    fields = schema(method)["properties"]
    assert list(fields) == ["a", "b", "c"]
    assert (fields["a"]["dtype"], fields["b"]["shape"], fields["c"]["items"]["type"]) == (
        "float32",
        (2,),
        "file",
    )
    assert list(client_schema(adapter(Outer.apis["spread"].input_spec).json_schema())["properties"]) == [
        "first",
        "args",
        "kwargs",
    ]


class Tree(infermux.IODescriptor):
    weights: np.ndarray
    children: "list[Tree]" = infermux.Field([])


def test_a_model_may_hold_arrays_and_itself():
    assert Tree(weights=[1], children=[{"weights": [[2]]}]).children[0].weights.shape == (1, 1)
    assert schema(lambda self, **fields: 0, input_spec=Tree)["properties"]["weights"]["type"] == "tensor"


@pytest.mark.parametrize(
    ("func", "options", "words"),
    [
        (lambda self: 0, {"route": "plain"}, "leading slash"),
        (lambda self: 0, {"max_batch_size": 1}, "must be > 1"),
        (lambda self, a, /, b: 0, {}, "no other parameters"),
    ],
)
def test_bad_definitions(func, options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        infermux.api(**options)(func)


def test_a_model_can_be_called_only_in_a_server():
    with pytest.raises(infermux.exceptions.InfermuxException, match="infermux serve"):
        infermux.Model("any").infer(x=[1])


@pytest.mark.parametrize(
    ("source", "lacking"),
    [
        ("import bentoml as b\nb.io.JSON()\nb.images.Image().run('x')\nb.__file__", None),
        ("from bentoml._internal.service.inference_api import InferenceAPI", None),
        ("if TYPE_CHECKING:\n  from bentoml._internal.runner import Runner", None),
        ("import bentoml as b\ndef f(): return b.models.get('a')", "bentoml.models.get"),
        ("from bentoml import legacy\nlegacy.Runner", "bentoml.legacy.Runner"),
        ("from parts import one", "_bentoml_sdk"),
    ],
)
def test_the_scan_finds_what_only_bentoml_has(tmp_path, source, lacking):
    (tmp_path / "parts").mkdir()
    files = {"service.py": source, "parts/one.py": "from . import two", "parts/two.py": "import _bentoml_sdk"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert first_lacking_name(tmp_path, "service") == lacking


def test_the_old_style_imports_no_heavy_library():
    program = """if True:
        import sys, infermux
        assert not [name for name in sys.modules if name.startswith("infermux.")]
        infermux.Service("a").api(infermux.io.JSON(), infermux.io.Text())(len)
        import infermux._service.worker
        assert not {"asyncio", "numpy", "pandas", "PIL", "pydantic", "starlette"} & sys.modules.keys()
    """
    subprocess.run([sys.executable, "-c", program], cwd=Path(infermux.__file__).parents[1], check=True)
