import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from mlcls_tf.metrics.decision import Decision
from mlcls_tf.metrics.doubts import rank_doubts

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(("forgotten", "stray"), [(0.3, 0), (0.05, 0), (0, 0.01), (0.05, 0.01)])
def test_planted_label_errors_come_first(forgotten, stray):
    random = np.random.default_rng(0)
    truth = random.random((800, 10)) < 0.1
    visible = truth & (random.random(truth.shape) > 0.08)  # The model misses some small objects.
    logits = 1.5 * random.normal(size=truth.shape) + np.where(visible, 4, np.where(truth, -2, -5))
    wrong = random.random(truth.shape) < np.where(truth, forgotten, stray)
    states = (truth ^ wrong).astype(np.int8)
    decision = Decision.fit(logits, states)
    scores = decision.scores(logits)
    doubts = rank_doubts(scores, decision.labels(scores), states)
    assert wrong[doubts][: wrong.sum()].sum() >= 0.75 * wrong.sum()


def test_a_missed_class_with_one_image_comes_last():
    states = np.int8([[row < 10, row == 0] for row in range(30)])
    scores = np.where(states, [0.9, 1e-9], 0.01)
    scores[[1, 20], 0] = 0.4, 0.6
    assert np.transpose(rank_doubts(scores, scores > 0.5, states))[-1].tolist() == [0, 1]


def test_chances_outrank_the_scores():
    scores, states = np.array([[0.99], [0.6], [0.7], [0.1]]), np.int8([[0], [0], [0], [1]])
    chances = np.array([[0.2], [0.9], [0.2], [1]])
    assert rank_doubts(scores, scores > 0.5, states, chances).rows.tolist() == [1, 0, 2, 3]


@given(st.integers(0, 2**32), st.integers(1, 30))
def test_each_disagreement_is_listed_once(seed, rows):
    random = np.random.default_rng(seed)
    scores = expit(random.normal(size=(rows, 3)) * 40)
    states = random.integers(0, 3, scores.shape).astype(np.int8)
    doubts = rank_doubts(scores, scores > 0.5, states)
    assert sorted(np.transpose(doubts).tolist()) == np.argwhere(states == (scores <= 0.5)).tolist()
