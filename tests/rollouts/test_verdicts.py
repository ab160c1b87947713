"""Bad versions are rejected by themselves, good ones are promoted, and both verdicts last."""

import json
import os
import shutil
import signal

import pytest
from rollouts.trials import adds, failing, infer, load, slow, status, upload, wait_for
from stores import mocks

from harness import run, wait_until
from harness.stores import BUCKET, isolated
from harness.traffic import amount, replace, rows

ANY_PORTS = ("--http-port=0", "--grpc-port=0", "--metrics-port=0")
STAGES = {"stages": ["shadow", "20%", "50%"], "requests": 100, "min_agreement": "99%"}


def test_three_replicas_reject_three_bad_versions_and_promote_a_good_one(site):
    site.configure(**STAGES)
    replicas = [site.replica() for _ in range(3)]
    assert [wait_for(each, "stable")["stable"] for each in replicas] == [1, 1, 1]
    bad = [(2, adds(2), "different answers"), (3, slow(), "too slow"), (4, failing(), "too many errors")]
    for version, graph, reason in bad:
        with load(*replicas) as results:
            upload(site.repository, version, graph)
            verdicts = [wait_for(each, "rejected", version) for each in replicas]
        assert set(results) == {(200, "1", 1)}
        assert len({each["reason"] for each in verdicts}) == 1 and verdicts[0]["reason"].startswith(reason)

        replicas.pop(0).stop(signal.SIGKILL)
        replicas.append(site.replica())
        assert wait_for(replicas[-1], "rejected", version)["reason"] == verdicts[0]["reason"]
        assert [number for number, row in rows(replicas[-1], "m").items() if row["state"] == "ready"] == [1]
        assert "infermux_model_load_failed{" not in replicas[-1].get("/metrics").text

    with load(*replicas) as results:
        upload(site.repository, 5, adds(1, "good"))
        promoted, *_ = [wait_for(each, "promoted", 5) for each in replicas]
    assert set(results) == {(200, "1", 1), (200, "5", 1)}
    assert (promoted["stable"], promoted["baseline"], promoted["evidence"]["agreement"]) == (5, 1, 1)
    assert [each["stage"] for each in promoted["stages"]] == STAGES["stages"]
    assert all(each["evidence"]["candidate"]["requests"] >= 100 for each in promoted["stages"])
    for side in ("stable", "candidate"):
        buckets = promoted["evidence"][side]["scores"]["y"]
        assert [(each["from"], each["to"]) for each in buckets] == [(0.95, 1), (2, 4), (4, 8)]
    assert "rollout: promoted" in replicas[0].log and "rollout: a stage began" in replicas[0].log
    assert {infer(each).json()["model_version"] for each in [*replicas, site.replica()]} == {"5"}

    shutil.rmtree(site.repository / "m/5")
    wait_until(lambda: infer(replicas[0]).json()["model_version"] == "1")


def test_a_version_is_known_by_its_content(site):
    site.configure(stages=["shadow"], promote="manual")
    server = site.replica()
    upload(site.repository, 2, adds(2))
    wait_for(server, "shadow", 2)
    assert amount(server, "m") == 1 and amount(server, "m", version=2) == 2
    assert server.post("/_infermux/rollouts/m/reject").json()["state"] == "rejected"

    upload(site.repository, 3, adds(2))
    server.wait_for_log("it has the files of version 2, which was rejected")
    assert status(server)["state"] == "rejected" and amount(server, "m", version=3) is None
    site.repository.add("m", adds(3), version=3)
    wait_for(server, "shadow", 3)

    site.repository.add("m", adds(9), version=1)
    wait_until(lambda: "files of version 1 of 'm' have changed" in (status(server)["problem"] or ""))
    assert amount(server, "m") == 1
    done = run(*site.arguments(*ANY_PORTS))
    assert done.returncode == 1 and "has no version whose files were proved" in done.stderr


def test_with_no_record_several_versions_need_a_seed(site):
    site.repository.add("m", adds(2), version=2)
    site.configure(stages=["shadow"])
    done = run(*site.arguments(*ANY_PORTS))
    assert done.returncode == 1 and "`rollout.stable = N`" in done.stderr and not site.record.exists()

    site.configure(stages=["shadow"], stable=1)
    server = site.replica()
    assert wait_for(server, "shadow", 2)["stable"] == 1
    assert server.post("/_infermux/rollouts/m/promote").json()["stable"] == 2
    assert amount(site.replica(), "m") == 2


def test_rollout_can_be_set_and_taken_away_while_serving(site):
    site.configure("[models]")
    server = site.replica()
    assert server.get("/_infermux/rollouts/m").status_code == 404
    with load(server) as results:
        site.configure(stages=["shadow"], min_agreement="99%")
        wait_until(site.record.exists)
        upload(site.repository, 2, adds(2))
        wait_for(server, "rejected", 2)
    assert set(results) == {(200, "1", 1)}
    site.configure("[models]")
    wait_until(lambda: amount(server, "m") == 2)


