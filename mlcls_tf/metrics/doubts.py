"""Ranks the disagreements of labels and scores by how likely the label is to be the wrong one."""

from typing import NamedTuple

import numpy as np

from mlcls_tf.metrics import support
from mlcls_tf.metrics.calibration import sigmoid
from mlcls_tf.metrics.measures import columns
from tfrecords_tools.records.states import ABSENT, PRESENT, UNKNOWN


class Doubts(NamedTuple):
    """The row and the column of each disagreement, int [K] each, the likeliest error first."""

    rows: np.ndarray
    columns: np.ndarray


def rank_doubts(
    scores: np.ndarray, labels: np.ndarray, states: np.ndarray, chances: np.ndarray | None = None
) -> Doubts:
    """Every known cell where the model's `labels` differ from the `states`; all are [N, C].

    By Bayes's rule, the odds that a label is wrong are about the model's odds against it, times
    the rate of that kind of error. People forget a tag far more often than they add a false one,
    so a missed object needs a far surer score than a false alarm does to rank as high.

    Where `chances` gives the chance that the class is truly present, that comes first.
    """
    rows, classes = np.nonzero(np.where(labels, states == ABSENT, states == PRESENT))
    present = states[rows, classes] == PRESENT
    values = scores[rows, classes].clip(1e-15, 1 - 1e-15)
    log_odds = np.log(values) - np.log1p(-values)
    judged = support.judged(states)
    forgotten, stray = _error_rates(scores, states, judged)
    evidence = np.where(present, np.log(stray) - log_odds, np.log(forgotten) + log_odds)
    # Missing a class that it had next to no images of is no evidence against the label.
    wrong = np.where(present & ~judged[classes], 0, sigmoid(evidence))
    if chances is not None:
        chance = chances[rows, classes]
        wrong = np.where(np.isnan(chance), wrong, np.where(present, 1 - chance, chance))
    order = np.lexsort((-evidence, -wrong))
    return Doubts(rows[order], classes[order])


def _error_rates(scores: np.ndarray, states: np.ndarray, judged: np.ndarray) -> tuple[float, float]:
    """The share of true tags that were forgotten, and of true absences that were tagged.

    Each is read where the model is all but never wrong: among a class's very highest scores, and
    in the lower half of its scores. The added counts stand for typical labels, on a small set.
    """
    errors, cells = np.array([1, 0.2]), np.array([20, 200])
    for is_judged, (values, known) in zip(judged, columns(scores, states), strict=True):
        if is_judged:
            present = (known[known != UNKNOWN] == PRESENT)[np.argsort(-values[known != UNKNOWN])]
            top, bottom = present[: present.sum() // 2], present[::-1][: (~present).sum() // 2]
            errors += (~top).sum(), bottom.sum()
            cells += len(top), len(bottom)
    forgotten, stray = errors / cells
    return forgotten, stray
