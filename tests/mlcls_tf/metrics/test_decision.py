import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit

from mlcls_tf.metrics import measures
from mlcls_tf.metrics.decision import Decision, cross_fitted
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.records.states import ABSENT, PRESENT, UNKNOWN

pytestmark = pytest.mark.filterwarnings("error")
SHARES = np.geomspace(0.002, 0.3, 60)


def sample(rows, seed, weighting=0.0):
    """Overconfident logits, states, and the true probabilities.

    `weighting` is the share of each class's prior log odds that a weighted loss has removed.
    """
    random = np.random.default_rng(seed)
    states = (random.random((rows, len(SHARES))) < SHARES).astype(np.int8)
    evidence = 2.5 * (random.normal(size=states.shape) + 2.5 * (states - 0.5))
    logits = 2 * (evidence + (1 - weighting) * logit(SHARES)) - 1
    return logits.astype(np.float32), states, expit(evidence + logit(SHARES))


def macro_f1(labels, states):
    return measures.label_figures(measures.count(labels, states))["macro_f1"]


@pytest.mark.parametrize("weighting", [0, 0.5, 1])
def test_calibration_recovers_the_true_probabilities(weighting):
    decision = Decision.fit(*sample(2000, 0, weighting)[:2])
    logits, states, truth = sample(4000, 1, weighting)
    scores = decision.scores(logits)
    assert np.abs(scores - truth)[truth > 0.1].mean() < 0.04
    assert measures.calibration_error(measures.reliability(scores, states)[:, 1:]) < 0.02
    assert measures.mean_ap(scores, states) == measures.mean_ap(logits, states)


@pytest.mark.parametrize("weighting", [0, 0.5])
@pytest.mark.parametrize("rows", [300, 2000])
def test_thresholds_beat_a_half_and_near_the_best_on_unseen_images(rows, weighting):
    decision = Decision.fit(*sample(rows, 0, weighting)[:2])
    logits, states, truth = sample(8000, 1, weighting)
    scores = decision.scores(logits)
    fitted = macro_f1(decision.labels(scores), states)
    assert fitted > max(macro_f1(scores >= 0.5, states), macro_f1(logits >= 0, states)) + 0.01
    assert fitted > max(macro_f1(truth > cut, states) for cut in (0.15, 0.2, 0.25, 0.3)) - 0.015


def test_a_class_with_many_positives_gets_its_own_threshold():
    logits, states, _ = sample(2000, 0)
    logits[:, -1] -= 6
    decision = Decision.fit(logits, states)
    cuts = cuts_of(decision)
    assert cuts[-1] - cuts[-2] == pytest.approx(-6, abs=1.5)


@pytest.mark.parametrize("repeats", [1, 200])
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1, -20), (0.001, 0), (50, 0)])
def test_separable_logits_are_cut_near_the_middle_of_the_gap(repeats, scale, offset):
    logits = np.tile([-7, -6, -5, 5, 6.0], repeats)[:, None] * scale + offset
    states = np.tile(np.int8([0, 0, 0, 1, 1]), repeats)[:, None]
    decision = Decision.fit(logits, states)
    probes = np.array([[-2.0], [2.0]]) * scale + offset
    assert decision.labels(decision.scores(probes)).ravel().tolist() == [False, True]
    scores = decision.scores(logits)
    assert 0 < scores.min() < scores.max() < 1
    assert len(np.unique(scores)) == 5


def test_a_class_that_is_always_present_is_predicted_and_one_never_seen_is_not():
    random = np.random.default_rng(0)
    states = np.int8([[PRESENT, row % 2, ABSENT] for row in range(40)])
    logits = random.normal(size=states.shape) + 6 * states - 3
    decision = Decision.fit(logits, states)
    assert np.array_equal(decision.labels(decision.scores(logits)), states == PRESENT)


