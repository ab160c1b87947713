"""Imports the user's service, on our stand-in for BentoML where that is enough."""

from __future__ import annotations

import importlib
import importlib.util
import json
import os
import sys
from pathlib import Path
from typing import Any

from .._definition import Service
from .._worker import Host, LoadError, Restart, Source
from . import configuration, gpus, installed
from .alias import Alias
from .function import is_function, service_of
from .instance import services_of
from .project import pinned_revisions, read_project
from .scan import first_lacking_name

MODES = ("auto", "alias", "installed")


def option(source: Source, name: str) -> str:
    """From the command line, or else from `INFERMUX_NAME`."""
    return source.parameters.get(name) or os.environ.get(f"INFERMUX_{name.upper()}", "")


def load_service(source: Source, host: Host) -> tuple[Any, bool]:
    """The service, and whether the installed BentoML is in use."""
    os.environ.update(source.arguments.get("environment", {}))
    configuration.anchor_file()
    folder = Path(source.model_dir).resolve()
    os.chdir(folder)
    sys.path.insert(0, str(folder))
    module, _, attribute = source.path.partition(":")
    module = module.removesuffix(".py").removeprefix("./").replace("/", ".")
    arguments = json.loads(source.parameters.get("arguments") or "{}")

    is_installed = _choose(source, host, folder, module)
    project = source.parameters.get("project")
    if is_installed:
        installed.prepare(arguments)
    elif arguments or project:
        from . import stand_ins

        description = read_project(project) if project else {}
        stand_ins.arguments.update(description.get("args") or {}, **arguments)
        stand_ins.revisions.update(pinned_revisions(description))
    service = (
        installed.load_project(project) if is_installed and project else _find(module, attribute, folder)
    )
    _set_environment(service)
    _assign_gpus(service, source, host)
    return service, is_installed


def _choose(source: Source, host: Host, folder: Path, module: str) -> bool:
    mode = source.arguments.get("bentoml") or option(source, "bentoml") or "auto"
    if mode not in MODES:
        raise LoadError(f"INFERMUX_BENTOML is {mode!r}; it must be one of {', '.join(MODES)}")
    is_there = importlib.util.find_spec("bentoml") is not None
    if mode == "installed" and not is_there:
        raise LoadError("the installed BentoML was asked for, but there is none; run `pip install bentoml`")
    if mode == "auto" and (lacking := first_lacking_name(folder, module)):
        if is_there:
            host.log("info", _reason(lacking))
            return True
        host.log(
            "warn", f"the service's code names `{lacking}`, which works only after `pip install bentoml`"
        )

    def on_lack(name: str) -> str:
        if mode == "alias":
            return "leave the choice of BentoML at `auto`, so that the installed one is used"
        if is_there:
            raise Restart(_reason(name), {"bentoml": "installed"})
        return "run `pip install bentoml`, and it is used for this service"

    if mode != "installed":
        Alias(on_lack).install()
    return bool(mode == "installed")


def _reason(name: str) -> str:
    return f"the service uses `{name}`, so it runs on the installed BentoML"


def _is_service(value: object) -> bool:
    return isinstance(value, Service) or installed.is_service(value)


def _find(name: str, attribute: str, folder: Path) -> Any:
    try:
        module = importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise LoadError(
            f"there is no module `{name}` in {folder}, or installed; run from the folder that holds it"
        ) from None
    found = {key: value for key, value in vars(module).items() if _is_service(value)}
    choices = f"its services are: {', '.join(found)}" if found else "it defines no service"
    functions = [
        key for key, value in vars(module).items() if is_function(value) and value.__module__ == name
    ]
    if functions and not found:
        choices += f", but a function can be served, as in `{name}:{functions[-1]}`"
    if attribute:
        value: Any = module
        for key in attribute.split("."):
            value = getattr(value, key, None)
        if is_function(value):
            return service_of(value, attribute.rpartition(".")[2])
        if not _is_service(value):
            problem = "has no" if value is None else "has neither a service nor a function as"
            raise LoadError(f"module `{name}` {problem} `{attribute}`; {choices}")
        return value
    needed = {id(each) for service in found.values() for each in services_of(service)[:-1]}
    entries = {id(service): service for service in found.values() if id(service) not in needed}
    if len(entries) != 1:
        raise LoadError(f"say which service of `{name}` to run, as in `{name}:Name`; {choices}")
    return entries.popitem()[1]


def _set_environment(service: Any) -> None:
    """Libraries read variables when they are imported, so new ones take a fresh process."""
    new = {}
    for entry in (entry for each in services_of(service) for entry in getattr(each, "envs", ())):
        name, value, stage = (
            entry.get(key) if isinstance(entry, dict) else getattr(entry, key, None)
            for key in ("name", "value", "stage")
        )
        if stage == "build" or name in os.environ:
            continue
        if not value:
            raise LoadError(
                f"Environment variable '{name}' is required but not set; set it, or give it a value in `envs`"
            )
        new[name] = str(value)
    if new:
        raise Restart(f"the service sets {', '.join(map(str, new))} in `envs`", {"environment": new})


def _assign_gpus(service: Any, source: Source, host: Host) -> None:
    """CUDA reads the variable once, and importing the service may have started it."""
    configs = [configuration.config_of(each) for each in services_of(service)]
    logs_warnings = source.instance == 0 and source.first
    if not source.gpus:
        if logs_warnings and any(map(gpus.asked_by, configs)):
            host.log("warn", "`resources.gpu` is ignored: the server has no GPU")
        return
    count = gpus.count(configs, os.environ)
    if count > len(source.gpus) and logs_warnings:
        host.log("warn", f"`resources.gpu` asks for {count}, but the server has {len(source.gpus)} GPUs")
    if 0 < count < len(source.gpus):
        visible = {gpus.VISIBLE: ",".join(map(str, source.gpus[:count]))}
        environment = {**source.arguments.get("environment", {}), **visible}
        raise Restart(f"`resources.gpu` gives the service {count} of the GPUs", {"environment": environment})
