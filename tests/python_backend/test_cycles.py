"""Models that call themselves, directly or by way of others."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import wait_until
from python_backend.puppet import ASYNC_MODEL, CONFIG, DECOUPLED, MODEL, events, open_stream, run

ENSEMBLE = CONFIG.replace('backend: "python"', 'platform: "ensemble"') + (
    'ensemble_scheduling { step { model_name: "trio" model_version: -1 '
    'input_map { key: "CODE" value: "CODE" } output_map { key: "RESULT" value: "RESULT" } } }'
)
CALLS = {
    "blocking": "result = read({}.exec())",
    "stream": "result = read(next({}.exec(decoupled=True)))",
    "pool": "import concurrent.futures as f; result = read(f.ThreadPoolExecutor().submit({}.exec).result())",
    "awaited": "result = read(await {}.async_exec())",
}


@pytest.fixture(scope="module")
def server(module_repository, module_start):
    module_repository.add("one", MODEL, CONFIG)
    module_repository.add("trio", MODEL, CONFIG + "instance_group { count: 3 kind: KIND_CPU }")
    module_repository.add("async", ASYNC_MODEL, CONFIG)
    module_repository.add("streams", ASYNC_MODEL, DECOUPLED)
    module_repository.add("around", None, ENSEMBLE)
    ordered = "max_batch_size: 1 dynamic_batching { preserve_ordering: true }"
    module_repository.add("ordered", MODEL, CONFIG + ordered)
    return module_start("serve", module_repository)


def through(*models, last="result = 'reached'", style="blocking"):
    """Code that calls the first model, which calls the next, and so on."""
    for model in reversed(models):
        last = CALLS[style].format(f"ask({model!r}, {last!r})")
    return last


def is_refused(result):
    return "would wait for itself" in result["error"]


def meeting(folder, count):
    """Code that goes on once `count` requests have come to it."""
    folder = str(folder)
    return (
        f"os.mkdir(os.path.join({folder!r}, str(os.getpid())))\n"
        f"while len(os.listdir({folder!r})) < {count}: time.sleep(0.005)\n"
    )


@pytest.mark.parametrize("callee", ["trio", "around"])
def test_a_model_calls_itself_as_deep_as_it_has_instances(server, callee):
    slow = "time.sleep(0.3); result = 'reached'"
    assert run(server, callee, through(callee, callee, last=slow)) == "reached"
    assert is_refused(run(server, callee, through(callee, callee, callee)))


@pytest.mark.parametrize("style", CALLS)
def test_the_only_instance_is_refused_however_it_waits(server, style):
    model = "async" if style == "awaited" else "one"
    assert is_refused(run(server, model, through(model, style=style)))
    assert run(server, model, "result = 1") == 1


def test_a_cycle_through_another_model_needs_a_free_instance(server):
    assert run(server, "trio", through("one", "trio")) == "reached"
    assert is_refused(run(server, "one", through("trio", "one")))


def test_of_instances_that_all_call_at_once_only_one_is_refused(server, tmp_path):
    code = meeting(tmp_path, 3) + through("trio")
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda _: run(server, "trio", code), range(3)))
    (refusal,) = [result for result in results if result != "reached"]
    assert is_refused(refusal)


def test_of_two_models_that_call_each_other_at_once_only_one_is_refused(server, tmp_path):
    def cross(model, other):
        return run(server, model, meeting(tmp_path, 2) + through(other))

    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(cross, ["one", "async"], ["async", "one"]))
    (refusal,) = [result for result in results if result != "reached"]
    assert is_refused(refusal)


def test_a_call_that_outlives_execute_runs_on_the_only_instance(server, tmp_path):
    done = tmp_path / "done"
    call = f"ask('one', {f'os.mkdir({str(done)!r})'!r})"
    run(server, "one", f"threading.Thread(target={call}.exec).start()")
    wait_until(done.exists)


def test_an_async_decoupled_model_calls_itself_unless_it_blocks_its_loop(server):
    def stream(code):
        return list(events(open_stream(server, "streams", code)))

    send = "request.get_response_sender().send({}, FINAL)"
    slow = "await asyncio.sleep(0.3); " + send.format("answer('reached')")
    call = f"ask('streams', {slow!r})"
    assert stream(send.format(f"next(await {call}.async_exec(decoupled=True))")) == ["reached"]
    (refusal,) = stream(send.format(f"next({call}.exec(decoupled=True))"))
    assert is_refused(refusal)
    again = "pb_utils.InferenceRequest(model_name='streams', inputs=request.inputs())"
    (endless,) = stream(send.format(f"next(await {again}.async_exec(decoupled=True))"))
    assert "nested more than 100 deep" in endless["error"]


def test_a_model_that_answers_in_order_cannot_call_itself(server):
    call = "pb_utils.InferenceRequest(model_name='ordered', inputs=request.inputs())"
    result = run(server, "ordered", CALLS["blocking"].format(call), shape=[1, 1])
    assert "ordered -> ordered" in result["error"]
