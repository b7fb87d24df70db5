import numpy as np
import pytest
import sklearn.metrics
from hypothesis import given
from hypothesis import strategies as st

from mlcls_tf.metrics import measures
from tfrecords_tools.records.states import ABSENT, PRESENT, UNKNOWN

A, P, U = ABSENT, PRESENT, UNKNOWN


def ranked(*states):
    """One class, with its states in falling order of score."""
    return -np.arange(len(states), dtype=float)[:, None], np.array(states, np.int8)[:, None]


def test_three_definitions_by_hand():
    # Precision at the positives is 1, 2/4 and 3/5; the envelope lifts the second to 3/5.
    aps = measures.average_precisions(*ranked(P, U, A, A, P, P, A))
    assert aps["ap"] == pytest.approx([(1 + 0.5 + 0.6) / 3])
    assert aps["ap_voc12"] == pytest.approx([(1 + 0.6 + 0.6) / 3])
    assert aps["ap_voc07"] == pytest.approx([(4 * 1 + 7 * 0.6) / 11])


def test_a_recall_of_exactly_three_tenths_counts_for_that_point():
    aps = measures.average_precisions(*ranked(*[P] * 3, *[A] * 10, *[P] * 7))
    assert aps["ap_voc07"] == pytest.approx([(4 * 1 + 7 * 0.5) / 11])


def test_the_curve_groups_ties():
    curve = measures.precision_recall(np.array([3, 2, 2, 2, 1.0]), np.array([P, P, A, P, A]))
    assert np.array(curve).tolist() == [[1, 3 / 4], [1 / 3, 1], [3, 2]]


@given(st.integers(0, 2**32), st.integers(2, 40), st.integers(1, 20))
def test_map_equals_scikit_learns(seed, rows, classes):
    random = np.random.default_rng(seed)
    scores = random.integers(0, 6, (rows, classes)) / 5
    states = random.integers(0, 3, (rows, classes)).astype(np.int8)
    states[0, 0] = P
    expected = [
        sklearn.metrics.average_precision_score(truth[truth != U], column[truth != U])
        for column, truth in zip(scores.T, states.T, strict=True)
        if P in truth
    ]
    assert measures.mean_ap(scores, states) == pytest.approx(np.mean(expected), abs=1e-12)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("state", [A, U])
def test_no_positives_give_no_map(state):
    assert np.isnan(measures.mean_ap(*ranked(state, state)))


def test_label_figures_by_hand():
    states = np.array([[P, P, P, A], [P, A, A, A], [A, A, A, A], [U, A, A, A]], np.int8)
    labels = np.array([[1, 1, 0, 1], [0, 1, 0, 0], [0, 1, 0, 0], [1, 0, 0, 0]], bool)
    # Precision 1, 1/3, 0; recall 1/2, 1, 0. The last class counts only as a pooled false alarm.
    assert measures.label_figures(measures.count(labels, states)) == pytest.approx(
        {
            "macro_precision": 4 / 9,
            "macro_recall": 1 / 2,
            "macro_f1": (2 / 3 + 1 / 2) / 3,
            "micro_precision": 2 / 5,
            "micro_recall": 2 / 4,
            "micro_f1": 4 / 9,
            "annotation_f1": 8 / 17,
            "n_plus": 2,
        }
    )


@given(st.integers(0, 2**32), st.integers(1, 8))
def test_top_labels_break_ties_like_a_stable_sort(seed, k):
    scores = np.random.default_rng(seed).integers(0, 3, (1100, 6)) / 2
    places = np.argsort(np.argsort(-scores, kind="stable"))
    assert np.array_equal(measures.top_labels(scores, k), places < k)


def test_easy_negatives_flatter_only_the_first_calibration_error():
    scores = np.array([0.0] * 96 + [0.82, 0.88, 1.0, 1.0, 0.5])[:, None]
    states = np.array([A] * 96 + [P, A, P, A, U], np.int8)[:, None]
    table = measures.reliability(scores, states)
    assert measures.calibration_error(table) == pytest.approx((0.7 + 1) / 100)
    assert measures.calibration_error(table[:, 1:]) == pytest.approx((0.7 + 1) / 4)
