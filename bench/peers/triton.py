"""The real Triton 2.51, out of NVIDIA's PyTriton wheel, with its Python backend and our `echo`."""

import hashlib
import inspect
import os
import shutil
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from pathlib import Path

from bench.peers import install
from bench.process import Ports, Server

ECHO_SOURCE = Path(__file__).with_name("echo_backend.c")
INSIDE_WHEEL = "pytriton/tritonserver"


def _build(folder: Path) -> None:
    install.unpack(folder, "nvidia-pytriton==0.7.0")
    # Under NumPy 2, this Triton's Python backend answers with empty tensors. It takes its packages
    # from the `python3` on PATH and ignores PYTHONPATH, so it gets an environment of its own.
    install.run(sys.executable, "-m", "venv", "--without-pip", folder / "venv")
    packages = folder / f"venv/lib/python{install.PYTHON}/site-packages"
    install.unpack(packages, "numpy==1.26.4")
    (packages / "others.pth").write_text("import os, sys; sys.path += os.environ['PYTHONPATH'].split(':')\n")
    home = folder / INSIDE_WHEEL
    stub = home / "python_backend_stubs" / install.PYTHON / "triton_python_backend_stub"
    shutil.copy(stub, home / "backends/python")
    (home / "backends/echo").mkdir()
    compiler = install.tool("cc", "install a C compiler")
    install.run(
        compiler, "-O2", "-shared", "-fPIC", ECHO_SOURCE, "-o", home / "backends/echo/libtriton_echo.so"
    )


def start(
    repository: Path, *flags: str, cpus: Sequence[int] = (), env: Mapping[str, str] | None = None
) -> Server:
    """Python models get NumPy 1, and can import whatever else this interpreter can."""
    recipe = hashlib.sha256(ECHO_SOURCE.read_bytes() + inspect.getsource(_build).encode()).hexdigest()
    folder = install.cached(f"triton-2.51-{recipe[:8]}", _build)
    home, ports = folder / INSIDE_WHEEL, Ports()
    command = [
        str(home / "bin/tritonserver"),
        f"--model-repository={repository}",
        f"--backend-directory={home / 'backends'}",
        f"--cache-directory={home / 'caches'}",
        *ports.triton_flags(),
        *flags,
    ]
    interpreter = {
        "LD_LIBRARY_PATH": sysconfig.get_config_var("LIBDIR"),
        "PATH": f"{folder / 'venv/bin'}:{os.environ['PATH']}",
        "PYTHONPATH": sysconfig.get_path("purelib"),
    }
    return Server(command, ports, cpus=cpus, env={**interpreter, **(env or {})})
