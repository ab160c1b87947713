"""What an unloaded version held goes back to the system, whichever threads loaded and unloaded it."""

from soak.leaks import sample
from stores.samples import padded

from harness import wait_until
from harness.traffic import rows


def test_a_large_version_leaves_nothing_behind_while_other_models_change(start, repository):
    small, large = (padded(1, size << 20).SerializeToString() for size in (1, 24))
    repository.add("m", small)
    server = start("serve", repository, "--onnx-engine=onnxruntime", "--poll-secs=0.05")

    def swap(version, model):
        for name, file in {"a": small, "m": model, "b": small}.items():
            repository.add(name, file, version=version)
        wait_until(lambda: rows(server, "m").get(version - 1, {}).get("state") == "unloaded")

    swap(2, small)
    most = sample(server.pid)["memory (kB)"] + 16_000
    for version in (3, 5, 7):
        swap(version, large)
        swap(version + 1, small)
        wait_until(lambda: sample(server.pid)["memory (kB)"] < most, 10, "the memory to come back")
