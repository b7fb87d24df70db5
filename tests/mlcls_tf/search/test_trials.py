"""A trial's images and its stopwatch."""

import types

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from mlcls_tf.data.folds import assign_folds
from mlcls_tf.data.splits import Plan
from mlcls_tf.search.trials import Samples, Stopwatch, blended
from tfrecords_tools.records.states import ABSENT, PRESENT

STATES = np.where(np.random.default_rng(0).random((400, 3)) < 0.3, PRESENT, ABSENT).astype(np.int8)
EXAMPLES, ROWS = types.SimpleNamespace(states=STATES), np.arange(400)


def test_trials_keep_to_the_training_rows_and_keep_near_copies_together():
    samples = Samples(Plan(EXAMPLES, ROWS[:300], ROWS[300:], split="val", families=ROWS // 2))
    small, large = samples.plan(100), samples.plan(samples.most)
    assert (len(small.train), len(small.validation)) == (60, 40)
    assert set(small.train) < set(large.train) and set(small.validation) < set(large.validation)
    assert sorted([*large.train, *large.validation]) == list(range(300))
    assert not set(large.train // 2) & set(large.validation // 2)

    logits = np.random.default_rng(1).normal(size=(40, 3))
    wanted = average_precision_score(STATES[small.validation] == PRESENT, logits)
    assert samples.scores(logits, small.validation)[0] == pytest.approx(wanted)


def test_the_tenth_that_a_tuned_model_is_validated_on_judges_no_trial():
    judges = Samples(Plan(EXAMPLES, ROWS, ROWS, families=ROWS)).judges
    assert len(judges) == 120 and assign_folds(STATES, ROWS, 10, seed=0)[judges].all()
    assert not Samples(Plan(EXAMPLES, ROWS[:50], ROWS[:50], families=ROWS)).most


def test_the_stopwatch_leaves_out_tracing_and_stops_late_work():
    times = iter([0, 7, 9, 11, 11, 12, 21])
    watch = Stopwatch(20, lambda: next(times))
    advance = watch.task("computing features")
    for _ in range(4):
        advance(8)
    assert (watch.speeds, watch.overhead) == ({"features": 0.25}, 12 - 32 * 0.25)
    with pytest.raises(TimeoutError):
        advance(8)


def test_a_blend_gains_from_good_names_and_not_from_noise():
    rng, truth = np.random.default_rng(2), STATES == PRESENT
    head, good, noise = (
        each * (2 * truth - 1) + rng.normal(size=truth.shape) for each in (0.5, 1, 0)
    )
    alone, helped, unhelped = (
        average_precision_score(truth, each)
        for each in (head, blended(head, good, STATES), blended(head, noise, STATES))
    )
    assert helped > alone + 0.2 and unhelped == pytest.approx(alone, abs=0.02)
