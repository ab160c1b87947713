"""Writes Triton model repositories."""

import os
import textwrap
from pathlib import Path


class Repository:
    """A folder of models, which can be passed wherever a path can."""

    def __init__(self, path):
        self.path = Path(path)
        self.path.mkdir(parents=True, exist_ok=True)

    def __fspath__(self):
        return str(self.path)

    __str__ = __fspath__

    def __truediv__(self, part):
        return self.path / part

    def add(self, name, model=None, config=None, *, version=1, filename=None, files=None):
        """Writes one version of a model and returns the model's folder.

        `model` is an ONNX graph, the text of a `model.py`, bytes, a path to link to, or None for an
        ensemble. `files` maps further paths, inside the model's folder, to any of the same.
        """
        folder = self.path / name
        (folder / str(version)).mkdir(parents=True, exist_ok=True)
        contents = dict(files or {})
        if config is not None:
            contents["config.pbtxt"] = config
        if model is not None:
            is_python = isinstance(model, str) or getattr(model, "suffix", "") == ".py"
            default = "model.py" if is_python else "model.onnx"
            contents[f"{version}/{filename or default}"] = model
        for path, content in contents.items():
            _write(folder / path, content)
        return folder


def _write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    if isinstance(content, os.PathLike):
        path.symlink_to(content)
    elif isinstance(content, str):
        path.write_text(textwrap.dedent(content))
    else:
        path.write_bytes(content if isinstance(content, bytes) else content.SerializeToString())
