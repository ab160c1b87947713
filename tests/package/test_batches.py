import random
from concurrent.futures import Future

import numpy as np
import pandas as pd
import pytest

from infermux._service.batches import Batching, Call, DeclarationError, Plan


class Caller(Call):
    exchange = None

    def __init__(self, value):
        self.arguments, self.outcome = ((value,), {}), Future()
        self.give, self.fail = self.outcome.set_result, self.outcome.set_exception

    def repeated(self):
        return self.arguments


def run(batching, values, func):
    """A finished future for each value."""
    calls = [Caller(value) for value in values]
    plan = Plan(batching, calls)
    for _ in plan:
        (batch,), _ = plan.arguments()
        try:
            plan.give(func(batch))
        except Exception as error:
            plan.fail(error)
    return [call.outcome for call in calls]


def test_every_call_gets_its_own_rows_from_batches_within_the_limit():
    rng = random.Random(3)
    for _ in range(300):
        limit, seen = rng.randrange(2, 7), []
        values = [[rng.random() for _ in range(rng.randrange(10))] for _ in range(rng.randrange(1, 6))]
        outcomes = run(
            Batching("api", limit), values, lambda batch, seen=seen: seen.append(batch) or [-x for x in batch]
        )
        assert [outcome.result(0) for outcome in outcomes] == [[-x for x in value] for value in values]
        assert [row for batch in seen for row in batch] == [row for value in values for row in value]
        assert all(len(batch) == limit for batch in seen[:-1]) and len(seen[-1]) <= limit


def test_a_failed_batch_fails_only_the_call_that_fails_alone():
    outcomes = run(Batching("api", 2), [[1, 2], [3], [4], [5]], lambda batch: [] if 3 in batch else batch)
    assert [outcomes[index].result(0) for index in (0, 2, 3)] == [[1, 2], [4], [5]]
    with pytest.raises(DeclarationError, match="returned 0 rows for a batch of 1"):
        outcomes[1].result(0)


def test_arrays_frames_and_several_outputs():
    outcomes = run(
        Batching("api", 3, 1, 0), [np.ones((2, 2)), np.zeros((2, 2))], lambda batch: (batch.T, batch[0])
    )
    assert [each.tolist() for each in outcomes[1].result(0)] == [[[0, 0], [0, 0]], [0, 0]]
    frames = [pd.DataFrame({"a": [1]}), pd.DataFrame({"b": [2]}), pd.DataFrame({"a": [3, 4]})]
    outcomes = run(Batching("api", 2), frames, lambda batch: batch)
    for index, frame in enumerate(frames):
        pd.testing.assert_frame_equal(outcomes[index].result(0), frame)
