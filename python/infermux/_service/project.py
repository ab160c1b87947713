"""What a Bento or a build folder says of its service, read as the installed BentoML would."""

from __future__ import annotations

import re
import sys
from pathlib import Path
from typing import Any

from .._optional import require

#: Most files say nothing that matters here, and so need no parser to be installed.
_MATTERS = re.compile(r"""^["']?args["']?\s*:(?!\s*\{\s*\})|registry:\s*huggingface""", re.MULTILINE)


def read_project(folder: str) -> dict[str, Any]:
    for name in "bento.yaml", "bentofile.yaml", "bentofile.yml", "pyproject.toml":
        file = Path(folder, name)
        if not file.is_file():
            continue
        text = file.read_text("utf-8-sig", "replace")
        if file.suffix != ".toml":
            return dict(require("yaml", f"Reading {name}").safe_load(text)) if _MATTERS.search(text) else {}
        if re.search(r"\bargs\s*[=.\]]", text):
            parser = require("tomllib" if sys.version_info >= (3, 11) else "tomli", f"Reading {name}")
            return dict(parser.loads(text).get("tool", {}).get("bentoml", {}).get("build", {}))
    return {}


def pinned_revisions(description: dict[str, Any]) -> dict[str, set[str]]:
    """The commits that a Bento was built with, by each Hugging Face model's id in lower case."""
    revisions: dict[str, set[str]] = {}
    for service in description.get("services") or ():
        for model in service.get("models") or ():
            pin = model.get("metadata") or {}
            if model.get("registry") == "huggingface" and pin.keys() >= {"model_id", "revision"}:
                revisions.setdefault(pin["model_id"].lower(), set()).add(pin["revision"])
    return revisions
