"""A quick model is sent requests ahead of their turn, which its callers must not be able to tell."""

import json

import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

from harness import wait_until
from harness.inference import send
from python_backend.puppet import CONFIG, MODEL


@pytest.fixture(scope="module")
def server(module_repository, module_start):
    module_repository.add("quick", MODEL, CONFIG)
    return module_start("serve", module_repository)


def start_all(client, codes):
    return [send(client, "quick", {"CODE": np.array([code], dtype=object)}) for code in codes]


def result(future):
    return json.loads(future.result(timeout=30)["RESULT"][0])


def test_each_request_runs_once_and_a_crash_fails_no_other(server, tmp_path):
    ledger = tmp_path / "ran"
    codes = [f"print({n}, file=open({str(ledger)!r}, 'a')); result = {n}" for n in range(400)]
    codes[300] += "; os._exit(1)"
    with server.grpc_client() as client:
        futures = start_all(client, codes)
        with pytest.raises(InferenceServerException, match="exited with status 1"):
            result(futures.pop(300))
        assert [*map(result, futures)] == [n for n in range(400) if n != 300]
    assert sorted(map(int, ledger.read_text().split())) == list(range(400))


def test_a_slow_request_does_not_keep_back_the_answers_before_it(server, tmp_path):
    switch, ledger = tmp_path / "go", tmp_path / "ran"
    codes = [f"print({n}, file=open({str(ledger)!r}, 'a'))" for n in range(300)]
    codes[250] += f"\nwhile not os.path.exists({str(switch)!r}): time.sleep(0.01)"
    with server.grpc_client() as client:
        futures = start_all(client, codes)
        wait_until(lambda: ledger.exists() and "250" in ledger.read_text().split())
        for number in ledger.read_text().split()[:-1]:
            assert result(futures[int(number)]) is None
        switch.touch()
        assert [*map(result, futures)] == [None] * 300
