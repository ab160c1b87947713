"""Keeps the exports of `architectures.py`, which runs apart since PyTorch is slow to import."""

import hashlib
import subprocess
import sys
from pathlib import Path

from harness import cached

PROGRAM = Path(__file__).with_name("architectures.py")


def exported(exporter, group):
    """A folder with a folder for each architecture of the group."""

    def export(folder):
        done = subprocess.run(
            [sys.executable, PROGRAM, folder, exporter, group], capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stderr[-3000:]

    return cached(f"{exporter}-{group}-{hashlib.sha256(PROGRAM.read_bytes()).hexdigest()[:8]}", export)
