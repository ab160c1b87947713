"""Serves a predictor, under its own tensors or under those that a configuration lists."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from infermux._worker import Code, Description, Host, Job, LoadError, Model, Signature, Source
from infermux._worker.arrays import DTYPES, Array
from infermux._worker.configs import datatype_in, declaration, model_dims
from infermux._worker.errors import summary
from infermux._worker.joining import JoiningModel, Request, join

from . import export, fil, interface
from .files import open_predictor
from .predictor import Predictor
from .rows import RowReader
from .schema import by_name
from .trial import Trial

#: A call costs about the same for one row as for hundreds, so batches may be large.
_BATCH_ROWS = 1024
_SHOWN_COLUMNS = 12


def load(source: Source, host: Host) -> Model:
    return _ClassicModel(source, host)


def _check_trial(trial: Trial, predictor: Predictor, source: Source) -> None:
    """A model that is ready must be able to answer."""
    if trial.error is None:
        return
    cause = summary(trial.error).strip().partition("\n")[0][:300]
    if predictor.mismatch and not isinstance(trial.error, ValueError):
        raise LoadError(f"the model cannot predict: {cause}; hint: {predictor.mismatch}")
    # A golden request takes the row's place. Types from a signature or a configuration were not inferred.
    if source.has_golden or source.table.get("signature") or source.config["input"]:
        return
    columns = by_name(predictor.columns)
    doubtful = [name for name, column in columns.items() if not (column.has_known_reader or column.unread)]
    shown = [f"{name}: {columns[name].type}" for name in doubtful or columns]
    listed = ", ".join(shown[:_SHOWN_COLUMNS]) + (", ..." if len(shown) > _SHOWN_COLUMNS else "")
    raise LoadError(
        f"the model refused a row made from its schema ({listed}): {cause}; hint: if a type is wrong, "
        f"correct it with {_setting(next(iter(doubtful or columns)), source)}; "
        f"if the model refuses made-up values, add a [[models.{source.name}.golden]] request"
    )


def _setting(column: str, source: Source) -> str:
    entry = f'{{ name = {json.dumps(column, ensure_ascii=False)}, type = "text" }}'
    return f"a line like `schema = [{entry}]` under [models.{source.name}] in the settings file"


class _ClassicModel(JoiningModel):
    def __init__(self, source: Source, host: Host) -> None:
        super().__init__(source, host)
        config = self._config = source.config
        is_fil = config["backend"] == "fil" and bool(config["output"])
        if is_fil:
            fil.check(source, host)
        if any(group["kind"] == "KIND_GPU" for group in config["instance_group"]):
            host.log("warn", "`instance_group.kind` is KIND_GPU, but tree and classic models run on the CPU")
        predictor = open_predictor(source)
        predictor = self._predictor = fil.Fil(predictor, source) if is_fil else predictor
        self._columns = by_name(predictor.columns)
        self._is_configured = bool(config["input"] or config["output"])

        trial = Trial(predictor)
        _check_trial(trial, predictor, source)
        if predictor.mismatch and source.instance == 0:
            host.log("warn", f"the model's answers may be wrong: {predictor.mismatch}")
        ambiguous = [name for name, column in self._columns.items() if column.ambiguous]
        if ambiguous and source.instance == 0:
            host.log(
                "warn",
                f"a custom step takes both numbers and texts in {', '.join(ambiguous)}, so texts and CSV "
                f"are refused there; hint: settle it with {_setting(ambiguous[0], source)}",
            )

        self._rows = RowReader(predictor)
        self._inputs, self._own = interface.inputs(predictor), interface.outputs(predictor, trial.results)
        self.has_rows = config["max_batch_size"] > 0 or not (self._is_configured or trial.obstacle)
        if not (self.has_rows or self._is_configured) and source.instance == 0:
            host.log("warn", f"requests are not batched: {trial.obstacle}")
        #: For each output that clients see: the predictor's, its datatype, and a row's shape if given.
        self._outputs = {spec.name: (spec.name, spec.datatype, list[int]()) for spec in self._own}
        if self._is_configured:
            self._follow_config(source.auto_complete)
        if source.export_path and source.first and source.instance == 0:
            try:
                export.write(predictor, source.export_path)
            except Exception as error:
                # It reads private attributes, which another version may lack. This worker still serves.
                host.log("warn", f"its trees could not be exported, so its library runs it: {summary(error)}")

    def _follow_config(self, may_complete: bool) -> None:
        config, default = self._config, next(iter(self._inputs.values()))
        for side, specs in ("input", default), ("output", self._own):
            if may_complete and not config[side]:
                config[side] = [declaration(spec, self.has_rows) for spec in specs if not spec.optional]
        names = [tensor["name"] for tensor in config["input"]]
        required = {name for name, column in self._columns.items() if not column.unread}
        if len(names) > 1 and not required <= set(names) <= set(self._columns):
            raise LoadError(
                f"the configuration's inputs ({', '.join(names)}) are not the model's columns "
                f"({', '.join(self._columns)}); hint: list them all, or one input that holds them all"
            )
        for tensor in config["input"]:
            if set(names) != required:
                self._check_width(tensor, len(names))
        own = {spec.name: spec for spec in self._own}
        self._outputs = {}
        for tensor in config["output"]:
            spec = own.get(tensor["name"], self._own[0] if len(own) == 1 else None)
            if spec is None:
                raise LoadError(
                    f"the output '{tensor['name']}' is in the configuration but not in the model; "
                    f"hint: its outputs are {', '.join(own)}"
                )
            datatype = datatype_in(tensor) or spec.datatype
            if spec.datatype == "BYTES" and datatype != "BYTES":
                raise LoadError(f"the output '{tensor['name']}' holds texts; hint: make it TYPE_STRING")
            is_fil = isinstance(self._predictor, fil.Fil)
            row = fil.row_shape(tensor) if is_fil else model_dims(tensor)[0 if self.has_rows else 1 :]
            fits = spec.dims is not None and math.prod(row) == math.prod(spec.dims[1:])
            self._outputs[tensor["name"]] = spec.name, datatype, row if fits else []

    def _check_width(self, tensor: dict[str, Any], inputs: int) -> None:
        width = tensor["dims"][-1] if tensor["dims"] else -1
        if inputs == 1 and len(self._columns) > 1 and width not in (-1, len(self._columns)):
            raise LoadError(
                f"the input '{tensor['name']}' has {width} features in the configuration, "
                f"but {len(self._columns)} in the model; hint: correct its `dims`"
            )

    def describe(self) -> Description:
        rows = self._config["max_batch_size"] or (_BATCH_ROWS if self.has_rows else 0)
        signatures = [
            Signature(name, self.execute, inputs, self._own, rows) for name, inputs in self._inputs.items()
        ]
        columns = [column.describe() for column in self._columns.values()]
        return Description(
            signatures[:1] if self._is_configured else signatures,
            engine=self._predictor.engine,
            config=self._config if self._is_configured else None,
            schema={"columns": columns} if columns else None,
        )

    def execute(self, jobs: list[Job]) -> None:
        groups: dict[tuple[str, ...], list[Job]] = {}
        for job in jobs:
            dtypes: tuple[str, ...] = ()
            if self._rows.has_varying_dtypes:
                # The run itself reports what is wrong with a request.
                with suppress(ValueError):
                    dtypes = self._rows.varying_dtypes(job.arrays())
            groups.setdefault(dtypes, []).append(job)
        for group in groups.values():
            super().execute(group)

    def run(self, requests: Sequence[Request]) -> dict[str, Array]:
        asked = {name for job, _ in requests for name in job.meta.get("outputs") or self._outputs}
        wanted = {name: output for name, output in self._outputs.items() if name in asked}
        rows = self._rows.read(join(requests))
        results = self._predictor.predict(rows, {own for own, _, _ in wanted.values()})
        outputs = {}
        for name, (own, datatype, row) in wanted.items():
            array = np.asarray(results[own], DTYPES[datatype])
            outputs[name] = array.reshape(len(array), *row) if row else array
        return outputs

    def explain(self, error: Exception) -> tuple[str, Code]:
        # The libraries raise this for what is wrong with the rows, and follow it with a page of advice.
        cause = summary(error).strip().partition("\n")[0][:500]
        if isinstance(error, ValueError):
            return f"the model could not run on these inputs: {cause}", Code.INVALID_ARGUMENT
        return f"the model failed: {cause}", Code.INTERNAL
