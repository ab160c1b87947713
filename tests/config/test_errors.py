"""A mistake in a configuration is reported with its place and a remedy, and harms no other model."""

import pytest

from harness import graphs, run

MISTAKES = {
    "misspelt field": ("\nmax_bach_size: 8", "config.pbtxt:2:1:", "did you mean `max_batch_size`?"),
    "misspelt value": ('input {\n  name: "x"\n  data_type: TYPE_FP23\n}', ":3:14:", "`TYPE_FP32`?"),
    "line ends of Windows": ("\ufeff# a\r\n\r\nbakend: 1", ":3:1:", "`backend`?"),
    "unclosed block": ('\ninput {\n  name: "x"\n', ":2:7:", "missing `}`"),
    "curly quotes": ("name: \u201cm\u201d", ":1:7:", "straight quotes"),
    "unfilled template": ("max_batch_size: ${size}", ":1:17:", "placeholders"),
    "two schedulers": ("dynamic_batching {}\nsequence_batching {}", ":2:1:", "keep one"),
    "number out of range": ("max_batch_size: 99999999999", ":1:17:", "2147483647"),
    "broken rule": ("max_batch_size: 4\ndynamic_batching {\n preferred_batch_size: 8 }", ":3:2:", "above"),
    "rate_limit": ("instance_group { rate_limit: 5 }", ":1:18:", "`rate_limiter {"),
    "rate_group": ('instance_group { rate_group: "a" }', ":1:18:", "`rate_limiter {"),
    "path out of the model": ('default_model_filename: "../../m"', ":1:1:", "leaves the model's folder"),
    "not text": ("\0\1\2", ":1:1:", "UTF-8"),
    "too large": ("#" * (17 << 20), "config.pbtxt", "at most 16777216 bytes"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_check_says_where_and_what_to_do(tmp_path, mistake):
    text, place, remedy = MISTAKES[mistake]
    (tmp_path / "config.pbtxt").write_bytes(text.encode())
    done = run("check", tmp_path / "config.pbtxt")
    assert done.returncode == 1
    assert place in done.stdout + done.stderr
    assert remedy in done.stdout + done.stderr


def test_a_bad_configuration_fails_its_own_model_alone(repository, start):
    repository.add("good", graphs.identity(), "runtime: 'other'")
    repository.add("misspelt", graphs.identity(), "\nmax_bach_size: 8")
    repository.add("gpu", graphs.identity(), "instance_group { kind: KIND_GPU }")
    repository.add("agent", graphs.identity(), "model_repository_agents { agents { name: 'checksum' } }")
    tensors = "input {name: 'x' data_type: TYPE_FP32 dims: 4} output {name: 'y' data_type: TYPE_FP32 dims: 4}"
    batching = "dynamic_batching { preferred_batch_size: 4 }"
    repository.add("unbatched", graphs.identity(shape=[4]), tensors + batching)
    server = start("serve", repository)
    index = {row["name"]: row for row in server.post("/v2/repository/index").json()}
    assert index["good"]["state"] == "READY"
    assert "`runtime` is ignored" in server.log
    for name, cause in [
        ("misspelt", "config.pbtxt:2:1: unknown field `max_bach_size`"),
        ("gpu", "KIND_GPU"),
        ("agent", "model_repository_agents"),
        ("unbatched", "preferred_batch_size"),
    ]:
        assert cause in index[name].get("reason", ""), index
        assert str(repository) not in index[name]["reason"]
