"""Workers that exit, hang, grow or cannot start."""

import fcntl
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from harness import wait_until
from python_backend import puppet
from python_backend.puppet import CONFIG, MODEL, events, open_stream, parameter, pid, post, run

HOOKS = """
    def is_ready(self):
        return getattr(self, "well", True)

    def finalize(self):
        print("finalized", self.args["model_name"])
"""
FRAGILE = 'import os\nassert not os.path.exists(os.environ["BREAKER"]), "still broken"\n' + MODEL
SEQUENCES = "sequence_batching { max_sequence_idle_microseconds: 60000000 }"


def is_gone(number):
    try:
        return psutil.Process(number).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def is_ready(server, model):
    return server.get(f"/v2/models/{model}/ready").status_code == 200


@pytest.fixture(scope="module")
def breaker(tmp_path_factory):
    return tmp_path_factory.mktemp("switches") / "breaker"


@pytest.fixture(scope="module")
def server(module_repository, module_start, breaker):
    module_repository.add("plain", MODEL + HOOKS, CONFIG)
    module_repository.add("stream", MODEL, puppet.DECOUPLED)
    module_repository.add("timed", MODEL, CONFIG + parameter("WORKER_TIMEOUT", "1"))
    module_repository.add("capped", MODEL, CONFIG + parameter("WORKER_MEMORY_LIMIT", "200MiB"))
    module_repository.add("fragile", FRAGILE, CONFIG)
    module_repository.add("steps", MODEL, CONFIG + SEQUENCES)
    return module_start("serve", module_repository, env={"BREAKER": breaker})


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("os._exit(3)", "exited with status 3"),
        ("os.kill(os.getpid(), 11)", "SIGSEGV"),
        ("os.fork() or time.sleep(600); os._exit(4)", "exited with status 4"),
    ],
)
def test_a_death_fails_only_the_request_that_was_held(server, tmp_path, code, cause):
    before, begun = pid(server, "plain"), tmp_path / "begun"
    with ThreadPoolExecutor(5) as pool:
        fatal = pool.submit(post, server, "plain", f"open({str(begun)!r}, 'w'); time.sleep(0.2); {code}")
        wait_until(begun.exists)
        (after,) = set(pool.map(lambda _: pid(server, "plain"), range(4)))
    assert fatal.result().status_code == 500
    assert cause in fatal.result().text
    assert after != before


def test_a_death_ends_open_streams_with_an_error_and_takes_the_workers_children(server):
    code = """
        import subprocess
        self.sender = request.get_response_sender()
        self.sender.send(answer([os.getpid(), subprocess.Popen(["sleep", "600"]).pid]))
    """
    stream = events(open_stream(server, "stream", code))
    worker, child = next(stream)
    psutil.Process(worker).kill()
    assert "SIGKILL" in next(stream)["error"]
    wait_until(lambda: is_gone(child))


def test_a_hang_is_ended_and_its_place_is_logged(server):
    before = pid(server, "timed")
    response = post(server, "timed", "def stuck_here():\n    while True: pass\nstuck_here()")
    assert response.status_code == 504
    assert "timeout of 1s" in response.text
    assert pid(server, "timed") != before
    assert "in stuck_here" in server.log


def test_a_worker_past_its_memory_limit_is_replaced(server):
    before = pid(server, "capped")
    response = post(server, "capped", "self.hoard = np.ones(250 << 20, 'u1'); time.sleep(50)")
    assert "memory limit of 200 MiB" in response.text
    assert pid(server, "capped") != before


def test_a_crash_loop_backs_off_and_reads_as_unready_until_it_ends(server, breaker):
    breaker.touch()
    assert post(server, "fragile", "os._exit(1)").status_code == 500
    assert not is_ready(server, "fragile")
    refusal = post(server, "fragile", "")
    assert refusal.status_code == 503
    assert "has no worker" in refusal.text
    assert "still broken" not in refusal.text
    server.wait_for_log("still broken")
    server.wait_for_log("starting another worker in 500ms")
    assert is_ready(server, "plain")
    assert server.get("/v2/health/ready").status_code == 200
    breaker.unlink()
    wait_until(lambda: is_ready(server, "fragile"))
    assert run(server, "fragile", "result = 1") == 1


def test_a_server_whose_only_model_has_no_worker_is_unready(repository, start, tmp_path):
    repository.add("fragile", FRAGILE, CONFIG)
    breaker = tmp_path / "breaker"
    server = start("serve", repository, env={"BREAKER": breaker})
    breaker.touch()
    post(server, "fragile", "os._exit(1)")
    assert server.get("/v2/health/ready").status_code == 400
    breaker.unlink()
    server.wait_for("/v2/health/ready")


