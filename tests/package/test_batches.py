import random

import numpy as np
import pandas as pd
import pytest

from infermux._service.batches import Batching, Mistake, Plan


def run(batching, values, func):
    plan = Plan(batching, [((value,), {}) for value in values])
    for (batch,), _ in plan:
        try:
            plan.give(func(batch))
        except Exception as error:
            plan.fail(error)
    return plan


def test_every_call_gets_its_own_rows_from_batches_within_the_limit():
    rng = random.Random(3)
    for _ in range(300):
        limit, seen = rng.randrange(2, 7), []
        values = [[rng.random() for _ in range(rng.randrange(10))] for _ in range(rng.randrange(1, 6))]
        plan = run(
            Batching("api", limit), values, lambda batch, seen=seen: seen.append(batch) or [-x for x in batch]
        )
        assert [plan.result(index) for index in range(len(values))] == [
            [-x for x in value] for value in values
        ]
        assert [row for batch in seen for row in batch] == [row for value in values for row in value]
        assert all(len(batch) == limit for batch in seen[:-1]) and len(seen[-1]) <= limit


def test_a_failed_batch_fails_only_the_calls_in_it():
    plan = run(Batching("api", 2), [[1, 2], [3], [4], [5]], lambda batch: batch[:1] if 3 in batch else batch)
    assert (plan.result(0), plan.result(3)) == ([1, 2], [5])
    for index in 1, 2:
        with pytest.raises(Mistake, match="returned 1 rows for a batch of 2"):
            plan.result(index)


def test_arrays_frames_and_several_outputs():
    plan = run(
        Batching("api", 3, 1, 0), [np.ones((2, 2)), np.zeros((2, 2))], lambda batch: (batch.T, batch[0])
    )
    assert [each.tolist() for each in plan.result(1)] == [[[0, 0], [0, 0]], [0, 0]]
    frames = [pd.DataFrame({"a": [1]}), pd.DataFrame({"b": [2]}), pd.DataFrame({"a": [3, 4]})]
    plan = run(Batching("api", 2), frames, lambda batch: batch)
    for index, frame in enumerate(frames):
        pd.testing.assert_frame_equal(plan.result(index), frame)
