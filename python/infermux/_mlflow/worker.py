"""Serves a `python_function` model.

Such a model may take and give anything, so a body sent to `/invocations` goes to MLflow's own scoring code.
If its signature can be said in tensors, the other APIs can call it too. Its code is unknown, so it is neither
tried on made-up rows nor batched.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from infermux._worker import Code, Description, Host, Job, LoadError, Model, Signature, Source
from infermux._worker.arrays import Array
from infermux._worker.errors import summary
from infermux._worker.joining import JoiningModel, Request

from .tensors import Tensors

#: The most characters of MLflow's error that a client gets. They quote the whole request.
_MAX_MESSAGE = 1000


def load(source: Source, host: Host) -> Model:
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    os.environ["_MLFLOW_IS_IN_SERVING_ENVIRONMENT"] = "true"
    return _PythonFunction(source, host)


class _PythonFunction(JoiningModel):
    def __init__(self, source: Source, host: Host) -> None:
        mlflow, scoring_server = map(import_module, ("mlflow", "mlflow.pyfunc.scoring_server"))
        super().__init__(source, host)
        self._engine, self._score = f"mlflow {mlflow.__version__}", scoring_server.invocations
        self._refusal = mlflow.exceptions.MlflowException
        self._model = scoring_server.load_model_with_mlflow_config(source.path)
        self._input_schema = self._model.metadata.get_input_schema()
        self._tensors = Tensors.of(self._model.metadata, source)
        own = (
            {spec.name for spec in (*self._tensors.inputs, *self._tensors.outputs)}
            if self._tensors
            else set()
        )
        for tensor in source.config["input"] + source.config["output"]:
            if tensor["name"] not in own:
                raise LoadError(
                    f"'{tensor['name']}' is in the configuration but not in the model's signature; "
                    "hint: leave `input` and `output` out"
                )
        self._parameters = {each.name for each in self._model.metadata.get_params_schema() or ()}

    def describe(self) -> Description:
        """The last signature takes the bodies of `/invocations`."""
        tensors, signatures = self._tensors, [Signature("invocations", self._invoke)]
        if tensors:
            signatures.insert(0, Signature(tensors.name, self.execute, tensors.inputs, tensors.outputs))
        return Description(signatures, engine=self._engine, schema=tensors.schema if tensors else None)

    def _invoke(self, jobs: list[Job]) -> None:
        for job in jobs:
            if job.has_tensors:
                job.fail(
                    "this signature takes no tensors; hint: call POST /invocations", Code.INVALID_ARGUMENT
                )
                continue
            try:
                answer = self._score(bytes(job.body), job.head.decode(), self._model, self._input_schema)
            except Exception as error:
                message, code = self.explain(error)
                if code == Code.INTERNAL:
                    self.host.log_exception("the model failed", error)
                job.fail(message, code)
                continue
            if answer.status == 200:
                job.finish(b"", answer.response.encode())
            else:
                job.fail(answer.response, Code.INVALID_ARGUMENT)

    def run(self, requests: Sequence[Request]) -> dict[str, Array]:
        assert self._tensors
        ((job, arrays),) = requests
        given: dict[str, Any] = job.meta.get("parameters", {})
        parameters = {name: value for name, value in given.items() if name in self._parameters}
        return self._tensors.write(self._model.predict(self._tensors.read(arrays), params=parameters or None))

    def explain(self, error: Exception) -> tuple[str, Code]:
        if isinstance(error, self._refusal) and error.get_http_status_code() == 400:
            # The cause comes last.
            return error.message[-_MAX_MESSAGE:], Code.INVALID_ARGUMENT
        cause = summary(error)[:_MAX_MESSAGE]
        if isinstance(error, ValueError):
            return f"the model could not run on these inputs: {cause}", Code.INVALID_ARGUMENT
        return f"the model failed: {cause}", Code.INTERNAL