def test_while_the_record_cannot_be_read_nothing_is_tried_or_promoted(site):
    site.configure(stages=["100%"], requests=5)
    server = site.replica()
    upload(site.repository, 2, adds(2))
    wait_for(server, "canary", 2)
    whole = site.record.read_bytes()
    site.record.write_bytes(whole[:20])
    problem = wait_until(lambda: status(server)["problem"])
    assert "cannot read the rollout's record" in problem and str(site.folder) not in problem
    assert {amount(server, "m") for _ in range(20)} == {1}
    assert server.post("/_infermux/rollouts/m/promote").status_code == 503
    assert 'infermux_rollout_record_failed{model="m"} 1' in server.get("/metrics").text

    site.repository.add("other", adds(1))
    late = site.replica(wait="live")
    wait_until(lambda: amount(late, "other"))
    assert not late.get("/v2/health/ready").ok and amount(late, "m") is None
    site.record.write_bytes(whole)
    late.wait_for("/v2/health/ready")
    wait_for(server, "promoted", 2, meanwhile=lambda: infer(server))

    site.record.unlink()
    wait_until(site.record.exists)
    wait_until(lambda: [each["version"] for each in json.loads(site.record.read_text())["proved"]] == [1, 2])
    replace(site.record, whole.decode())
    wait_until(lambda: json.loads(site.record.read_text())["verdict"])
    assert amount(server, "m") == 2


@pytest.mark.slow
def test_replicas_share_models_records_and_captures_through_a_store(site, start, seaweedfs, tmp_path):
    bucket, env = seaweedfs.folder(), isolated(tmp_path, **seaweedfs.variables)
    bucket.put({"models/m/1/model.onnx": adds(1)})
    capture = f'[models.m.capture]\nto = "{bucket.url}/captured"\nshare = "100%"\nmax_size = "8KiB"'
    site.configure(capture, **STAGES)
    flags = ["--config", site.settings, f"--rollout-state={bucket.url}/state", "--onnx-engine=embedded"]
    flags += ["--poll-secs=0.2", "--store-settle-secs=0"]
    first = start("serve", f"{bucket.url}/models", *flags, "--state", site.state, env=env)
    second = start("serve", f"{bucket.url}/models", *flags, env=env)
    bucket.put({"models/m/2/model.onnx": adds(2)})
    for each in first, second:
        wait_for(each, "shadow", 2)
    assert {amount(first, "m") for _ in range(40)} == {1}
    assert wait_for(second, "rejected", 2)["reason"] == wait_for(first, "rejected", 2)["reason"]

    assert first.stop() == 0
    captured = seaweedfs.client.list_objects_v2(Bucket=BUCKET, Prefix=f"{bucket.prefix}/captured/m/")
    assert 4096 < sum(each["Size"] for each in captured["Contents"]) <= 8192
    done = run("replay", f"{bucket.url}/captured/m", second.url, "--json", env=env)
    assert done.returncode == 0 and json.loads(done.stdout)["requests"] > 10, done

    # The same files on a disk are the same version, and the copy in --state stands in for the record.
    bucket.put({"state/m.json": "junk"})
    site.repository.add("m", adds(2), version=2)
    restarted = start("serve", site.repository, *flags, "--state", site.state, env=env)
    assert amount(restarted, "m") == 1 and "cannot read" in status(restarted)["problem"]


class Unconditional(mocks.S3):
    """Has no object, and takes every write."""

    def answer(self, request, path, query):
        request.rfile.read(int(request.headers.get("Content-Length", 0)))
        return 200 if request.command == "PUT" else 404, {"ETag": '"1"'}, b""


def test_a_store_that_ignores_conditions_is_refused(site, tmp_path):
    site.configure(stages=["5%"])
    with Unconditional() as store:
        words = site.arguments("--rollout-state=s3://models/state", *ANY_PORTS)
        done = run(*words, env=isolated(tmp_path, **store.variables))
    assert done.returncode == 1 and "the store ignores the conditions of writes" in done.stderr, done


@pytest.mark.parametrize(
    ("settings", "flags", "fragment"),
    [
        ("rollout.stages = ['5%']", [], "--state FOLDER or --rollout-state URL"),
        ("rollout.stages = ['5%']", ["--state=models/state"], "which holds models"),
        ("rollout.stages = ['5%']", ["--rollout-state=hf://a/b"], "cannot be written to"),
        ("rollout.stages = ['5%']\nlabels.stable = 1", ["--state=s"], "a `stable` label cannot be used"),
        ("rollout.requests = 5", ["--state=s"], "missing field `stages`"),
        ("capture.to = 'models/m/captured'", [], "`capture.to` of 'm' is inside"),
    ],
)
def test_what_cannot_work_is_refused_at_the_start(site, settings, flags, fragment):
    site.configure(f"[models.m]\n{settings}")
    done = run("serve", "models", "--config=settings.toml", *flags, cwd=site.folder)
    assert done.returncode == 1 and fragment in done.stderr, done
    assert sorted(os.listdir(site.folder)) == ["models", "settings.toml"]
