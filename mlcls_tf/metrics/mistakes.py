"""Finds the answers most worth a person's look: confident mistakes and likely label errors."""

import collections
import math
from typing import NamedTuple

import numpy as np

from mlcls_tf.metrics.measures import columns
from tfrecords_tools.records.states import ABSENT, PRESENT

# A model is only a witness against the labels of a class that it has shown it knows.
TRUSTED_AP, TRUSTED_POSITIVES = 0.7, 10


class Mistake(NamedTuple):
    """One class in one image, where the model and the label disagree."""

    row: int
    column: int
    score: float
    present: bool

    @property
    def label_chance(self) -> float:
        """The probability that the model gives to what the label says."""
        return self.score if self.present else 1 - self.score


def most_confident(
    scores: np.ndarray, labels: np.ndarray, states: np.ndarray, *, present: bool, limit: int
) -> list[Mistake]:
    """The surest misses (if `present`) or false alarms: one an image, and a few a class."""
    wrong = (states == (PRESENT if present else ABSENT)) & (labels != present)
    found = [
        mistake
        for column, (values, chosen) in enumerate(columns(scores, wrong))
        for mistake in _surest(column, values, chosen, present, limit)
    ]
    share = max(2, math.ceil(limit / max(wrong.any(0).sum(), 1)))
    taken: collections.Counter[int] = collections.Counter()
    by_row: dict[int, Mistake] = {}
    for mistake in sorted(found, key=lambda each: each.label_chance):
        if len(by_row) < limit and mistake.row not in by_row and taken[mistake.column] < share:
            by_row[mistake.row] = mistake
            taken[mistake.column] += 1
    return list(by_row.values())


def likely_label_errors(
    scores: np.ndarray, states: np.ndarray, aps: list[float | None], limit: int
) -> list[Mistake]:
    """Labels that score like the opposite label's average, or beyond it; the surest first."""
    found = []
    for column, (values, known) in enumerate(columns(scores, states)):
        present, absent = known == PRESENT, known == ABSENT
        if (aps[column] or 0) >= TRUSTED_AP and present.sum() >= TRUSTED_POSITIVES and absent.any():
            missing = absent & (values >= max(values[present].mean(), 0.9))
            stray = present & (values <= min(values[absent].mean(), 0.1))
            found += _surest(column, values, missing, False, limit)
            found += _surest(column, values, stray, True, limit)
    return sorted(found, key=lambda each: each.label_chance)[:limit]


def _surest(
    column: int, scores: np.ndarray, chosen: np.ndarray, present: bool, limit: int
) -> list[Mistake]:
    rows = np.flatnonzero(chosen)
    rows = rows[np.argsort(scores[rows] if present else -scores[rows], kind="stable")[:limit]]
    return [Mistake(int(row), column, float(scores[row]), present) for row in rows]
