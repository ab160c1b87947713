"""An accepted task outlives its server, runs at most once, and belongs to the key that began it."""

import contextlib
import shutil
import signal
import sqlite3
import time
from pathlib import Path

import pytest

from harness import wait_until

SOURCE = Path(__file__).with_name("services") / "jobs.py"
#: As each release that introduced a format left it. They are never written again.
SAMPLES = Path(__file__).with_name("state")


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def replica(serve, state):
    return lambda *flags, **options: serve(
        "alias", "jobs:Jobs", f"--state={state}", "--drain-delay-secs=0", *flags, **options
    )


@pytest.fixture
def hold(tmp_path):
    """Makes the task of that name wait, until the file that is returned is removed."""
    (tmp_path / "events").touch()

    def make(name):
        (tmp_path / f"hold-{name}").touch()
        return tmp_path / f"hold-{name}"

    yield make
    for path in tmp_path.glob("hold-*"):
        path.unlink()


def submit(server, api="work", headers=None, **body):
    answer = server.post(f"/{api}/submit", json=body, headers=headers)
    assert answer.status_code == 200, answer.text
    return answer.json()["task_id"]


def ask(server, action, task, **options):
    method = {"retry": "POST", "cancel": "PUT"}.get(action, "GET")
    return server.session.request(method, f"{server.url}/work/{action}?task_id={task}", timeout=60, **options)


def status(server, task, **options):
    return ask(server, "status", task, **options).json()["status"]


def result(server, task, **options):
    wait_until(lambda: status(server, task, **options) != "in_progress")
    return ask(server, "get", task, **options)


def begun(server, name, api="work"):
    task = submit(server, api, name=name)
    wait_until(lambda: name in server.events())
    return task


@contextlib.contextmanager
def database(state):
    with contextlib.closing(sqlite3.connect(state / "Jobs/tasks.sqlite", timeout=30)) as link, link:
        yield link


def test_after_a_kill_results_remain_queued_tasks_run_and_the_cut_off_one_has_failed(replica, hold):
    server, held = replica(), hold("cut")
    done = submit(server, name="done")
    assert result(server, done).text == "did done"
    before = ask(server, "status", done).json()
    cut = begun(server, "cut")
    queued = [submit(server, name=name) for name in "abc"]
    other_api = submit(server, "headers")
    batch = [submit(server, "lengths", names=["x" * size]) for size in range(4)]
    assert ask(server, "cancel", queued[1]).status_code == 200
    server.stop(signal.SIGKILL)

    server = replica()
    assert ask(server, "status", done).json() == before and result(server, done).text == "did done"
    assert status(server, cut) == "failed" and "cut off" in result(server, cut).json()["error"]
    assert [result(server, task).status_code for task in (*queued, other_api)] == [200, 400, 200, 200]
    assert [result(server, task).json()[0][0] for task in batch] == [0, 1, 2, 3]
    held.unlink()
    assert result(server, ask(server, "retry", cut).json()["task_id"]).text == "did cut"
    assert server.events() == ["done", "cut", "a", "c", "cut"]


def test_an_orderly_stop_finishes_the_running_task_and_leaves_the_queued(replica, hold):
    server, held = replica(), hold("running")
    tasks = [begun(server, "running"), submit(server, name="queued")]
    server.process.terminate()
    server.wait_for_log("stopping")
    held.unlink()
    assert server.process.wait(40) == 0 and server.events() == ["running"]
    server = replica()
    wait_until(lambda: "queued" in server.events())
    assert [result(server, task).text for task in tasks] == ["did running", "did queued"]


def test_replicas_share_tasks_and_take_over_only_from_the_dead(replica, hold):
    first, second, third = replica(), replica(), replica()
    hold("plain"), hold("async")
    overlapping = begun(first, "async", "overlap")
    assert ask(second, "cancel", overlapping).status_code == 200
    wait_until(lambda: "cancelled async" in first.events())

    running, names = begun(first, "plain"), [f"task{index}" for index in range(20)]
    queued = [submit(first, name=name) for name in names]
    first.process.send_signal(signal.SIGSTOP)
    # A replica looks for dead ones as it opens the database.
    assert status(third, running) == status(second, running) == "in_progress"
    first.stop(signal.SIGKILL)
    assert result(second, running).status_code == 500
    assert [result(third, task).text for task in queued] == [f"did {name}" for name in names]
    assert sorted(first.events()) == sorted(["async", "cancelled async", "plain", *names])


