"""A model under `rollout`, with capture. Every good version adds 1, and no client may hear of a bad one."""

import itertools
import json
import shutil

import numpy as np
from rollouts.trials import adds, failing, status

from harness import run

CAPTURE_BYTES = 128 << 10


class Trial:
    name, steps = "tried", ("infer",)

    def __init__(self, folder):
        self.captured = folder / "captured"
        # On a busy machine, run times say nothing of a version.
        rollout = 'stages = ["shadow", "50%"], requests = 15, min_agreement = "99%", max_slowdown = 1e6'
        capture = (
            f'to = {json.dumps(str(self.captured))}, share = "100%", max_size = "{CAPTURE_BYTES >> 10}KiB"'
        )
        self.settings = f"rollout = {{ {rollout} }}\ncapture = {{ {capture} }}"
        self.tickets, self.numbers, self.stable, self.good = itertools.count(2), itertools.count(2), 1, {1}

    def objects(self, version, graph=None):
        """A version is known by its bytes, so each gets its own."""
        graph = graph or adds(1)
        graph.doc_string = str(version)
        return {f"tried/{version}/model.onnx": graph}

    def infer(self, client):
        version, y = client.infer("tried", x := np.float32([[next(self.tickets), 1, 2, 0]]))
        assert version in self.good and y == (x[0] + 1).tolist()

    def _judged(self, version, server, wait):
        def verdict():
            seen = status(server, "tried")
            return seen["candidate"] == version and seen["state"] in ("promoted", "rejected")

        wait(verdict, f"a verdict on version {version}")
        return status(server, "tried")

    def promote(self, server, stored, wait):
        self.good.add(version := next(self.numbers))
        stored.put(self.objects(version))
        verdict = self._judged(version, server, wait)
        assert (verdict["state"], verdict["stable"]) == ("promoted", version), verdict
        stored.delete(*self.objects(self.stable))
        self.stable = version

    def reject(self, server, stored, wait):
        for graph, reason in (adds(2), "different answers"), (failing(), "too many errors"):
            stored.put(objects := self.objects(version := next(self.numbers), graph))
            verdict = self._judged(version, server, wait)
            assert (verdict["state"], verdict["stable"]) == ("rejected", self.stable), verdict
            assert verdict["reason"].startswith(reason), verdict
            stored.delete(*objects)

    def check_capture(self, server):
        size = sum(path.stat().st_size for path in self.captured.glob("tried/*"))
        assert CAPTURE_BYTES // 4 < size <= CAPTURE_BYTES, f"{size} bytes are captured"
        # Replaying is captured too, and would delete the files that it reads.
        copy = shutil.copytree(self.captured / "tried", self.captured.with_name("replayed"))
        replay = run("replay", copy, server.url, "--json")
        assert replay.returncode == 0 and json.loads(replay.stdout)["agreement"] == 1, replay
