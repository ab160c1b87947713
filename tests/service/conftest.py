import io
import sys
import textwrap
from pathlib import Path

import pytest
from PIL import Image

SERVICES = Path(__file__).with_name("services")


def _serve(start, home, mode, target, *flags, folder=SERVICES, env=None):
    events = home / "events"
    env = {
        "BENTOML_HOME": home,
        "BENTOML_DO_NOT_TRACK": "true",
        "EVENTS": events,
        "PYTHONDONTWRITEBYTECODE": "1",
        **(env or {}),
    }
    options = {"cwd": folder, "env": env, "wait": None}
    if mode == "real":
        server = start(
            "bentoml", "serve", target, *flags, executable=Path(sys.prefix, "bin/bentoml"), **options
        )
    else:
        server = start("bentoml", "serve", target, f"--bentoml={mode}", *flags, **options)
    server.mode = mode
    server.events = lambda: events.read_text().splitlines()
    server.wait_for("/readyz", timeout=150)
    return server


@pytest.fixture(scope="module")
def module_serve(module_start, tmp_path_factory):
    """Starts a file of `services/` in a mode: one of ours, or `real` for BentoML's own server."""
    return lambda *args, **options: _serve(module_start, tmp_path_factory.mktemp("home"), *args, **options)


@pytest.fixture
def serve(start, tmp_path):
    return lambda *args, **options: _serve(start, tmp_path, *args, **options)


@pytest.fixture
def project(tmp_path):
    """Writes files, by their names with `__` for a dot, and returns their folder."""

    def write(folder="project", **files):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (tmp_path / folder / name.replace("__", ".")).write_text(textwrap.dedent(text))
        return tmp_path / folder

    return write


@pytest.fixture(scope="session")
def png():
    """A red image, 4 wide and 2 high."""
    saved = io.BytesIO()
    Image.new("RGB", (4, 2), "red").save(saved, "PNG")
    return saved.getvalue()
