"""A model that calls other models."""

from harness import wait_until
from python_backend.puppet import post, run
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


def test_a_decoupled_call_gives_every_response(server):
    code = f"result = [*map(read, ask('stream', {COUNT.format(600)!r}).exec(decoupled=True))]"
    assert run(server, "puppet", code) == [*range(600), None]


def test_a_loop_over_responses_resumes_the_last_or_starts_again(server):
    code = f"""
        responses = ask("stream", {COUNT.format(3)!r}).exec(decoupled=True)
        result = [[read(next(responses))], [*map(read, responses)], [next(responses, "ended")]]
        result += [[*map(read, responses)], [read(next(iter(responses)))], [*map(read, responses)]]
        result += [[read(response) async for response in responses]]
    """
    whole, rest = [0, 1, 2, None], [1, 2, None]
    assert run(server, "async", code) == [[0], rest, ["ended"], whole, [0], rest, whole]


def test_a_large_stream_is_not_kept_and_a_second_loop_says_so(server):
    large = """if True:
        sender = request.get_response_sender()
        for _ in range(65):
            sender.send(answer("x" * (1 << 20)))
        sender.send(flags=FINAL)
    """
    code = f"""
        responses = ask("stream", {large!r}).exec(decoupled=True)
        assert sum(1 for _ in responses) == 66
        iter(responses)
    """
    assert "more than 64 MiB cannot be read a second time" in post(server, "puppet", code).text


def test_awaiting_a_stream_leaves_the_loop_free_until_its_first_response(server, tmp_path):
    gate = str(tmp_path / "gate")
    waits = f"""if True:
        while not os.path.exists({gate!r}):
            await asyncio.sleep(0.005)
        request.get_response_sender().send(answer("passed"), FINAL)
    """
    code = f"""
        asyncio.get_running_loop().call_later(0.05, os.mkdir, {gate!r})
        responses = await ask("async_stream", {waits!r}).async_exec(decoupled=True)
        result = [os.path.exists({gate!r})]
        os.makedirs({gate!r}, exist_ok=True)
        result += map(read, responses)
    """
    assert run(server, "async", code) == [True, "passed"]


def test_an_async_call_starts_before_it_is_awaited(server, tmp_path):
    gate = str(tmp_path / "gate")
    waits = f"while not os.path.exists({gate!r}): time.sleep(0.005)"
    code = f"""
        first = ask("twins", {waits!r}).async_exec()
        second = ask("puppet", {f"os.mkdir({gate!r})"!r}).async_exec()
        await asyncio.wait([first])
        result = [read(first.result()), read(await second)]
    """
    assert run(server, "async", code) == [None, None]


def test_a_forked_process_is_refused_a_call_and_the_worker_lives(server):
    code = """
        reader, writer = os.pipe()
        if not (child := os.fork()):
            try:
                ask("twins", "").exec()
            except Exception as error:
                os.write(writer, str(error).encode())
            os._exit(0)
        os.close(writer)
        result = [os.read(reader, 1000).decode(), read(ask("twins", "result = 1").exec())]
        os.close(reader), os.waitpid(child, 0)
    """
    refusal, answer = run(server, "puppet", code)
    assert ("a forked process cannot call" in refusal, answer) == (True, 1)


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