def thirty_images(seed):
    """Logits and states of 30 images and of 1,000 more. The first class is common, and its
    logits lie well above those of the other six."""
    random = np.random.default_rng(seed)
    states = (random.random((1030, 7)) < [0.35] + [0.15] * 6).astype(np.int8)
    logits = random.normal(size=states.shape) + 3 * states - ([0.5] + [3] * 6)
    return logits[:30], states[:30], logits[30:], states[30:]


def cuts_of(decision):
    return (logit(decision.thresholds) - decision.bias) / decision.slope


@pytest.mark.parametrize(("positives", "level"), [(1, -15), (2, -15), (8, -15), (0, -15), (30, 15)])
@pytest.mark.parametrize("seed", range(3))
def test_a_class_that_validation_cannot_judge_spoils_no_other(seed, positives, level):
    logits, states, _, _ = thirty_images(seed)
    odd = np.random.default_rng(seed).normal(level, 1, 30)
    alone = Decision.fit(logits, states)
    beside = Decision.fit(np.c_[logits, odd], np.c_[states, np.arange(30) < positives])
    assert cuts_of(beside)[:7] == pytest.approx(cuts_of(alone), abs=0.15)
    assert beside.slope[:7] == pytest.approx(alone.slope, rel=0.05)
    assert np.all((odd > cuts_of(beside)[7]) == (positives == 30))


def test_a_common_class_in_a_small_set_is_not_put_on_most_images():
    precisions = []
    for seed in range(10):
        logits, states, new_logits, new_states = thirty_images(seed)
        tagged = new_logits[:, 0] > cuts_of(Decision.fit(logits, states))[0]
        precisions.append(new_states[tagged, 0].mean())
    assert np.mean(precisions) > 0.8


@given(st.integers(0, 2**32), st.integers(0, 5), st.sampled_from([-15, 0, 5]), st.booleans())
def test_a_rare_class_that_ranks_at_random_is_seldom_given(seed, positives, level, alone):
    logits, states, _, _ = thirty_images(seed)
    logits[:, 0] = np.random.default_rng(seed).normal(level, 1, 30)
    states[:, 0] = np.arange(30) < positives
    classes = 1 if alone and positives else 7
    cut = cuts_of(Decision.fit(logits[:, :classes], states[:, :classes]))[0]
    assert (logits[positives:, 0] > cut).sum() <= 2 * positives + 2


def test_chances_undo_forgotten_tags():
    logits, states, truth = sample(2000, 0)
    forgotten = np.where(np.random.default_rng(1).random(states.shape) < 0.5, ABSENT, states)
    chances = np.where(forgotten == PRESENT, np.nan, truth / (2 - truth))  # By Bayes's rule.
    for given_states in forgotten, np.where(forgotten == PRESENT, PRESENT, UNKNOWN):
        scores = Decision.fit(logits, given_states, chances).scores(logits)
        assert np.abs(scores - truth)[truth > 0.1].mean() < 0.03
    assert np.abs(Decision.fit(logits, forgotten).scores(logits) - truth)[truth > 0.1].mean() > 0.1
    assert cross_fitted(logits, forgotten, chances)[0].mean() == pytest.approx(
        truth.mean(), rel=0.05
    )


def test_unknown_cells_change_nothing():
    logits, states, _ = sample(300, 0)
    states[::3] = UNKNOWN
    spoilt = np.where(states == UNKNOWN, 40, logits)
    assert Decision.fit(spoilt, states).to_json() == Decision.fit(logits, states).to_json()


@pytest.mark.parametrize("state", [ABSENT, PRESENT, UNKNOWN])
def test_one_state_throughout_gives_the_plain_sigmoid(state):
    decision = Decision.fit(np.array([[1.0], [2.0]]), np.full((2, 1), state, np.int8))
    assert decision.to_json() == {"slope": [1], "bias": [0], "thresholds": [0.5], "top_k": None}


def test_a_model_that_ranks_backwards_keeps_its_ranking():
    logits, states, _ = sample(300, 0)
    decision = Decision.fit(-logits, states)
    assert decision.slope.min() > 0
    assert decision.scores(-logits).mean() == pytest.approx(states.mean(), abs=0.005)


