"""NVIDIA's `perf_analyzer`, which is built for a newer C library than some systems have."""

import platform
from pathlib import Path

from bench.peers import install

GLIBC_NEEDED = (2, 38)


def _build(folder: Path) -> None:
    install.unpack(folder, f"--platform=manylinux_2_38_{platform.machine()}", "perf-analyzer==2.60.0")
    (folder / "perf_analyzer/bin/perf_analyzer").chmod(0o755)


def _build_libraries(folder: Path) -> None:
    remedy = "perf_analyzer needs glibc 2.38, which on this system comes from conda-forge; install micromamba"
    micromamba = install.tool("micromamba", remedy)
    install.run(
        micromamba, "create", "-y", "-p", folder, "-c", "conda-forge", "sysroot_linux-64=2.39", "libstdcxx"
    )


def command() -> list[str]:
    """The words that start it."""
    program = str(install.cached("perf-analyzer-2.60", _build) / "perf_analyzer/bin/perf_analyzer")
    if tuple(map(int, platform.libc_ver()[1].split("."))) >= GLIBC_NEEDED:
        return [program]
    libraries = install.cached("glibc-2.39", _build_libraries)
    glibc = libraries / "x86_64-conda-linux-gnu/sysroot/lib64"
    return [str(glibc / "ld-linux-x86-64.so.2"), "--library-path", f"{glibc}:{libraries / 'lib'}", program]
