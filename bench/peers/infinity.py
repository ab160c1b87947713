"""Infinity 0.0.78, an embedding server, on PyTorch or on ONNX Runtime."""

import sys
from pathlib import Path

from bench.peers import install
from bench.process import HOST, Ports, Server
from bench.rig import Rig

REQUIREMENTS = [
    "infinity-emb[server,torch,optimum]==0.0.78",
    # It does not start with the latest releases of these.
    *("click==8.1.8", "optimum==1.24.0", "pyarrow==17.0.0", "transformers==4.48.3"),
]


def _build(folder: Path) -> None:
    # uv links PyTorch's gigabytes from its cache, where pip would copy them.
    uv = install.tool("uv", "run the benchmarks through `scripts/test bench`")
    install.run(uv, "venv", f"--python={sys.executable}", folder)
    install.run(uv, "pip", "install", "--compile-bytecode", f"--python={folder}", *REQUIREMENTS)


def _environment() -> Path:
    return install.cached("infinity-0.0.78", _build)


def packages() -> Path:
    """A sentence-transformers that works under NumPy 1, which Triton's Python backend needs."""
    return _environment() / f"lib/python{install.PYTHON}/site-packages"


def start(rig: Rig, model: Path, *flags: str) -> Server:
    """Serves the folder `model` under the name `model`, with OpenAI's routes under `/v1`."""
    ports = Ports()
    command = [
        str(_environment() / "bin/infinity_emb"),
        "v2",
        f"--model-id={model}",
        "--served-model-name=model",
        "--device=cpu",
        "--url-prefix=/v1",
        "--no-bettertransformer",
        "--no-model-warmup",
        "--log-level=error",
        f"--host={HOST}",
        f"--port={ports.http}",
        *flags,
    ]
    # Left to itself, ONNX Runtime pins a thread to each of the machine's cores, whatever `taskset` said.
    threads = dict.fromkeys(["OMP_NUM_THREADS", "ORT_INTRA_OP_NUM_THREADS"], str(len(rig.server_cpus)))
    env = {"DO_NOT_TRACK": "1", "HF_HUB_OFFLINE": "1", **threads}
    return rig.start(command, ports, env=env, cwd=rig.folder, ready="/health")