@given(
    st.integers(0, 2**32), st.integers(1, 9), st.integers(1, 4), st.sampled_from([0, 1e-6, 1, 1e5])
)
def test_any_small_input_gives_a_usable_decision(seed, rows, classes, scale):
    random = np.random.default_rng(seed)
    logits = (random.standard_cauchy((rows, classes)) * scale + 1).astype(np.float32)
    decision = Decision.fit(logits, random.integers(0, 3, logits.shape).astype(np.int8))
    assert decision.slope.min() > 0
    assert np.all((decision.thresholds > 0) & (decision.thresholds < 1))
    again = Decision.from_json(json.loads(json.dumps(decision.to_json(), allow_nan=False)))
    assert np.array_equal(again.scores(logits), decision.scores(logits))


def test_nan_logits_are_refused():
    with pytest.raises(UserError, match="NaN"):
        Decision.fit(np.array([[np.nan], [1]]), np.int8([[0], [1]]))


def test_threshold_and_top_k():
    scores = np.array([[0.2, 0.7, 0.6], [0.3, 0.1, 0.1]])
    best = Decision.plain(3).at(top_k=1)
    assert best.at() is best
    assert Decision.from_json(best.to_json()).labels(scores).tolist() == [[0, 1, 0], [1, 0, 0]]
    assert best.at(threshold=0.6).labels(scores).tolist() == [[0, 1, 1], [0, 0, 0]]


def test_min_precision_takes_the_most_recall_and_names_what_falls_short(capsys):
    scores = np.repeat([[0.9], [0.8], [0.7], [0.6], [0.4], [0.3], [0.2]], 3, axis=1)
    states = np.int8([[1, 0, 1, 1, 0, 0, 1], [0, 0, 1, 0, 0, 0, 0], [0] * 7]).T
    decision = Decision.plain(3).at(
        min_precision=0.75, logits=logit(scores), states=states, classes=["cat", "dog", "fox"]
    )
    assert decision.thresholds[0] == pytest.approx(0.5)
    assert decision.labels(np.ones(3)).tolist() == [True, False, False]
    assert capsys.readouterr().err.endswith("never be predicted: dog, fox\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"threshold": 0.5, "top_k": 1}, "--threshold and --top_k"),
        ({"threshold": 50}, "from 0 to 1"),
        ({"threshold": float("nan")}, "from 0 to 1"),
        ({"top_k": 0}, "from 1 to 3"),
        ({"top_k": 4}, "from 1 to 3"),
        ({"min_precision": 90}, "at most 1"),
        ({"min_precision": 0.9}, "validation scores"),
    ],
)
def test_impossible_operating_points_are_refused(arguments, message):
    with pytest.raises(UserError, match=message):
        Decision.plain(3).at(**arguments)


def test_a_rows_own_labels_do_not_reach_its_cross_fitted_scores():
    logits, states, _ = sample(40, 0)
    scores, labels = cross_fitted(logits, states)
    states[7] = 1 - states[7]
    changed_scores, changed_labels = cross_fitted(logits, states)
    assert np.array_equal(changed_scores[7], scores[7])
    assert np.array_equal(changed_labels[7], labels[7])
    assert (changed_scores != scores).any(axis=1).sum() == 32


def test_near_copies_are_held_out_together():
    logits, states, _ = sample(40, 0)
    families = np.arange(40) % 10 * 3
    scores, _ = cross_fitted(logits, states, families=families)
    states[7] = 1 - states[7]
    changed, _ = cross_fitted(logits, states, families=families)
    assert np.array_equal(changed[7::10], scores[7::10])
    assert (changed != scores).any(axis=1).sum() == 32


def test_importing_it_loads_no_heavy_library():
    code = "import sys, mlcls_tf.metrics.decision; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parents[3])
    assert not {b"scipy", b"sklearn", b"PIL", b"jinja2", b"tensorflow"} & set(loaded.split())
