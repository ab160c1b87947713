import json
import pickle
import shutil

import pytest

from harness import cached
from mlflow_models import folders


@pytest.fixture(scope="session")
def folder():
    return cached("mlflow-folders", folders.build)


@pytest.fixture(scope="session")
def cases(folder):
    """By model and title: the content type, the body, and MLflow's status and answer."""
    return pickle.loads((folder / "cases").read_bytes())


@pytest.fixture(scope="module")
def server(folder, names, module_repository, module_start, tmp_path_factory):
    """Of the models that the test's file `names`. Importing skops or MLflow takes each worker seconds."""
    for name in names:
        shutil.copytree(folder / name, module_repository / name)
    settings = tmp_path_factory.mktemp("settings") / "infermux.toml"
    trusted = {name: types for name, types in folders.TRUSTED.items() if name in names}
    settings.write_text(
        "".join(f"[models.{name}]\ntrusted_types = {json.dumps(it)}\n" for name, it in trusted.items())
    )
    return module_start("serve", module_repository, "--config", settings)
