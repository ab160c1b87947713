"""A hung function costs its worker, even one that still answers other requests. A slow task does not."""

import os
import signal

import pytest

from harness import wait_until

SOURCE = """
    import os, time
    import bentoml

    @bentoml.service
    class Inner:
        @bentoml.api
        def sleep(self) -> None:
            time.sleep(600)

    @bentoml.service(traffic={"timeout": 0.5})
    class Outer:
        inner = bentoml.depends(Inner)

        @bentoml.api
        async def pid(self) -> int:
            return os.getpid()

        @bentoml.api
        def stuck(self) -> None:
            time.sleep(600)

        @bentoml.api
        async def stuck_inside(self) -> None:
            await self.inner.to_async.sleep()

        @bentoml.task
        def slow(self) -> int:
            time.sleep(3)
            return os.getpid()
"""


@pytest.fixture
def server(serve, project):
    return serve("alias", "service:Outer", "--worker-timeout=0.6", folder=project(service__py=SOURCE))


def pid(server):
    return wait_until(lambda: server.post("/pid")).json()


@pytest.mark.parametrize(("route", "function"), [("/stuck", "in stuck"), ("/stuck_inside", "in sleep")])
def test_a_worker_whose_threads_all_hang_is_replaced(server, route, function):
    before = pid(server)
    assert server.post(route).status_code == 504
    wait_until(lambda: pid(server) != before)
    assert "hold all its threads" in server.log and function in server.log


def test_a_task_may_run_past_the_timeout(server):
    before, query = pid(server), {"task_id": server.post("/slow/submit").json()["task_id"]}
    result = wait_until(lambda: pid(server) == before and server.get("/slow/get", params=query))
    assert result.json() == before


def test_why_a_replacement_cannot_load_is_only_in_the_log(server, project):
    project(service__py="open('/absent/weights.bin')")
    os.kill(pid(server), signal.SIGKILL)
    answer = wait_until(lambda: (answer := server.post("/pid")).status_code == 503 and [answer])[0]
    assert answer.json() == {"error": "An unexpected error has occurred, please check the server log."}
    assert "/absent/weights.bin" in server.log
