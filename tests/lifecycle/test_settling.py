"""A version that holds code serves only once it is whole, and at once if it arrived so."""

import os
import shutil
import threading
import time

import psutil
import pytest

from harness import Repository, run, wait_until
from harness.scripts import ADDS_FROM_FILE, CONFIG
from harness.traffic import QUICK, amount, rows, steady_load, wait_for_amount

SETTLE = 2
PATIENT = f"--settle-secs={SETTLE}"
# Longer than any test waits, so a version that serves under it did not have to settle.
FOR_EVER = "--settle-secs=3600"
WAITING = "serves once it has been left alone"
LONG_AGO = (1e9, 1e9)


def write_version(folder, number):
    folder.mkdir(parents=True)
    (folder / "model.py").write_text(ADDS_FROM_FILE)
    (folder / "amount.txt").write_text(str(number))
    return folder


def publish_model(repository, name):
    staged = repository / f".{name}"
    write_version(staged / "1", 1)
    (staged / "config.pbtxt").write_text(CONFIG)
    # Past the step of the clock that stamps files, for a server that is not yet there to see the rename.
    time.sleep(0.02)
    return staged.rename(repository / name)


def amounts(answers):
    return {answer["outputs"][0]["data"][0] for answer in answers}


@pytest.fixture(scope="module")
def server(module_start, module_repository):
    publish_model(module_repository, "anchor")
    return module_start("serve", module_repository, PATIENT, *QUICK)


def plainly(version):
    time.sleep(1)


def with_old_times(version):
    os.utime(version / "model.py", LONG_AGO)
    os.utime(version, LONG_AGO)
    time.sleep(1)


def through_a_hidden_file(version):
    """As rsync does, for longer than it takes to settle."""
    with (version / ".weights.bin.Xq3z").open("wb", buffering=0) as part:
        for _ in range(6):
            part.write(b"x")
            time.sleep(SETTLE / 4)
    (version / ".weights.bin.Xq3z").rename(version / "weights.bin")


def with_files_beside_the_versions(version):
    (version.parent / "tables").mkdir()
    for index in range(6):
        (version.parent / f"tables/{index}.csv").write_text("x")
        time.sleep(SETTLE / 4)


@pytest.mark.parametrize(
    "pause", [plainly, with_old_times, through_a_hidden_file, with_files_beside_the_versions]
)
def test_a_slow_copy_never_answers_without_its_last_file(server, module_repository, pause):
    name = pause.__name__
    version = publish_model(module_repository, name) / "2"
    wait_for_amount(server, name, 1)
    with steady_load(server, f"/v2/models/{name}/infer") as answers:
        version.mkdir()
        (version / "model.py").write_text(ADDS_FROM_FILE)
        pause(version)
        (version / "amount.txt").write_text("2")
        wait_for_amount(server, name, 2)
    assert amounts(answers) <= {1, 2}


def test_a_worker_that_dies_during_a_copy_is_replaced_only_after_it(start, repository):
    version = publish_model(repository, "m") / "1"
    server = start("tritonserver", "--model-repository", repository, PATIENT)
    (worker,) = psutil.Process(server.process.pid).children()
    (version / "amount.txt").write_text("0")
    (version / "model.py").write_text(ADDS_FROM_FILE + "\n")
    worker.kill()
    server.wait_for_log("its code is being overwritten")
    (version / "amount.txt").write_text("2")
    wait_until(lambda: server.get("/v2/models/m/ready").ok)
    assert amount(server, "m") == 2


