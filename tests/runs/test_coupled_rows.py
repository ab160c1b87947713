"""A TensorFlow graph whose rows meet only on some inputs is not batched, though the probe's rows agree."""

from harness.traffic import rows


def test_a_reduction_of_the_whole_batch_turns_batching_off(start, saved_models):
    server = start("serve", saved_models / "clip_all", saved_models / "clip_rows")
    assert rows(server, "clip_all")[1]["batching"].startswith("off")
    assert rows(server, "clip_rows")[1]["batching"].startswith("automatic")
