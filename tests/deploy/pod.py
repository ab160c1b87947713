"""Runs the binary as a kubelet would run the image: as its user, with its variables and the pod's
arguments and volumes, on a root that cannot be written to. Only the addresses differ.
"""

import os
import re
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

import requests

from deploy.chart import DEPLOY
from harness import binary
from harness.programs import from_conda_forge

CONTAINERFILE = (DEPLOY / "Containerfile").read_text()
PROGRAMS = Path("/run/image")
REPLACED = {"dev", "mnt", "proc", "run", "sys", "tmp"}


def instruction(name):
    """The arguments of the Containerfile's last instruction of that name."""
    return re.findall(rf"^{name} (.*)", CONTAINERFILE, re.MULTILINE)[-1]


def project(folder, files):
    """Writes or updates a ConfigMap's or Secret's volume as the kubelet does: by swapping one link."""
    folder.mkdir(exist_ok=True)
    earlier = [path for path in folder.glob("..*") if not path.is_symlink()]
    fresh = Path(tempfile.mkdtemp(prefix="..", dir=folder))
    for name, content in files.items():
        (fresh / name).parent.mkdir(parents=True, exist_ok=True)
        (fresh / name).write_bytes(content.encode() if isinstance(content, str) else content)
    (folder / "..data_tmp").symlink_to(fresh.name)
    (folder / "..data_tmp").replace(folder / "..data")
    for top in {Path(name).parts[0] for name in files}:
        if not (folder / top).is_symlink():
            (folder / top).symlink_to(f"..data/{top}")
    for path in earlier:
        shutil.rmtree(path)
    return folder


def start_container(start, folder, container, volumes, **options):
    """`volumes` gives the folder behind each of the container's mounts, by name. One that is left out
    is an emptyDir, and a number is a disk of that many bytes. `start` is the fixture, and `options` are its.
    """
    user, group = instruction("USER").split(":")
    user = str(container.get("securityContext", {}).get("runAsUser", user))
    assert user != "0"
    sandbox = [from_conda_forge("bubblewrap", "0.11.1", "bwrap"), "--die-with-parent", "--cap-drop", "ALL"]
    sandbox += ["--unshare-user", "--uid", user, "--gid", group, "--dev", "/dev", "--bind", "/proc", "/proc"]
    replaced = REPLACED | {Path(mount["mountPath"]).parts[1] for mount in container["volumeMounts"]}
    for top in Path("/").iterdir():
        if top.is_dir() and top.name not in replaced:
            sandbox += ["--ro-bind", top, top]
    for mount in container["volumeMounts"]:
        source = volumes.get(mount["name"]) or tempfile.mkdtemp(dir=folder)
        if isinstance(source, int):
            sandbox += ["--size", source, "--tmpfs", mount["mountPath"]]
            continue
        sandbox += ["--ro-bind" if mount.get("readOnly") else "--bind", source, mount["mountPath"]]
    for prefix in (sys.prefix, sys.base_prefix):
        sandbox += ["--ro-bind", prefix, prefix]

    (program,) = container.get("command") or [instruction("ENTRYPOINT").strip('["]')]
    sandbox += ["--ro-bind", binary(), PROGRAMS / "infermux"]
    if program != "infermux":
        assert f"ln -s /opt/infermux/bin/infermux {program}" in CONTAINERFILE
        sandbox += ["--symlink", "infermux", PROGRAMS / Path(program).name]
    sandbox += ["--remount-ro", "/dev", "--remount-ro", "/"]
    sandbox += ["--chdir", container.get("workingDir", instruction("WORKDIR")), "--clearenv"]
    variables = dict(pair.split("=") for pair in instruction("ENV").split())
    variables |= {"PATH": os.defpath, "VIRTUAL_ENV": sys.prefix}
    variables |= {each["name"]: each["value"] for each in container.get("env", [])}
    for name, value in variables.items():
        sandbox += ["--setenv", name, value]

    script = Path(tempfile.mkdtemp(dir=folder)) / Path(program).name
    script.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, sandbox))} {PROGRAMS / script.name} "$@"\n')
    script.chmod(0o755)
    words = container["args"] if program == "infermux" else [script.name, *container["args"]]
    return start(*words, executable=script, **options)


def probe(server, container, kind):
    """Whether the container's liveness, readiness or startup probe passes."""
    check = container[f"{kind}Probe"]["httpGet"]
    port = {"metrics": server.metrics_port, 8080: server.http_port}[check["port"]]
    assert server.process.poll() is None, server.log
    try:
        return server.session.get(f"http://127.0.0.1:{port}{check['path']}", timeout=10).ok
    except requests.ConnectionError:
        return False
