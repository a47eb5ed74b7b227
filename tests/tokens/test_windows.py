"""Windows to train on and to score."""

import numpy as np
import pytest

from mlxgpt.tokens.windows import scoring_batches, shuffled, window_batches


def starts_of(batch_at, steps):
    return np.concatenate([batch_at(step)["inputs"][:, 0] for step in steps])


def test_targets_are_the_inputs_moved_by_one():
    batch = window_batches(np.array([73, 32, 72, 65, 68], np.uint16), 4, 3, seed=0)(7)
    assert batch["inputs"].tolist() == [[73, 32, 72, 65]] * 3
    assert batch["targets"].tolist() == [[32, 72, 65, 68]] * 3
    assert batch["weights"].tolist() == [[1] * 4] * 3
    assert [part.dtype for part in batch.values()] == [np.int32, np.int32, np.float32]


def test_an_epoch_has_each_window_once_and_the_next_has_another_offset_and_order():
    # 30 windows of 7 to an epoch, so that batches of 4 straddle epochs.
    epochs = starts_of(window_batches(np.arange(220), 7, 4, seed=1), range(750)).reshape(100, 30)
    assert (np.diff(np.sort(epochs)) == 7).all()
    assert len({tuple(np.argsort(epoch)) for epoch in epochs}) == 100
    assert set(epochs.min(axis=1)) == set(range(10))  # The first and last tokens get their turn.


def test_a_batch_follows_from_seed_and_step_alone():
    def starts(seed, steps):
        return starts_of(window_batches(np.arange(5000), 8, 3, seed), steps).tolist()

    assert starts(0, range(10))[-3:] == starts(0, [9]) != starts(1, [9])
    # Runs that were saved by an earlier version resume with these very windows.
    assert starts(0, [0, 1000]) == [4014, 102, 654, 401, 4009, 1873]


@pytest.mark.parametrize("length", range(6, 24))
def test_windows_stay_inside_a_short_text(length):
    batch = window_batches(np.arange(length), 5, 60, seed=2)(0)
    assert (batch["targets"] == batch["inputs"] + 1).all()
    assert (batch["inputs"].min(), batch["targets"].max()) == (0, length - 1)


@pytest.mark.parametrize("count", [1, 2, 3, 16, 17, 255, 1000])
def test_the_shuffle_is_a_permutation(count):
    assert sorted(shuffled(place, count, "key") for place in range(count)) == list(range(count))


def test_the_shuffle_leaves_no_trace_of_the_order():
    order = np.array([shuffled(place, 3000, "key") for place in range(3000)])
    assert abs(np.corrcoef(np.arange(3000), order)[0, 1]) < 0.08
    assert abs(np.corrcoef(order[:-1], order[1:])[0, 1]) < 0.08


def test_a_trillion_tokens_need_no_table():
    ids = np.broadcast_to(np.uint16(5), 10**12)
    assert window_batches(ids, 8, 2, seed=0)(10**9)["inputs"].tolist() == [[5] * 8] * 2
    assert len(list(scoring_batches(ids, 8, 2, start=0, limit=64))) == 4


@pytest.mark.parametrize("length", [0, 1, 4, 5, 6, 15, 16, 47])
def test_every_token_is_scored_once_from_the_one_before(length):
    ids, pairs = np.arange(100, 100 + length), []
    for batch in scoring_batches(ids, 5, 3, start=99):
        assert {part.shape for part in batch.values()} == {(3, 5)}
        scored = batch["weights"] == 1
        assert scored.any() and not batch["weights"][~scored].any()
        pairs += zip(batch["inputs"][scored], batch["targets"][scored], strict=True)
    assert pairs == [(token - 1, token) for token in ids]


def test_a_limit_takes_evenly_spread_windows():
    def starts(limit):
        batches = scoring_batches(np.arange(1000), 10, 3, start=0, limit=limit)
        return [t for batch in batches for t in batch["targets"][batch["weights"][:, 0] > 0, 0]]

    assert starts(38) == [0, 250, 500, 750]
    assert starts(5000) == list(range(0, 1000, 10))


@pytest.mark.parametrize(("count", "stride"), [(3, 2), (7, 3), (8, 1), (30, 3), (31, 7), (29, 5)])
def test_sliding_windows_score_each_token_once_after_all_the_past_that_they_can(count, stride):
    seen = []
    for batch in scoring_batches(np.arange(1, count + 1), 7, 2, start=0, stride=stride):
        rows, places = np.nonzero(batch["weights"])
        targets = batch["targets"][rows, places]
        assert (batch["inputs"][rows, places] == targets - 1).all()
        assert (places >= np.minimum(targets - 1, 7 - stride)).all()
        seen += targets.tolist()
    assert seen == list(range(1, count + 1))
