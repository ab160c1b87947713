"""What moving a tensor costs: one 224x224x3 image of floats, in and out."""

from collections.abc import Callable

from bench import image, tiny
from bench.figures import Figure, speedup
from bench.load import Load
from bench.process import Server
from bench.rig import Rig, Row

ADD_ONE = tiny.graph(
    "add (float[n, 224, 224, 3] INPUT0) => (float[n, 224, 224, 3] OUTPUT0) <float one = {1}>"
    "{ OUTPUT0 = Add(INPUT0, one) }"
)
ECHO = f'backend: "echo" {tiny.TENSORS.replace("dims: 4", "dims: [224, 224, 3]")}'


def _row(name: str, form: str, load: Callable[[Server, image.Floats], Load], target: float) -> Row:
    def run(rig: Rig) -> list[Figure]:
        ours = rig.infermux(
            "serve", tiny.write_model(rig.folder / "ours", "image", model=ADD_ONE), tiny.EMBEDDED
        )
        theirs = rig.triton(tiny.write_model(rig.folder / "triton", "image", ECHO))
        rates = rig.race({"infermux": load(ours, image.PIXELS + 1), "Triton": load(theirs, image.PIXELS)})
        return [speedup(f"224x224x3 floats, {form}", rates, "Triton", target)]

    return Row(name, run)


ROWS = [
    _row("large-json", "JSON", image.text, 5),
    _row("large-binary", "binary HTTP", image.binary, 1.5),
    _row("large-grpc", "gRPC", image.grpc, 1.5),
]
