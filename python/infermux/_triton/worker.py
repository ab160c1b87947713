"""Loads a `model.py`, and calls its `execute`."""

from __future__ import annotations

import importlib.util
import inspect
import json
import os
import sys
import types
from importlib.machinery import SourceFileLoader
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from infermux._worker import Description, Host, Job, LoadError, Model, ServerError, Signature, Source
from infermux._worker.errors import summary
from infermux._worker.failures import fail_batch, is_shared
from infermux._worker.model import is_one_plain_queue, place_in

from . import metrics, server, waiting
from . import response as responding
from .config import ModelConfig
from .errors import TritonModelException
from .gpu import GpuTensors
from .outputs import OutputChecker
from .request import RELEASE_RESCHEDULE, ReceivedRequest
from .response import InferenceResponse, InferenceResponseSender, finish


def load(source: Source, host: Host) -> Model:
    model_class = getattr(_import(source), "TritonPythonModel", None)
    if not hasattr(model_class, "execute"):
        raise LoadError(
            f"{os.path.basename(source.path)} has no class TritonPythonModel with a method execute; "
            "to serve a function or a service, give its name too, as in `app:predict`"
        )
    kind = _CheckedModel if hasattr(model_class, "is_ready") else _PythonModel
    return kind(model_class, source, host)


def _import(source: Source) -> types.ModuleType:
    """As in Triton, the version's folder is a package, so relative imports work beside plain ones."""
    folder, filename = os.path.split(source.path)
    server.version_folder = folder
    sys.path += [folder, source.model_dir]
    package = sys.modules[str(source.version)] = types.ModuleType(str(source.version))
    package.__path__ = [folder]
    name = f"{source.version}.{filename.partition('.')[0]}"
    loader = SourceFileLoader(name, source.path)
    spec = importlib.util.spec_from_loader(name, loader)
    if spec is None:
        raise LoadError(f"{filename} cannot be imported")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def _auto_complete(model_class: Any, source: Source) -> dict[str, Any] | None:
    if not (source.auto_complete and hasattr(model_class, "auto_complete_config")):
        return None
    completed = model_class.auto_complete_config(ModelConfig(json.dumps(source.config)))
    if not isinstance(completed, ModelConfig):
        raise LoadError("auto_complete_config must return the configuration that it was given")
    return completed.as_dict()


def _arguments(source: Source, config: dict[str, Any]) -> dict[str, str]:
    group, index = place_in(config, source.instance)
    # The group that a model without any gets is named after it.
    is_default = not source.config["instance_group"] or (group["kind"], group["name"]) == (
        "KIND_GPU",
        source.name,
    )
    prefix = f"{source.name}_0" if is_default else group["name"]
    return {
        "model_config": json.dumps(config),
        "model_name": source.name,
        "model_version": str(source.version),
        "model_repository": source.model_dir,
        "model_instance_name": f"{prefix}_{index}",
        "model_instance_kind": source.instance_kind,
        "model_instance_device_id": str(source.device_id),
    }


def _takes_gpu_inputs(source: Source, host: Host) -> bool:
    name = "FORCE_CPU_ONLY_INPUT_TENSORS"
    answer = source.parameters.get(name, "yes").strip().lower()
    if answer not in ("yes", "no") and source.instance == 0:
        host.log("warn", f"the parameter {name} is ignored: it must be yes or no, not '{answer}'")
    return answer == "no"


def _leaves_state_to_server(config: dict[str, Any]) -> bool:
    """Whether the server keeps its sequences' state, and no input tells it one sequence from another."""
    sequences = config.get("sequence_batching", {})
    kinds = [control["kind"] for each in sequences.get("control_input", ()) for control in each["control"]]
    return bool(sequences.get("state")) and not (
        sequences.get("iterative_sequence") or "CONTROL_SEQUENCE_CORRID" in kinds
    )


