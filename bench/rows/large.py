"""What moving a tensor costs: one 224x224x3 image of floats, in and out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from bench import generator, image, tiny
from bench.figures import Figure, Rate, speedup
from bench.load import Grpc, Grpcio, Load, Run
from bench.process import Server
from bench.rig import Rig, Row

ADD_ONE = tiny.graph(
    "add (float[n, 224, 224, 3] INPUT0) => (float[n, 224, 224, 3] OUTPUT0) <float one = {1}>"
    "{ OUTPUT0 = Add(INPUT0, one) }"
)
ECHO = f'backend: "echo" {tiny.TENSORS.replace("dims: 4", "dims: [224, 224, 3]")}'
Race = Callable[[Callable[[Server, image.Floats], Load]], dict[str, Rate]]


def _start(rig: Rig) -> Race:
    """Starts both servers, and gives what races them under a load."""
    ours = rig.infermux("serve", tiny.write_model(rig.folder / "ours", "image", model=ADD_ONE), tiny.EMBEDDED)
    theirs = rig.triton(tiny.write_model(rig.folder / "triton", "image", ECHO))
    return lambda load: rig.race(
        {"infermux": load(ours, image.PIXELS + 1), "Triton": load(theirs, image.PIXELS)}
    )


def _row(name: str, form: str, load: Callable[[Server, image.Floats], Load], target: float) -> Row:
    return Row(name, lambda rig: [speedup(f"224x224x3 floats, {form}", _start(rig)(load), "Triton", target)])


@dataclass(frozen=True)
class LargeFrames:
    """Load from `infermux bench`, which like `grpcio` moves a tensor in frames of hundreds of kilobytes."""

    rig: Rig
    call: Grpc

    @property
    def server(self) -> Server:
        return self.call.server

    def verify(self) -> None:
        self.call.verify()

    def run(self, seconds: int, cpus: Sequence[int], scratch: Path) -> Run:
        flags = [f"--connections={self.call.connections}", f"--duration={seconds}", "--samples=1"]
        report = generator.run(self.rig, self.server, "image", generator.GRPC, *flags)
        return Run(report["answered"], report["answered"] / report["answered_per_second"])


def over_grpc(rig: Rig) -> list[Figure]:
    """`grpcio` and `h2load` take more CPU time than infermux does, so a rate would be their own."""
    what, race = "224x224x3 floats, gRPC", _start(rig)

    def cpu_time(client: str, rates: dict[str, Rate]) -> Figure:
        ours, theirs = (rates[name].cpu_microseconds for name in ("infermux", "Triton"))
        return Figure(f"{what} {client}, CPU per request", "µs", ours, theirs, "Triton", rates=rates)

    saturated = race(lambda server, answer: LargeFrames(rig, image.grpc(server, answer)))
    return [
        speedup(what, saturated, "Triton", 1.5),
        cpu_time("from grpcio", race(lambda server, answer: image.grpc(server, answer, Grpcio))),
        cpu_time("in frames of 16 kB", race(image.grpc)),
    ]


ROWS = [
    _row("large-json", "JSON", image.text, 5),
    _row("large-binary", "binary HTTP", image.binary, 1.5),
    Row("large-grpc", over_grpc),
]