def test_a_workers_death_costs_only_its_own_task(replica):
    server = replica()
    tasks = [submit(server, "crash"), submit(server, "crash"), submit(server, name="after")]
    assert [result(server, task).status_code for task in tasks] == [500, 500, 200]


def test_queued_tasks_run_on_reloaded_code_or_fail_with_their_api(replica, hold, project):
    folder = project(jobs__py=SOURCE.read_text())
    server, held = replica("--reload", folder=folder), hold("old")
    tasks = [begun(server, "old"), submit(server, "headers"), submit(server, name="new")]
    project(jobs__py=SOURCE.read_text().replace("did ", "made ").replace("def headers", "def renamed"))
    assert result(server, tasks[2]).text == "made new" and result(server, tasks[1]).status_code == 410
    held.unlink()
    assert result(server, tasks[0]).text == "did old"


def test_credentials_reach_the_task_and_never_the_disk(replica, hold, state):
    server = replica()
    headers = {"authorization": "hidden-1", "cookie": "hidden-2", "x-shop-token": "hidden-3", "x-shop": "7"}
    first = submit(server, "headers", headers)
    answer = result(server, first)
    assert answer.json().items() >= {name: value[::-1] for name, value in headers.items()}.items()
    assert answer.headers["set-cookie"] == "visit=hidden-answer"
    hold("cut")
    begun(server, "cut")
    later = submit(server, "headers", headers)
    server.stop(signal.SIGKILL)
    stored = b"".join(path.read_bytes() for path in state.rglob("*") if path.is_file())
    assert b"x-shop" in stored and b"hidden" not in stored

    server = replica()
    assert result(server, later).json().keys() & headers.keys() == {"x-shop"}
    server.session.cookies.clear()
    again = ask(server, "retry", first, headers={"authorization": "fresh"}).json()["task_id"]
    assert result(server, again).json()["authorization"] == "hserf"


def test_credentials_in_a_query_or_under_any_name_never_reach_the_disk(replica, state):
    server = replica()
    headers = {"x-shop": "Bearer hidden-1", "referer": "https://shop.test/?access_token=hidden-2"}
    task = server.post("/query/submit?apiKey=hidden-3&page=two", json={}, headers=headers).json()["task_id"]
    assert result(server, task).json() == {"apiKey": "3-neddih", "page": "owt", "x-shop": "1-neddih reraeB"}
    server.stop(signal.SIGKILL)
    stored = b"".join(path.read_bytes() for path in state.rglob("*") if path.is_file())
    assert b"page=two" in stored and b"hidden" not in stored

    server = replica()
    again = ask(server, "retry", task, params={"apiKey": "fresh"}).json()["task_id"]
    assert result(server, again).json() == {"apiKey": "hserf", "page": "owt", "x-shop": ""}


def test_a_task_exists_only_for_the_key_that_began_it(replica, tmp_path):
    def keyed(generation):
        scopes = {"ann": "infer", "bob": "infer", "root": "admin"}
        secrets = {name: f"{name}-{generation}-0123456789" for name in scopes}
        entries = [f'[keys.{n}]\nsecret = "{secrets[n]}"\nscopes = ["{scopes[n]}"]\n' for n in scopes]
        (tmp_path / "keys.toml").write_text("".join(entries))
        server = replica(f"--api-keys={tmp_path / 'keys.toml'}")
        return server, {name: {"x-api-key": secret} for name, secret in secrets.items()}

    server, keys = keyed("first")
    task = submit(server, name="a", headers=keys["ann"])
    assert result(server, task, headers=keys["ann"]).text == "did a"
    server.close()
    server, keys = keyed("second")
    again = ask(server, "retry", task, headers=keys["ann"]).json()["task_id"]
    assert result(server, again, headers=keys["ann"]).text == "did a"
    for asked, headers in [(server, keys["bob"]), (server, keys["root"]), (replica(), {})]:
        for action in ("status", "get", "retry", "cancel"):
            for answer in (ask(asked, action, each, headers=headers) for each in (task, again, "absent")):
                assert (answer.status_code, answer.json()) == (404, {"error": "task_id not found"})


