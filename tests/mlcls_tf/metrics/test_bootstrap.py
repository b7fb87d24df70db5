import numpy as np
import pytest
import sklearn.metrics

from mlcls_tf.metrics import bootstrap
from tfrecords_tools.records.states import UNKNOWN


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
    states = np.ones((1600, copies), np.int8)
    labels = np.repeat(np.arange(1600)[:, None] < 800, copies, axis=1)
    figures = {"map": 1.0, "macro_f1": 2 / 3, "micro_f1": 2 / 3, "annotation_f1": 2 / 3}
    intervals = bootstrap.intervals(labels * 1.0, labels, states, figures)
    reach = 1.96 * (0.5 / 40) * 8 / 9
    assert intervals["macro_f1"] == pytest.approx((2 / 3 - reach, 2 / 3 + reach), abs=0.005)
    assert intervals["map"] == (1, 1)
