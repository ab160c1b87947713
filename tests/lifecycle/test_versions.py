"""`serve` follows the files, and no change to them fails a request."""

import shutil
import time

import pytest

from harness import Repository, wait_until
from harness.configs import ensemble
from harness.graphs import add_constant
from harness.traffic import (
    QUICK,
    amount,
    ready,
    replace,
    rows,
    steady_load,
    wait_for_amount,
    wait_for_state,
)


@pytest.fixture(scope="module")
def server(module_start, module_repository):
    module_repository.add("anchor", add_constant(0))
    return module_start("serve", module_repository, *QUICK)


@pytest.fixture
def serving(server, module_repository):
    def add(name):
        folder = module_repository.add(name, add_constant(1))
        wait_for_amount(server, name, 1)
        return folder

    return add


def test_no_request_fails_across_swaps_and_rollbacks(server, module_repository, serving):
    folder = serving("swap")
    with steady_load(server, *["/v2/models/swap/infer"] * 3) as answers:
        for version in (2, 3, 4):
            module_repository.add("swap", add_constant(version), version=version)
            wait_for_amount(server, "swap", version)
        for version in (4, 3, 2):
            shutil.rmtree(folder / str(version))
            wait_for_amount(server, "swap", version - 1)
    assert all(answer["outputs"][0]["data"][0] == int(answer["model_version"]) for answer in answers)
    wait_for_state(server, "swap", 2, "unloaded")
    assert [row["state"] for row in rows(server, "swap").values()] == ["unloaded"] * 3 + ["ready"]


def test_a_version_that_is_deleted_slowly_ends_as_unloaded(server, module_repository, serving):
    folder = serving("slowly")
    module_repository.add("slowly", add_constant(2), version=2)
    wait_for_amount(server, "slowly", 2)
    (folder / "2/model.onnx").unlink()
    server.wait_for_log("slowly/2; hint")
    (folder / "2").rmdir()
    wait_for_state(server, "slowly", 2, "unloaded")


