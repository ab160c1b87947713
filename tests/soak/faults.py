"""What the soak does to the server. Each fault returns once the server has been seen to get over it."""

import contextlib
import itertools
import os
import random
import signal
import subprocess
import time

import psutil
from soak import models
from soak.language import is_engine

from harness import wait_until
from harness.traffic import amount, rows

DISK_BYTES = 48 << 20
CACHE_BYTES = 4 << 20
PATIENCE = 90


@contextlib.contextmanager
def small_disk(folder):
    """A real file system that can be filled. Mounting it takes root, or sudo with no password."""
    as_root = [] if os.geteuid() == 0 else ["sudo", "--non-interactive"]
    folder.mkdir()
    options = f"size={DISK_BYTES},uid={os.geteuid()},mode=700"
    subprocess.run([*as_root, "mount", "-t", "tmpfs", "-o", options, "tmpfs", folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run([*as_root, "umount", "--lazy", folder], check=True)


class Faults:
    def __init__(self, server, clients, store, stored, disk, kinds):
        self.server, self.clients, self.store, self.stored, self.disk = server, clients, store, stored, disk
        self.kinds, self.add_version, self.work_version = kinds, 1, 1

    def round(self):
        swap, kill = self.swap_onnx, self.kill_a_worker
        return [
            *(self.swap_each_kind, self.promote, self.reject, self.kill_the_engine),
            *(swap, kill, self.fill_the_disk, kill, self.swap_python),
            *(self.swap_each_kind, self.promote, swap, self.stall_the_store, kill),
        ]

    def _wait(self, condition, what):
        wait_until(lambda: time.sleep(0.2) or condition(), PATIENCE, what)

    def _state(self, model, version):
        return rows(self.server, model).get(version, {}).get("state")

    def _upload(self, **size):
        self.add_version += 1
        self.stored.put(models.add(self.add_version, **size))

    def _await_upload(self):
        self._wait(lambda: self._state("add", self.add_version - 1) == "unloaded", "the old version to leave")
        assert amount(self.server, "add") == self.add_version
        self.stored.delete(f"add/{self.add_version - 1}/model.onnx")

    def swap_onnx(self):
        self._upload()
        self._await_upload()

    def swap_python(self):
        old, self.work_version = self.work_version, self.work_version + 1
        self.stored.put({f"work/{self.work_version}/model.py": models.WORKER})
        self._wait(lambda: self._state("work", old) == "unloaded", "the old workers to leave")
        self.stored.delete(f"work/{old}/model.py")

    def swap_each_kind(self):
        for kind in self.kinds.swapped:
            kind.newest += 1
            self.stored.put(kind.objects(kind.newest))
        for kind in self.kinds.swapped:
            self._wait(lambda it=kind: self._state(it.name, it.oldest) == "unloaded", f"a new {kind.name}")
            self.stored.delete(*kind.objects(kind.oldest))
            kind.oldest = kind.newest

    def promote(self):
        self.kinds.trial.promote(self.server, self.stored, self._wait)

    def reject(self):
        self.kinds.trial.reject(self.server, self.stored, self._wait)

    def kill_the_engine(self):
        self.kinds.language.kill_the_engine(self.server, self._wait)

    def kill_a_worker(self):
        def workers():
            return set(itertools.filterfalse(is_engine, psutil.Process(self.server.pid).children()))

        before = workers()
        victim = random.choice(list(before))
        self.clients.last_kill = time.monotonic()
        victim.kill()
        self._wait(lambda: len(workers() - {victim}) == len(before), "the worker's replacement")

    def fill_the_disk(self):
        ballast = self.disk / "ballast"
        with ballast.open("wb", buffering=0) as file, contextlib.suppress(OSError):
            while True:
                file.write(bytes(1 << 20))
        # More than evicting could free.
        self._upload(size=3 * CACHE_BYTES)
        self._wait(lambda: self._state("add", self.add_version) == "failed", "the download to be refused")
        assert "no room" in rows(self.server, "add")[self.add_version]["error"]
        assert amount(self.server, "add") == self.add_version - 1
        ballast.unlink()
        self._await_upload()
        self.swap_onnx()

    def stall_the_store(self):
        """It keeps its ports and says nothing, which is harder on a client than a refusal."""
        self._upload()
        # Sometimes the server has seen the upload, and is about to download it.
        time.sleep(random.uniform(0, 1.5))
        self.store.process.send_signal(signal.SIGSTOP)
        try:
            self._wait(
                lambda: "infermux_model_load_failed{" in self.server.get("/_infermux/metrics").text,
                "the alarm",
            )
            assert self.server.get("/v2/health/ready").ok
        finally:
            self.store.process.send_signal(signal.SIGCONT)
        self._await_upload()
        self._wait(
            lambda: "infermux_model_load_failed{" not in self.server.get("/_infermux/metrics").text,
            "the all-clear",
        )