def test_a_sequence_does_not_go_on_without_its_state(server):
    start, step = {"sequence_id": 5, "sequence_start": True}, {"sequence_id": 5}
    code = "result = [os.getpid(), request.correlation_id(), request.flags()]"
    worker, *seen = run(server, "steps", code, parameters=start)
    assert seen == [5, 1]
    psutil.Process(worker).kill()
    wait_until(lambda: is_gone(worker))
    assert "state was lost" in post(server, "steps", code, parameters=step).text
    run(server, "steps", code, parameters=start)
    assert run(server, "steps", code, parameters=step)[1:] == [5, 0]


def test_a_model_without_sequences_takes_sequence_ids_after_its_worker_is_replaced(server):
    post(server, "plain", "os._exit(1)")
    assert run(server, "plain", "result = request.correlation_id()", parameters={"sequence_id": 5}) == 5


def test_the_models_own_readiness_is_reported(server):
    for answer, well in [("False", False), ("np.True_", True), ("'not ready'", False), ("True", True)]:
        run(server, "plain", f"self.well = {answer}")
        wait_until(lambda well=well: is_ready(server, "plain") == well)
    server.wait_for_log("is_ready() must return a boolean value, not str")


def test_the_first_probe_after_a_load_has_the_hooks_answer(repository, start):
    for verdict in True, False:
        hook = f"    def is_ready(self):\n        return __import__('time').sleep(0.5) or {verdict}\n"
        repository.add(str(verdict), MODEL + hook, CONFIG)
    server = start("tritonserver", f"--model-repository={repository}", "--model-control-mode=explicit")
    for verdict in True, False:
        assert server.post(f"/v2/repository/models/{verdict}/load").status_code == 200
        assert is_ready(server, str(verdict)) == verdict


def test_a_busy_worker_and_its_children_do_not_outlive_a_killed_server(repository, start):
    repository.add("plain", MODEL, puppet.DECOUPLED)
    server = start("serve", repository)
    # The match never lets go of the interpreter's lock, so no Python code can notice anything.
    code = """
        import re, subprocess
        request.get_response_sender().send(answer([os.getpid(), subprocess.Popen(["sleep", "60"]).pid]))
        re.match("(a+)+b", "a" * 64)
    """
    stream = events(open_stream(server, "plain", code))
    worker, child = next(stream)
    server.stop(signal.SIGKILL)
    wait_until(lambda: is_gone(worker) and is_gone(child))


def test_old_copies_of_the_workers_code_are_removed_unless_in_use(repository, start, tmp_path):
    copies = tmp_path / "cache/infermux/python"
    copies.mkdir(parents=True, mode=0o700)
    for name in "old", "recent", "used":
        (copies / name).mkdir()
        (copies / name / "infermux-worker.py").touch()
    for name in "old", "used":
        os.utime(copies / name, (0, 0))
    held = os.open(copies / "used", os.O_RDONLY)
    fcntl.flock(held, fcntl.LOCK_SH)
    repository.add("plain", MODEL, CONFIG)
    start("serve", repository, env={"XDG_CACHE_HOME": tmp_path / "cache"})
    os.close(held)
    (own,) = {path.name for path in copies.iterdir()} - {"recent", "used"}
    assert (copies / "recent").is_dir() and (copies / "used").is_dir()
    held = os.open(copies / own, os.O_RDONLY)
    with pytest.raises(BlockingIOError):
        fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
    os.close(held)


def test_a_stopping_server_finalizes_each_worker(repository, start):
    repository.add("plain", MODEL + HOOKS, CONFIG)
    server = start("serve", repository, "--workers=2")
    workers = psutil.Process(server.pid).children()
    run(server, "plain", "threading.Thread(target=time.sleep, args=[600]).start()")
    assert server.stop() == 0
    assert server.log.count("finalized plain") == len(workers) == 2
    assert all(is_gone(worker.pid) for worker in workers)


def test_reload_follows_edits_and_survives_a_broken_one(repository, start):
    folder = repository.add("plain", "import helper\n" + MODEL, CONFIG, files={"helper.py": "X = 1"})
    server = start("tritonserver", "--model-repository", repository, "--reload")
    for text, expected in [("X = 2", 2), ("X = (", 2), ("X = 3", 3)]:
        (folder / "helper.py").write_text(text)
        if text.endswith("("):
            server.wait_for_log("SyntaxError")
        wait_until(lambda expected=expected: run(server, "plain", "result = helper.X") == expected)