def test_a_half_copied_version_displaces_nothing_and_loads_once_whole(server, module_repository, serving):
    folder = serving("half")
    whole = add_constant(2).SerializeToString()
    with steady_load(server, "/v2/models/half/infer"):
        (folder / "2").mkdir()
        assert "found no model" in wait_for_state(server, "half", 2, "failed")["error"]
        (folder / "2/model.onnx").write_bytes(whole[: len(whole) // 2])
        wait_until(lambda: "ONNX model" in (rows(server, "half")[2]["error"] or ""))
        assert amount(server, "half") == 1
        assert server.get("/v2/health/ready").ok
        assert 'infermux_model_load_failed{model="half",version="2"} 1' in server.get("/metrics").text
        (folder / "2/model.onnx").write_bytes(whole)
        wait_for_amount(server, "half", 2)
    assert 'infermux_model_load_failed{model="half"' not in server.get("/metrics").text


def test_a_version_changed_in_place_reloads_unless_the_change_is_broken(server, module_repository, serving):
    folder = serving("edited")
    with steady_load(server, "/v2/models/edited/infer"):
        (folder / "1/model.onnx").write_bytes(b"junk")
        server.wait_for_log("failed to load model=edited")
        assert amount(server, "edited") == 1
        module_repository.add("edited", add_constant(5))
        wait_for_amount(server, "edited", 5)


def test_a_broken_configuration_changes_nothing_until_it_is_mended(server, module_repository, serving):
    folder = serving("configured")
    module_repository.add("configured", add_constant(2), version=2)
    wait_for_amount(server, "configured", 2)
    with steady_load(server, "/v2/models/configured/infer"):
        (folder / "config.pbtxt").write_text("version_polcy { all {} }")
        server.wait_for_log("configured/config.pbtxt:1:1")
        (folder / "config.pbtxt").write_text("version_policy { all {} }")
        wait_until(lambda: amount(server, "configured", version=1) == 1)


def test_deleting_a_model_unloads_it(server, serving):
    shutil.rmtree(serving("deleted"))
    wait_until(lambda: not rows(server, "deleted"))
    assert server.get("/v2/models/deleted").status_code == 404


def test_an_ensemble_follows_its_members(server, module_repository):
    module_repository.add("chain", config=ensemble("link", "link"))
    wait_for_state(server, "chain", 1, "failed")
    folder = module_repository.add("link", add_constant(1))
    wait_for_amount(server, "chain", 2)
    with steady_load(server, "/v2/models/chain/infer"):
        module_repository.add("link", add_constant(10), version=2)
        wait_for_amount(server, "chain", 20)
    folder.rename(folder.with_name(".link"))
    assert "depends on 'link'" in wait_for_state(server, "chain", 1, "failed")["error"]
    folder.with_name(".link").rename(folder)
    wait_for_amount(server, "chain", 20)


def test_lost_storage_unloads_nothing_and_new_versions_are_seen_at_the_default_rate(start, repository):
    repository.add("m", add_constant(1))
    server = start("serve", repository, "--onnx-engine=embedded")
    away = repository.path.rename(repository.path.with_name("away"))
    server.wait_for_log("keeping the models last seen")
    assert amount(server, "m") == 1
    away.rename(repository.path)
    repository.add("m", add_constant(2), version=2)
    wait_for_amount(server, "m", 2)


def test_broken_models_stop_no_other_and_say_why_without_server_paths(start, repository):
    repository.add("good", add_constant(1))
    repository.add("good", b"junk", version=2)
    repository.add("typo", add_constant(1), "max_batch_sise: 4")
    repository.add("photos", config='backend: "dali"')
    repository.add("keras", b"x", filename="model.keras")
    repository.add("renamed", add_constant(1), 'name: "other"')
    repository.add("ping", config=ensemble("pong"))
    repository.add("pong", config=ensemble("ping"))
    (repository / "flat").mkdir()
    (repository / "flat/model.onnx").write_bytes(b"x")
    server = start("serve", repository, *QUICK)

    assert ready(server) == {"good"}
    assert amount(server, "good") == 1
    index = server.post("/v2/repository/index")
    reasons = {row["name"]: row["reason"] for row in index.json() if row.get("reason")}
    assert "config.pbtxt:1:1" in reasons["typo"]
    assert "backend `dali`" in reasons["photos"]
    assert "model.export" in reasons["keras"]
    assert "must equal model name" in reasons["renamed"]
    assert "numbered version folder" in reasons["flat"]
    assert str(repository.path.parent) not in index.text


def test_a_label_moves_only_when_its_new_version_is_ready(start, repository, tmp_path):
    for version in (1, 3):
        repository.add("m", add_constant(version), version=version)
    settings = tmp_path / "infermux.toml"
    settings.write_text("[models.m]\nlabels.stable = 1")
    server = start("serve", repository, "--config", settings, *QUICK)
    path, body = "/v1/models/m/labels/stable:predict", {"instances": [[0, 0, 0, 0]]}

    def stable():
        return server.post(path, json=body).json()["predictions"][0][0]

    with steady_load(server, path, body=body):
        assert (stable(), amount(server, "m"), amount(server, "m", 3)) == (1, 1, 3)
        replace(settings, "[models.m]\nlabels.stable = ")
        server.wait_for_log("keeping the settings in use")
        replace(settings, "[models.m]\nlabels.stable = 2")
        server.wait_for_log("applied new settings")
        time.sleep(0.2)
        assert stable() == 1
        repository.add("m", add_constant(2), version=2)
        wait_until(lambda: stable() == 2)
    wait_for_state(server, "m", 1, "unloaded")


def test_each_kind_of_target_is_recognised(start, tmp_path):
    first, second = Repository(tmp_path / "first"), Repository(tmp_path / "second")
    first.add("listed", add_constant(1))
    first.add("twice", add_constant(1))
    second.add("twice", add_constant(1))
    base = Repository(tmp_path).add("base", add_constant(2), version="0007")
    (tmp_path / "lone.ONNX").write_bytes(add_constant(3).SerializeToString())
    server = start("serve", first, second, ".", "../lone.ONNX", *QUICK, cwd=base)
    assert [amount(server, "listed"), amount(server, "base", version=7), amount(server, "lone")] == [1, 2, 3]
    assert "appears in two or more repositories" in rows(server, "twice")[None]["error"]


def test_a_thousand_models_load(start, repository):
    model = add_constant(1).SerializeToString()
    for index in range(1000):
        repository.add(f"m{index}", model)
    server = start("serve", repository, "--onnx-engine=embedded")
    assert len(ready(server)) == 1000
    server.wait_for_log("and 960 more")
    assert server.stop() == 0