class _PythonModel(Model):
    def __init__(self, model_class: Any, source: Source, host: Host) -> None:
        self._source = source
        self._host = host
        self._changed = _auto_complete(model_class, source)
        try:
            config = host.ask("complete_config", config=self._changed or source.config)
        except ServerError as error:
            raise LoadError(f"auto_complete_config gave a wrong configuration: {error}") from None
        if source.instance == 0 and source.first:
            host.let_others_start(self._changed)
        self._outputs = [output["name"] for output in config["output"]]
        responding.watch = OutputChecker(config)
        self._decoupled = config.get("model_transaction_policy", {}).get("decoupled", False)
        self._may_repeat_steps = _leaves_state_to_server(config) and not self._decoupled
        gpu = responding.gpu = GpuTensors(host, source.device_id) if source.instance_kind == "GPU" else None
        self._takes_gpu_inputs = _takes_gpu_inputs(source, host)
        self._inputs_of = gpu.inputs if gpu and self._takes_gpu_inputs else Job.arrays
        #: A model may keep a sender from one step of an iterative sequence to the next.
        self._rescheduled: WeakValueDictionary[int | str, InferenceResponseSender] = WeakValueDictionary()
        self._is_async = inspect.iscoroutinefunction(model_class.execute)
        self._runs_ahead = is_one_plain_queue(config) and not (self._is_async or self._decoupled)
        if self._is_async:
            host.loop  # noqa: B018 - `initialize` may ask asyncio for the loop that `execute` will run on.
        self._model = model_class()
        arguments = _arguments(source, config)
        self._instance_name = arguments["model_instance_name"]
        self._call_hook("initialize", arguments)

    def _call_hook(self, name: str, *arguments: object) -> Any:
        result = getattr(self._model, name)(*arguments) if hasattr(self._model, name) else None
        return self._host.run(result) if inspect.iscoroutine(result) else result

    def describe(self) -> Description:
        handler = self._execute_async if self._is_async else self._execute
        return Description(
            [Signature("", handler)],
            from_config=True,
            runs_ahead=self._runs_ahead,
            config=self._changed,
            takes_device_tensors=self._takes_gpu_inputs,
            # A stream would hold its borrowed block for as long as it lasts.
            gives_device_tensors=not self._decoupled,
        )

    def metrics(self) -> str:
        return metrics.page()

    def close(self) -> None:
        self._call_hook("finalize")

    def _execute(self, jobs: list[Job]) -> None:
        requests = self._receive(jobs)
        waiting.executing = jobs
        try:
            self._conclude(requests, self._model.execute(requests[:]))
        except Exception as error:
            self._fail(jobs, error)
        finally:
            waiting.executing = ()
        waiting.current_jobs.set(())

    async def _execute_async(self, jobs: list[Job]) -> None:
        requests = self._receive(jobs)
        if self._decoupled:
            for job in jobs:
                job.release()
        else:
            waiting.executing = jobs
        try:
            self._conclude(requests, await self._model.execute(requests[:]))
        except Exception as error:
            self._fail(jobs, error)
        finally:
            # If it answered through its senders, the next batch may have begun.
            if waiting.executing is jobs:
                waiting.executing = ()

    def _receive(self, jobs: list[Job]) -> list[ReceivedRequest]:
        waiting.current_jobs.set(jobs)
        outputs, inputs_of = self._outputs, self._inputs_of
        requests = [ReceivedRequest(job, inputs_of(job), outputs) for job in jobs]
        if self._decoupled:
            for request in requests:
                kept = self._rescheduled.pop(request.correlation_id(), None) if self._rescheduled else None
                request._sender = kept or InferenceResponseSender()
                request._sender._job = request._job
        return requests

    def _conclude(self, requests: list[ReceivedRequest], responses: Any) -> None:
        if responses is None:
            responses = [None] * len(requests)
        elif self._decoupled:
            raise TritonModelException(
                f"Python model '{self._instance_name}' is using the decoupled mode and the execute function "
                "must return None. Answer through request.get_response_sender()"
            )
        elif not isinstance(responses, (list, tuple)):
            raise TritonModelException(f"execute must return a list, not {type(responses).__name__}")
        elif len(responses) != len(requests):
            raise TritonModelException(
                "Number of InferenceResponse objects do not match the number of InferenceRequest objects: "
                f"execute returned {len(responses)} for {len(requests)}"
            )
        for request, response in zip(requests, responses):
            if request._release_flags == RELEASE_RESCHEDULE:
                self._reschedule(request, response)
            elif isinstance(response, InferenceResponse):
                finish(request._job, response)
            elif response is None and request._sender is not None:
                request._job.release()
            else:
                request._job.fail(f"execute gave {type(response).__name__} in place of an InferenceResponse")

    def _reschedule(self, request: ReceivedRequest, response: object) -> None:
        if response is not None:
            # Triton's message, with its spelling, since clients may match on it.
            request._job.fail(
                "Expected a None object in the execute function return list for reschduled request, "
                f"not {type(response).__name__}"
            )
            return
        if request._sender is not None and request.correlation_id() and not request._job.done:
            self._rescheduled[request.correlation_id()] = request._sender
        request._job.reschedule()

    def _fail(self, jobs: list[Job], error: Exception) -> None:
        self._host.log_exception("execute failed", error, jobs)
        cause = summary(error).replace(os.path.join(self._source.model_dir, ""), "")
        if self._may_repeat_steps and is_shared(jobs) and not ReceivedRequest.ids_were_read:
            for job in jobs:
                job.retry_alone()
        else:
            prefix = f"Failed to process the request(s) for model '{self._source.name}', message: "
            fail_batch(jobs, cause, prefix=prefix)
        if responding.gpu:
            responding.gpu.exit_if_cuda_faulted(error)


class _CheckedModel(_PythonModel):
    def is_ready(self) -> bool:
        answer = self._call_hook("is_ready")
        # Any text would count as true, "not ready" too.
        if not isinstance(answer, (bool, np.bool_)):
            raise TritonModelException(f"is_ready() must return a boolean value, not {type(answer).__name__}")
        return bool(answer)
