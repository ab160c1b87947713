"""Sharing a batch changes no request's outcome, and shows none of them another's data."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from harness import wait_until

NAMES = [f"user{number}" for number in range(10)]


@pytest.fixture(scope="module", params=["alias", "installed"])
def server(request, module_serve):
    return module_serve(request.param, "batched:Batched")


def at_once(server, path, bodies=None):
    def post(name, body):
        return requests.post(server.url + path, json=body, headers={"x-user": name}, timeout=60)

    with ThreadPoolExecutor(len(NAMES)) as pool:
        return list(pool.map(post, NAMES, bodies or [{"texts": ["a"]}] * len(NAMES)))


@pytest.mark.parametrize("path", ["/double", "/relay_double"])
def test_only_the_bad_request_fails_and_its_mates_get_their_arguments_as_sent(server, path):
    def send(numbers):
        return at_once(server, path, [{"items": [{"number": number}]} for number in numbers])

    assert max(answer.json()[0][1] for answer in send(range(10))) > 1
    numbers = [1, 2, 3, -21, 4, 13, 5, -22, 6, 7]
    answers = dict(zip(numbers, send(numbers), strict=True))
    for number in -21, -22:
        refused = answers.pop(number)
        assert (refused.status_code, refused.json()) == (400, [{"error": f"{2 * number} is negative"}])
    assert "returned 0 rows for a batch of 1" in answers.pop(13).text
    assert {number: answer.json()[0][0] for number, answer in answers.items()} == {n: 2 * n for n in answers}


def test_each_request_has_its_own_context_even_if_the_code_catches_everything(server):
    for _ in range(2):
        found = [(each.status_code, each.json(), each.cookies["user"]) for each in at_once(server, "/greet")]
        assert found == [(201, [name], name) for name in NAMES]
    assert server.log.count("'greet' uses the context's request or response") == 1


def test_a_dependencys_batch_has_its_callers_context(server):
    assert [each.json() for each in at_once(server, "/nested_who")] == [[f"{name} nobody"] for name in NAMES]
    assert [each.json() for each in at_once(server, "/relay_who")] == [[f"{name} {name}"] for name in NAMES]


def test_a_shared_batch_has_no_callers_context_variables(server):
    found = [answer.json()[0] for answer in at_once(server, "/relay_variable")]
    assert max(size for _, size in found) > 1
    for name, (seen, size) in zip(NAMES, found, strict=True):
        assert seen == (name if size == 1 else "nobody")


def test_state_and_a_temporary_folder_keep_no_requests_apart(server):
    found = [answer.json()[0] for answer in at_once(server, "/scratch")]
    assert max(size for _, size in found) > 1
    wait_until(lambda: not any(os.path.exists(folder) for folder, _ in found))


def test_a_task_runs_once_beside_one_that_fails(server):
    amounts = [1, 2, 3, 4, -5, 6, 7, 8, 9, 10]
    submitted = at_once(server, "/charge/submit", [{"amounts": [amount]} for amount in amounts])

    def outcome(answer):
        status = server.get("/charge/status", params={"task_id": answer.json()["task_id"]}).json()["status"]
        return status != "in_progress" and status

    outcomes = [wait_until(lambda answer=answer: outcome(answer)) for answer in submitted]
    assert outcomes == ["completed" if amount > 0 else "failed" for amount in amounts]
    assert sorted(server.post("/charged").json()) == sorted(amounts)