def test_the_default_folder_is_private_made_at_the_first_task_and_apart_for_each_target(
    start, project, tmp_path
):
    home = tmp_path / "home"
    env = {"HOME": home, "XDG_STATE_HOME": None, "EVENTS": tmp_path / "events"}
    folders = [project(name, jobs__py=SOURCE.read_text()) for name in ("one", "two")]
    one, two = (start("serve", "jobs:Jobs", cwd=folder, env=env) for folder in folders)
    assert ask(one, "status", "absent").status_code == 404 and not (home / ".local").exists()
    task = submit(one, name="a")
    assert result(one, task).text == "did a" and ask(two, "status", task).status_code == 404
    (file,) = home.glob(".local/state/infermux/Jobs-*/tasks.sqlite")
    assert {path.stat().st_mode & 0o077 for path in (home / ".local").rglob("*")} == {0}
    one.close()
    file.chmod(0o664)
    same = start("bentoml", "serve", "jobs.py:Jobs", cwd=folders[0], env=env)
    assert result(same, task).text == "did a" and file.stat().st_mode & 0o777 == 0o600


def test_a_task_that_cannot_be_kept_is_refused_until_it_can(replica, state):
    state.write_text("not a folder")
    server = replica()
    answer = server.post("/work/submit", json={"name": "refused"})
    assert answer.status_code == 503 and answer.headers["retry-after"]
    assert "--state" in answer.text and str(state) not in answer.text and str(state) in server.log
    assert server.post("/work", json={"name": "direct"}).text == "did direct"
    state.unlink()
    assert result(server, submit(server, name="a")).text == "did a"
    shutil.rmtree(state)
    assert result(server, submit(server, name="b")).text == "did b"
    assert server.events() == ["direct", "a", "b"] and (state / "Jobs/tasks.sqlite").exists()


def test_results_stay_within_the_bound_when_all_are_submitted_first(replica, state):
    server = replica()
    filler = submit(server, name="filler")
    result(server, filler)
    # Counting one task for nearly all the room spares the test from writing a gibibyte.
    with database(state) as link:
        link.execute("UPDATE tasks SET bytes = ?, ended = ended * 2", [(1 << 30) - (5 << 20)])
    size = (2 << 20) + 1
    tasks = [submit(server, "file", size=size) for _ in range(6)]
    wait_until(lambda: not any("in_progress" in ask(server, "status", task).text for task in tasks))
    kept = [answer.content for task in tasks if (answer := ask(server, "get", task)).status_code != 404]
    assert kept == [b"start".ljust(size, b"\0")] * 2


def test_format_1_is_still_read(replica, state):
    (state / "Jobs").mkdir(parents=True)
    shutil.copy(SAMPLES / "format-1.sqlite", state / "Jobs/tasks.sqlite")
    with database(state) as link:
        assert link.execute("PRAGMA user_version").fetchone() == (1,)
        link.execute("UPDATE tasks SET ended = ? WHERE ended NOT NULL", [time.time_ns() // 1000])
        tasks = dict(link.execute("SELECT state, id FROM tasks"))
    server = replica()
    answers = {name: result(server, task) for name, task in tasks.items()}
    statuses = {name: answer.status_code for name, answer in answers.items()}
    assert statuses == {"completed": 200, "failed": 400, "canceled": 400, "running": 500, "queued": 200}
    assert answers["completed"].text == "did done"
    assert answers["completed"].headers["content-type"] == "text/plain; charset=utf-8"
    assert answers["queued"].json()["x-shop"] == "7é"
    assert result(server, ask(server, "retry", tasks["running"]).json()["task_id"]).text == "did cut"


def test_a_newer_format_is_refused_by_name_and_left_alone(replica, state):
    running = replica()
    task = submit(running, name="a")
    result(running, task)
    with database(state) as link:
        link.execute("PRAGMA user_version = 2")
    before = (state / "Jobs/tasks.sqlite").read_bytes()
    for server in (running, replica()):
        for answer in (ask(server, "get", task), server.post("/work/submit", json={"name": "b"})):
            assert answer.status_code == 503 and "format 2, and this release reads format 1" in answer.text
        assert f"{state}/Jobs" in server.log
    assert (state / "Jobs/tasks.sqlite").read_bytes() == before
