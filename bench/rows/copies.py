"""How often a binary tensor is copied between the assembled body and the runtime.

A body is assembled from smaller pieces, so every copy of a whole tensor comes after that.

A preloaded library counts those calls of `memcpy`. The embedded engine must own its input, and copies it
once more in a batch.
"""

from pathlib import Path

from bench import image, models, tiny
from bench.figures import Figure
from bench.peers import install
from bench.rig import Rig, Row

COUNTER_SOURCE = Path(__file__).resolve().parents[1] / "count_copies.c"
# Its answer is one number, so that only the input is counted.
PEAK = tiny.graph(
    "peak (float[n, 224, 224, 3] INPUT0) => (float[n] OUTPUT0)"
    "{ OUTPUT0 = ReduceMax <axes = [1, 2, 3], keepdims = 0> (INPUT0) }"
)


def copies(rig: Rig) -> list[Figure]:
    library, counter = rig.folder / "count_copies.so", rig.folder / "counter"
    compiler = install.tool("cc", "install a C compiler")
    install.run(compiler, "-O2", "-fno-builtin", "-shared", "-fPIC", COUNTER_SOURCE, "-o", library)
    counter.write_bytes(bytes(8))
    least = str(image.PIXELS.nbytes)
    env = {"LD_PRELOAD": str(library), "COPY_COUNTER": str(counter), "LEAST_COPY_BYTES": least}
    repository = tiny.write_model(rig.folder / "models", "image", model=PEAK)

    def tensors_copied() -> float:
        return int.from_bytes(counter.read_bytes(), "little") / image.PIXELS.nbytes

    figures = []
    # The embedded engine must own its input, so its figure also shows that the counter counts.
    for engine, flag, target in (
        ("ONNX Runtime", models.ENGINE, 1),
        ("embedded engine", tiny.EMBEDDED, None),
    ):
        server = rig.infermux("serve", repository, flag, env=env)
        for form, request in (("binary HTTP", image.binary), ("gRPC", image.grpc)):
            load = request(server, image.PIXELS.max())
            load.verify()
            before = tensors_copied()
            run = load.run(1, rig.load_cpus, rig.folder)
            each = (tensors_copied() - before) / (run.requests + load.connections)
            figures.append(
                Figure(f"Tensor copies after body assembly, {form}, {engine}", "copies", each, at_most=target)
            )
    return figures


ROWS = [Row("large-copies", copies)]
