"""A worker process's entry point: load, serve, close."""

from __future__ import annotations

import atexit
import faulthandler
import importlib
import io
import os
import signal
import sys
from dataclasses import asdict
from importlib.machinery import SourceFileLoader
from typing import Any, NoReturn

from .._optional import DISTRIBUTIONS
from . import frames
from .control import Listener
from .dispatch import Dispatcher
from .errors import LoadError, Restart, summary
from .frames import Channel
from .host import Host, exit_now
from .job import ResultWriter
from .journal import Journal
from .model import Description, Model, Source


def main() -> NoReturn:
    """The last three arguments are the jobs socket, the control socket and the journal."""
    jobs_socket, control_socket, journal_file = map(int, sys.argv[-3:])
    del sys.argv[1:]
    _prepare_diagnostics()

    control = Channel(control_socket)
    writer = ResultWriter(Channel(jobs_socket), Journal(journal_file))
    host = Host.current = Host(control)
    listener = Listener(control, host, writer)
    listener.start()

    message = listener.load_messages.get()
    source = Source(**message["source"])
    _write_no_bytecode_under(source.model_dir)
    if source.cores < (os.cpu_count() or 1):
        # Numerical libraries count the machine's cores, and know nothing of a container's quota.
        os.environ.setdefault("OMP_NUM_THREADS", str(source.cores))
    try:
        model = listener.model = importlib.import_module(message["kind"]).load(source, host)
        description = model.describe()
        dispatcher = Dispatcher(host, writer, description.signatures)
        control.send(frames.LOADED, meta=frames.to_json(_report(model, description)))
    except Restart as request:
        host.restart(request)
    except BaseException as error:
        if not isinstance(error, LoadError):
            host.log_exception("the model could not be loaded", error)
        control.send(frames.FAILED, meta=frames.to_json(_failure(error)))
        exit_now(1)

    dispatcher.serve()
    try:
        model.close()
    except BaseException as error:
        host.log_exception("the model failed while closing", error)
    atexit._run_exitfuncs()
    exit_now(0)


def _prepare_diagnostics() -> None:
    """Prints reach the log line by line, and a crash or a hang leaves every thread's stack there."""
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR2)


def _write_no_bytecode_under(folder: str) -> None:
    """Keeps `__pycache__` out of the user's repository.

    `sys.dont_write_bytecode` would do that too, but an environment installed without bytecode
    would then compile all its libraries at every start.
    """
    prefixes = tuple(os.path.join(form(folder), "") for form in (os.path.abspath, os.path.realpath))
    write = SourceFileLoader.set_data

    def set_data(self: SourceFileLoader, path: str, data: Any, **options: Any) -> None:
        if not os.path.abspath(path).startswith(prefixes) or "site-packages" in path:
            write(self, path, data, **options)

    SourceFileLoader.set_data = set_data  # type: ignore[method-assign]


def _report(model: Model, description: Description) -> dict[str, Any]:
    python = "python {}.{}.{}".format(*sys.version_info)
    signatures = [
        {
            "name": signature.name,
            "inputs": [asdict(spec) for spec in signature.inputs],
            "outputs": [asdict(spec) for spec in signature.outputs],
            "max_batch_size": signature.max_batch_size,
            "concurrency": signature.concurrency,
            "streams": signature.streams,
        }
        for signature in description.signatures
    ]
    return {
        **vars(description),
        "signatures": signatures,
        "engine": f"{description.engine}, {python}" if description.engine else python,
        "checks_readiness": type(model).is_ready is not Model.is_ready,
        "has_metrics": type(model).metrics is not Model.metrics,
    }


def _failure(error: BaseException) -> dict[str, Any]:
    failure = {"message": str(error) if isinstance(error, LoadError) else summary(error)}
    if isinstance(error, ModuleNotFoundError) and error.name:
        module = error.name.partition(".")[0]
        failure["hint"] = (
            f"if it is a library, `pip install {DISTRIBUTIONS.get(module, module)}` in the model's Python "
            "environment, or choose another with --python"
        )
    return failure
