import numpy as np

from mlcls_tf.metrics.mistakes import likely_label_errors, most_confident
from tfrecords_tools.records.states import UNKNOWN


def cells(mistakes):
    return [(each.row, each.column) for each in mistakes]


def test_the_surest_come_first_with_one_an_image_and_a_few_a_class():
    scores = np.array([[0.99, 0.98], [0.97, 0], [0.96, 0], [0, 0.7], [0, 1], [0.2, 0], [0, 0.1]])
    states = np.zeros(scores.shape, np.int8)
    states[4, 1], states[5, 0], states[6, 1] = UNKNOWN, 1, 1
    false_alarms = most_confident(scores, scores > 0.5, states, present=False, limit=4)
    assert cells(false_alarms) == [(0, 0), (1, 0), (3, 1)]
    misses = most_confident(scores, scores > 0.5, states, present=True, limit=4)
    assert cells(misses) == [(6, 1), (5, 0)]


def test_planted_label_errors_are_found_only_in_classes_that_the_model_knows():
    states = np.repeat(np.arange(60)[:, None] < 20, 2, axis=1).astype(np.int8)
    scores = np.where(states, 0.95, 0.03)
    scores[3], scores[4], scores[40], scores[41] = 0.001, 0.4, 0.99, 0.6
    assert cells(likely_label_errors(scores, states, [0.9, 0.3], 10)) == [(3, 0), (40, 0)]
