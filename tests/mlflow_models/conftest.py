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
def server(folder, module_repository, module_start, tmp_path_factory):
    shutil.copytree(folder, module_repository, dirs_exist_ok=True)
    settings = tmp_path_factory.mktemp("settings") / "infermux.toml"
    tables = [
        f"[models.{name}]\ntrusted_types = {json.dumps(types)}\n" for name, types in folders.TRUSTED.items()
    ]
    settings.write_text("".join(tables))
    return module_start("serve", module_repository, "--config", settings)
