"""What a kind of model is told, and what it implements."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Callable

from .errors import LoadError

if TYPE_CHECKING:
    from .job import Job


@dataclass
class Source:
    """The model that this process is to load."""

    name: str
    version: int
    #: The model's file. For a service, its `module:Object`.
    path: str
    model_dir: str
    #: Triton's model configuration, as JSON.
    config: dict[str, Any]
    #: Whether the model may fill in what its configuration leaves out.
    auto_complete: bool
    #: Counted from 0. Instance 0 loads alone, until it has finished or calls `Host.let_others_start`.
    instance: int
    #: False in a worker that replaces another.
    first: bool
    #: The cores that the server may use.
    cores: int
    #: What earlier `Restart`s asked for.
    arguments: dict[str, Any]
    #: The operator's limit on a hang, in seconds. 0 means none.
    worker_timeout: float | None = None
    #: Where this worker is to run: `CPU`, `GPU`, or `MODEL` to leave that to the model's code.
    instance_kind: str = "CPU"
    #: CUDA's number for its GPU if that is `GPU`. Workers inherit the server's `CUDA_VISIBLE_DEVICES`.
    device_id: int = 0
    #: CUDA's numbers for all the GPUs that the server may use.
    gpus: Sequence[int] = ()
    #: What the settings file and MLflow's signature declare of a table model's columns.
    table: dict[str, Any] = field(default_factory=dict)
    #: The types that a skops file may hold, besides those that skops trusts.
    trusted_types: Sequence[str] = ()
    #: Whether the server will test this version with a golden request.
    has_golden: bool = False
    #: Where a model that the server could run itself may be written, for it to do so.
    export_path: str | None = None

    @property
    def parameters(self) -> dict[str, str]:
        """The configuration's `parameters`."""
        return {
            key: value.get("string_value", "") for key, value in self.config.get("parameters", {}).items()
        }

    def switch(self, name: str, default: bool) -> bool:
        """A parameter that is true or false."""
        text = self.parameters.get(name, str(default)).strip().lower()
        if text not in ("true", "on", "1", "false", "off", "0"):
            raise LoadError(f"the parameter {name} must be true or false, not '{text}'")
        return text in ("true", "on", "1")


def group_size(group: dict[str, Any]) -> int:
    """How many instances a completed group has. Its `count` is for each of its GPUs."""
    return int(group["count"]) * max(len(group["gpus"]), 1)


def place_in(config: dict[str, Any], instance: int) -> tuple[dict[str, Any], int]:
    """An instance's group in a completed configuration, and its number among that group's on its device."""
    groups = [group for group in config["instance_group"] if not group["passive"]] or config["instance_group"]
    places = [(group, n // max(len(group["gpus"]), 1)) for group in groups for n in range(group_size(group))]
    return places[instance] if instance < len(places) else (groups[0], instance)


def is_one_plain_queue(config: dict[str, Any]) -> bool:
    """Whether a completed configuration has requests wait for one instance, in the order they came."""
    groups = config["instance_group"]
    is_scheduled = "dynamic_batching" in config or "sequence_batching" in config
    return (
        not is_scheduled
        and [group_size(group) for group in groups] == [1]
        and "rate_limiter" not in groups[0]
    )


@dataclass
class TensorSpec:
    name: str
    #: KServe V2's spelling, such as `FP32` or `BYTES`.
    datatype: str
    #: The whole shape, batch dimension included, with -1 for any length. `None` for any rank.
    dims: Sequence[int] | None = None
    optional: bool = False
    #: Of an output that has a score for each class, their names.
    labels: Sequence[str] = ()


@dataclass
class Signature:
    """One entry point of a model."""

    name: str
    #: Takes a batch, and must finish each job in it, at once or later and from any thread. If it
    #: raises, the traceback is logged and its unfinished jobs fail. An `async def` runs on
    #: `Host.loop`, with a context of its own, and costs no task unless it suspends.
    handler: Callable[[list[Job]], Any]
    inputs: Sequence[TensorSpec] = ()
    outputs: Sequence[TensorSpec] = ()
    #: The most rows in a batch, where a message is one row. At 0, each batch is one job.
    max_batch_size: int = 0
    #: How many batches this worker is sent at a time. With a plain handler and no threads they
    #: still run one by one, but share their reads and writes, which is much faster.
    concurrency: int = 1
    #: Whether a job may be answered more than once.
    streams: bool = False
    #: At 0, a plain handler runs on the main thread, and `Host.loop` waits meanwhile. Otherwise it
    #: runs on a pool of this many threads, which signatures with the same `pool` share.
    threads: int = 0
    pool: str = ""


@dataclass
class Description:
    signatures: Sequence[Signature]
    #: Leaves the inputs, outputs, batching and streaming of the one signature to the configuration.
    from_config: bool = False
    #: Lets the server send batches beyond the concurrency while they are quick. They must run
    #: one by one on the main thread, and nothing may depend on their waiting in the server.
    runs_ahead: bool = False
    #: How many workers to run, unless the configuration has instance groups.
    instances: int = 1
    #: A worker that has requests and answers none for this many seconds is killed and replaced.
    timeout: float | None = None
    #: Shown beside Python's version, such as `torch 2.9.0`.
    engine: str = ""
    #: Of a service, as `infermux_model::service::ServiceInfo` reads it.
    service: Any = None
    #: Of a table model, as `infermux_tensor::schema::Schema` reads it.
    schema: dict[str, Any] | None = None
    #: Why it was given a GPU and loaded on the CPU, such as `torch was built without CUDA`. The
    #: server then fails a `KIND_GPU` load, and moves all of a `KIND_AUTO` group to the CPU.
    gpu_obstacle: str = ""
    #: Whether inputs may come on its GPU, and whether outputs can stay there. See `sharing`.
    takes_device_tensors: bool = False
    gives_device_tensors: bool = False
    #: Whether it copies every input to its GPU. With `takes_device_tensors`, the server uploads large ones.
    uploads_inputs: bool = False
    #: The configuration, if loading changed it.
    config: dict[str, Any] | None = field(default=None, repr=False)


class Model:
    """A loaded model. `is_ready` and `metrics` are called on other threads, also during a batch."""

    def describe(self) -> Description:
        raise NotImplementedError

    def is_ready(self) -> bool:
        """If overridden, it is asked every second, and must answer within five."""
        return True

    def metrics(self) -> str:
        """Prometheus text. The server adds up the series of a model's workers."""
        return ""

    def close(self) -> None:
        """Called on the main thread after the last job, with `Host.loop` stopped."""
