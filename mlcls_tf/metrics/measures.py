"""Average precision, F1 and calibration error. Unknown labels count in none of them.

`scores` is float [N, C], `labels` bool [N, C] and `states` int8 [N, C]. An undefined figure is NaN.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tfrecords_tools.records.states import ABSENT, PRESENT, UNKNOWN

CALIBRATION_BINS = 10


class Curve(NamedTuple):
    """One point for each distinct score of a positive, highest first; float64 [K] each."""

    precision: np.ndarray
    recall: np.ndarray
    thresholds: np.ndarray


class Counts(NamedTuple):
    """Per class, [..., C] each: right predictions, all predictions, and images that have it."""

    hits: np.ndarray
    predicted: np.ndarray
    positives: np.ndarray


def columns(values: np.ndarray, states: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields each class's values [N] and states [N], copied in blocks that suit the CPU's cache."""
    for start in range(0, values.shape[1], 16):
        block = np.s_[:, start : start + 16]
        yield from zip(values[block].copy().T.copy(), states[block].copy().T.copy(), strict=True)


def precision_recall(scores: np.ndarray, states: np.ndarray) -> Curve:
    """The curve of one class from its scores [N] and states [N]; empty if it has no positives."""
    thresholds, ties = np.unique(scores[states == PRESENT], return_counts=True)
    thresholds, hits = thresholds[::-1], np.cumsum(ties[::-1])
    negatives = np.sort(scores[states == ABSENT])
    false_alarms = len(negatives) - np.searchsorted(negatives, thresholds)
    return Curve(hits / (hits + false_alarms), hits / ties.sum(), thresholds.astype(np.float64))


def average_precisions(scores: np.ndarray, states: np.ndarray) -> dict[str, np.ndarray]:
    """float64 [C] for each definition.

    `ap` is the mean precision at the positives, ties grouped; `ap_voc12` the area under the
    precision envelope; `ap_voc07` that envelope's mean at the recalls 0, 0.1, ..., 1.
    """
    table = np.full((3, scores.shape[1]), np.nan)
    for index, column in enumerate(columns(scores, states)):
        precision, recall, _ = precision_recall(*column)
        if len(recall):
            steps = np.diff(recall, prepend=0)
            envelope = np.maximum.accumulate(precision[::-1])[::-1]
            eleven = envelope[np.searchsorted(recall, np.arange(11) / 10)]
            table[:, index] = steps @ precision, eleven.mean(), steps @ envelope
    return dict(zip(("ap", "ap_voc07", "ap_voc12"), np.minimum(table, 1), strict=True))


def mean_ap(scores: np.ndarray, states: np.ndarray) -> float:
    """The mean of `ap` over the classes that have a positive."""
    return float(class_mean(average_precisions(scores, states)["ap"]))


def class_mean(values: np.ndarray) -> np.ndarray:
    """The mean over the last axis of the values that are defined."""
    return ratio(np.nansum(values, axis=-1), np.sum(~np.isnan(values), axis=-1))


def ratio(above: np.ndarray, below: np.ndarray, undefined: float = np.nan) -> np.ndarray:
    """`above / below`, or `undefined` where `below` is 0."""
    return np.where(below == 0, undefined, above / np.where(below == 0, 1, below))


def count(labels: np.ndarray, states: np.ndarray) -> Counts:
    """Counts predictions against the known states."""
    present = states == PRESENT
    return Counts((labels & present).sum(0), (labels & (states != UNKNOWN)).sum(0), present.sum(0))


def class_figures(counts: Counts) -> dict[str, np.ndarray]:
    """Precision, recall and F1, or NaN without positives. Precision is 0 without predictions."""
    hits, predicted, positives = counts
    figures = {
        "precision": ratio(hits, predicted, 0),
        "recall": ratio(hits, positives),
        "f1": ratio(2 * hits, predicted + positives),
    }
    return {name: np.where(positives > 0, value, np.nan) for name, value in figures.items()}


def label_figures(counts: Counts) -> dict[str, np.ndarray]:
    """Macro and micro precision, recall and F1, annotation F1 and N+, over the last axis."""
    macro = {name: class_mean(value) for name, value in class_figures(counts).items()}
    micro = class_figures(Counts(*(values.sum(-1) for values in counts)))
    precision, recall = macro["precision"], macro["recall"]
    return {
        **{f"macro_{name}": value for name, value in macro.items()},
        **{f"micro_{name}": value for name, value in micro.items()},
        "annotation_f1": ratio(2 * precision * recall, precision + recall, 0),
        "n_plus": np.sum(counts.hits > 0, axis=-1),
    }


def top_labels(scores: np.ndarray, k: int) -> np.ndarray:
    """bool [..., C]: each row's `k` best. Ties go to the earlier class, as in `tf.math.top_k`."""
    rows = scores.reshape(-1, scores.shape[-1])
    labels = np.empty(rows.shape, bool)
    k = min(k, rows.shape[1])
    for start in range(0, len(rows), 1024):
        block = rows[start : start + 1024]
        last = np.partition(block, -k, axis=1)[:, [-k]]
        better, tied = block > last, block == last
        places = k - better.sum(1, keepdims=True)
        labels[start : start + 1024] = better | (tied & (tied.cumsum(1, np.int32) <= places))
    return labels.reshape(scores.shape)


def reliability(scores: np.ndarray, states: np.ndarray) -> np.ndarray:
    """float64 [3, bins]: each bin's number of known cells, sum of scores and positives."""
    table = np.zeros((3, CALIBRATION_BINS))
    for start in range(0, len(scores), 1024):
        block = states[start : start + 1024]
        known = block != UNKNOWN
        values = scores[start : start + 1024][known]
        bins = np.minimum((values * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
        for row, weights in zip(table, (None, values, block[known] == PRESENT), strict=True):
            row += np.bincount(bins, weights, CALIBRATION_BINS)
    return table


def calibration_error(table: np.ndarray) -> float:
    """The gap between mean score and share of positives, averaged over `reliability`'s cells."""
    cells, expected, positives = table
    return float(ratio(np.abs(expected - positives).sum(), cells.sum()))
