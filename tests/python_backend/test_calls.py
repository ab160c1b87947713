"""A model that calls other models."""

from harness import wait_until
from python_backend.puppet import run
from python_backend.test_streams import COUNT, evaluate


def test_a_call_carries_tensors_id_and_parameters(server):
    code = """
        inner = "result = [request.request_id(), json.loads(request.parameters())]"
        result = read(ask(b"twins", inner, request_id="inner", parameters={"k": 1}, model_version=1).exec())
    """
    assert run(server, "puppet", code) == ["inner", {"k": 1}]


def test_a_large_tensor_goes_there_and_back(server):
    code = """
        array = np.random.rand(2, 500_000)
        call = pb_utils.InferenceRequest(model_name="echo", inputs=[pb_utils.Tensor("TYPE_FP64", array)])
        result = bool((call.exec().output_tensors()[0].as_numpy() == array).all())
    """
    assert run(server, "puppet", code) is True


def test_async_calls_run_together(server):
    code = """
        calls = [ask("twins", f"result = {number}").async_exec() for number in range(20)]
        result = [*map(read, await asyncio.gather(*calls))]
    """
    assert run(server, "async", code) == list(range(20))


def test_a_failed_call_is_a_response_with_an_error(server):
    result = run(server, "puppet", "result = read(ask('absent', '').exec())")
    assert "unknown model" in result["error"]
    assert result["code"] == run(server, "puppet", "result = pb_utils.TritonError.NOT_FOUND")
    assert "decoupled" in run(server, "puppet", "result = read(ask('stream', '').exec())")["error"]


def test_a_cycle_is_refused_where_it_would_wait_for_ever(server):
    back = "result = read(ask('puppet', '').exec())"
    assert "wait for itself" in run(server, "puppet", back)["error"]
    assert (
        "wait for itself" in run(server, "puppet", f"result = read(ask('async', {back!r}).exec())")["error"]
    )


def test_a_decoupled_call_gives_every_response(server):
    code = f"result = [*map(read, ask('stream', {COUNT.format(600)!r}).exec(decoupled=True))]"
    assert run(server, "puppet", code) == [*range(600), None]


def test_cancelling_a_call_reaches_the_other_model(server):
    waits = """if True:
        sender, self.heard = request.get_response_sender(), False
        sender.send(answer("begun"))
        while not sender.is_cancelled():
            time.sleep(0.005)
        self.heard = True
        sender.send(flags=FINAL)
    """
    code = f"""
        responses = ask("stream", {waits!r}).exec(decoupled=True)
        result = [read(next(responses))]
        responses.cancel()
        result += map(read, responses)
    """
    first, last = run(server, "puppet", code)
    assert (first, "cancelled" in last["error"]) == ("begun", True)
    wait_until(lambda: evaluate(server, "self.heard"))
