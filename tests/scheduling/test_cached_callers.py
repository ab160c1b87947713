"""A cached model that calls others forgets its answers when a call would reach another version."""

import shutil

import numpy as np
import pytest

from harness import wait_until
from harness.configs import TENSORS, ensemble
from harness.graphs import add_constant
from harness.inference import infer

CACHED = "response_cache { enable: true }"
#: Calls from another thread, of which the worker cannot tell which request they serve.
CALLER = """
from concurrent.futures import ThreadPoolExecutor

import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def execute(self, requests):
        (x,) = requests[0].inputs()
        with ThreadPoolExecutor() as pool:
            response = pool.submit(pb_utils.InferenceRequest(model_name="%s", inputs=[x]).exec).result()
        fallback = pb_utils.InferenceResponse([pb_utils.Tensor("y", x.as_numpy())])
        return [fallback if response.has_error() else response]
"""
CALLERS = ["flat", "nested", "python", "over_python"]


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    path = tmp_path_factory.mktemp("settings") / "settings.toml"
    path.write_text('[models.member]\nversions = "all"\n')
    return path


@pytest.fixture(scope="module")
def server(module_repository, module_start, settings):
    add = module_repository.add
    add("member", add_constant(1))
    add("flat", config=ensemble("member") + CACHED)
    add("uncached", config=ensemble("member"))
    add("nested", config=ensemble("uncached") + CACHED)
    add("python", CALLER % "flat", TENSORS + CACHED)
    add("over_python", config=ensemble("python") + CACHED)
    add("hopeful", CALLER % "late", TENSORS + CACHED)
    flags = "--cache-size=1MiB", "--poll-secs=0.05", f"--config={settings}"
    return module_start("serve", module_repository, *flags)


def ask(client, name):
    return infer(client, name, {"x": np.zeros((1, 4), "f4")})["y"][0, 0]


def hits(server, name):
    return server.statistics(name)["inference_stats"]["cache_hit"]["count"]


def test_every_caller_follows_the_version_that_it_would_use(server, client, module_repository, settings):
    def relabel(stable):
        draft = settings.with_suffix(".new")
        draft.write_text(f'[models.member]\nversions = "all"\nlabels = {{ stable = {stable} }}\n')
        draft.replace(settings)

    changes = [
        (1, lambda: None),
        (2, lambda: module_repository.add("member", add_constant(2), version=2)),
        (1, lambda: shutil.rmtree(module_repository / "member/2")),
        (3, lambda: module_repository.add("member", add_constant(3), version=3)),
        (1, lambda: relabel(1)),
        (3, lambda: relabel(3)),
    ]
    for expected, change in changes:
        change()
        wait_until(lambda expected=expected: ask(client, "member") == expected, 15, f"version {expected}")
        for name in reversed(CALLERS):
            assert [ask(client, name) for _ in range(3)] == [expected] * 3, name
    assert all(hits(server, name) for name in CALLERS)


def test_only_the_models_that_it_calls_clear_a_callers_answers(server, client, module_repository):
    assert ask(client, "hopeful") == 0
    module_repository.add("unrelated", add_constant(1))
    wait_until(lambda: client.is_model_ready("unrelated"))
    assert (ask(client, "hopeful"), hits(server, "hopeful")) == (0, 1)
    module_repository.add("late", add_constant(7))
    wait_until(lambda: client.is_model_ready("late"))
    assert ask(client, "hopeful") == 7