def test_what_is_renamed_or_linked_into_place_does_not_wait(start, tmp_path):
    first, second = Repository(tmp_path / "first"), Repository(tmp_path / "second")
    folder = publish_model(first, "m")
    (tmp_path / "current").symlink_to(first)
    server = start("serve", tmp_path / "current", FOR_EVER, *QUICK)

    # The empty file is made within one step of the clock before the rename.
    (write_version(folder / ".2", 2) / "__init__.py").touch()
    (folder / ".2").rename(folder / "2")
    wait_for_amount(server, "m", 2)

    shutil.copytree(write_version(tmp_path / "built", 3), tmp_path / "staged")
    (tmp_path / "staged").rename(folder / "3")
    shutil.rmtree(folder / "1")
    wait_for_amount(server, "m", 3)

    for number in (4, 5):
        (folder / ".link").symlink_to(write_version(tmp_path / f"build{number}", number))
        (folder / ".link").replace(folder / "4")
        wait_for_amount(server, "m", number)

    write_version(second / "m/6", 6)
    (second / "m/config.pbtxt").write_text(CONFIG)
    (tmp_path / "next").symlink_to(second)
    (tmp_path / "next").replace(tmp_path / "current")
    wait_for_amount(server, "m", 6)
    assert WAITING not in server.log

    (second / "m/6/amount.txt").write_text("7")
    server.wait_for_log(WAITING)
    assert amount(server, "m") == 6
    assert server.stop() == 0


def test_a_server_that_starts_during_a_copy_waits_for_the_rest_and_its_configuration(start, repository):
    folder = repository.add("m", ADDS_FROM_FILE, CONFIG)
    server = start("tritonserver", "--model-repository", repository, PATIENT, wait=None)
    server.wait_for_log(WAITING)
    (folder / "1/amount.txt").write_text("1")
    (folder / "config.pbtxt").write_text(CONFIG + 'parameters { key: "late" value { string_value: "yes" } }')
    server.wait_for("/v2/health/ready")
    assert amount(server, "m") == 1
    assert "late" in server.get("/v2/models/m/config").json()["parameters"]


def test_an_older_version_serves_at_start_while_the_newest_is_still_being_copied(start, repository):
    version = publish_model(repository, "m") / "2"
    version.mkdir()
    (version / "model.py").write_text(ADDS_FROM_FILE)
    done = threading.Event()

    def copy():
        while not done.wait(0.1):
            (version / "weights.bin").write_bytes(b"x")

    copying = threading.Thread(target=copy)
    copying.start()
    try:
        server = start("serve", repository, PATIENT, *QUICK, timeout=25)
        assert amount(server, "m") == 1
        (version / "amount.txt").write_text("2")
    finally:
        done.set()
        copying.join()
    wait_for_amount(server, "m", 2)


def test_a_load_that_is_asked_for_during_a_copy_returns_with_the_whole_version(start, repository):
    server = start("serve", repository, "--model-control-mode=explicit", PATIENT)
    folder = repository.add("m", ADDS_FROM_FILE, CONFIG)
    rest = threading.Timer(1, (folder / "1/amount.txt").write_text, ["1"])
    rest.start()
    server.http_client().load_model("m")
    rest.join()
    assert amount(server, "m") == 1


def test_reload_takes_an_edit_at_once_but_not_a_new_version(start, repository):
    folder = publish_model(repository, "m")
    server = start("serve", repository, "--reload", FOR_EVER, *QUICK)
    (folder / "1/model.py").write_text(ADDS_FROM_FILE.replace("+ self.amount", "+ self.amount + 10"))
    wait_for_amount(server, "m", 11)
    repository.add("m", ADDS_FROM_FILE, version=2)
    wait_until(lambda: "version=2" in server.log.rpartition(WAITING)[2])
    assert (rows(server, "m")[2]["state"], amount(server, "m")) == ("loading", 11)


def test_code_that_writes_beside_itself_whenever_it_starts_still_serves(server, module_repository):
    writes = "open(os.path.join(folder, 'started.log'), 'a').write('x')\n        path ="
    module_repository.add(
        "writer", ADDS_FROM_FILE.replace("path =", writes), CONFIG, files={"1/amount.txt": "3"}
    )
    wait_for_amount(server, "writer", 3, timeout=30)


def test_check_does_not_wait(repository):
    repository.add("m", ADDS_FROM_FILE, CONFIG)
    checked = run("check", "--", "tritonserver", "--model-repository", repository, FOR_EVER, timeout=60)
    assert checked.returncode == 0, checked.stdout + checked.stderr
