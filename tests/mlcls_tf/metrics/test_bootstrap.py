import numpy as np
import pytest
import scipy.stats
import sklearn.metrics

from mlcls_tf.metrics import bootstrap
from tfrecords_tools.records.states import UNKNOWN

FIGURES = "map", "macro_f1", "micro_f1", "annotation_f1"


@pytest.mark.parametrize(("rows", "tolerance"), [(60, 1e-6), (9000, 2e-3)])
def test_weighted_ap_equals_scikit_learns(rows, tolerance):
    random = np.random.default_rng(0)
    states = random.choice(3, rows, p=[0.7, 0.2, 0.1]).astype(np.int8)
    scores = np.round(random.normal(size=rows) + states, 1)
    weights = random.poisson(1, (rows, 4)).astype(np.float32)
    known = states != UNKNOWN
    expected = [
        sklearn.metrics.average_precision_score(states[known], scores[known], sample_weight=each)
        for each in weights[known].T
    ]
    assert bootstrap.weighted_ap(scores, states, weights) == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("copies", [1, 10])
def test_the_interval_has_the_binomial_width_however_often_a_class_is_repeated(copies):
    # Recall is 1/2 of 1,600 with no false alarm: F1 = 2r / (1 + r), whose slope there is 8/9.
    rows = np.repeat(np.arange(3200)[:, None], copies, axis=1)
    states, labels = (rows < 1600).astype(np.int8), rows < 800
    figures = {"map": 1.0, "macro_f1": 2 / 3, "micro_f1": 2 / 3, "annotation_f1": 2 / 3}
    intervals = bootstrap.intervals(labels * 1.0, labels, states, figures)
    reach = 1.96 * (0.5 / 40) * 8 / 9
    assert intervals["macro_f1"] == pytest.approx((2 / 3 - reach, 2 / 3 + reach), abs=0.005)


@pytest.mark.parametrize("each", [1, 3, 50])
def test_a_perfect_score_has_the_exact_binomial_lower_bound(each):
    states = np.int8([[0], [1]] * each)
    intervals = bootstrap.intervals(states * 1.0, states == 1, states, dict.fromkeys(FIGURES, 1.0))
    low = scipy.stats.binomtest(each, each).proportion_ci().low
    assert list(intervals.values()) == [pytest.approx((low, 1))] * 4


def test_four_copies_of_each_image_give_the_interval_of_the_images():
    random = np.random.default_rng(0)
    states = random.integers(0, 2, (24, 3)).astype(np.int8)
    scores, figures = random.normal(size=states.shape) + states, dict.fromkeys(FIGURES, 0.7)
    alone = bootstrap.intervals(scores, scores > 0.5, states, figures)
    copies = [np.tile(each, (4, 1)) for each in (scores, scores > 0.5, states)]
    together = bootstrap.intervals(*copies, figures, np.tile(10 * np.arange(24), 4))
    assert together == {name: pytest.approx(alone[name], abs=1e-5) for name in FIGURES}
