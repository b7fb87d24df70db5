"""Finds tags that came into use part of the way through a source, and that earlier photos lack."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mlcls_tf.metrics.missing_labels_model import Tagging
from tfrecords_tools.records.states import ABSENT, PRESENT, UNKNOWN

_LEAST_EXPECTED = 8  # Chance gives a run without so many expected tags once in 3,000 times.
_LEAST_LIKENESS = 0.5
_LEAST_SEEN, _LEAST_SEEN_SHARE = 3, 0.5


class Gap(NamedTuple):
    """The photos of a split before a tag's first use.

    Attributes:
        column: The class.
        rows: Those photos, where the class counts as absent.
        expected: How many of them would have the tag, at its rate in the later photos.
    """

    column: int
    rows: np.ndarray
    expected: float


def suspicious_gaps(states: np.ndarray, splits: np.ndarray | None = None) -> list[Gap]:
    """The gaps that are too long for chance, judged by the labels alone.

    A source that is sorted by class has long gaps too, but its early photos differ from the later
    ones in their other tags.

    Args:
        states: [N, C], in the source's order.
        splits: [N], equal for the rows of one split. By default all rows are.
    """
    splits = np.zeros(len(states)) if splits is None else splits
    gaps = []
    for split in np.unique(splits):
        rows = np.flatnonzero(splits == split)
        tagged = states[rows] == PRESENT
        totals = tagged.sum(axis=0)
        for column, first in enumerate(tagged.argmax(axis=0)):
            early = rows[:first][states[rows[:first], column] == ABSENT]
            expected = len(early) * totals[column] / (len(rows) - first)
            if expected < _LEAST_EXPECTED:
                continue
            before = tagged[:first].sum(axis=0)
            shared = np.minimum(before / first, (totals - before) / (len(rows) - first))
            if shared.sum() > _LEAST_LIKENESS * before.sum() / first:
                gaps.append(Gap(column, early, float(expected)))
    return gaps


def late_tags(
    states: np.ndarray, logits: Sequence[np.ndarray], splits: np.ndarray | None = None
) -> list[Gap]:
    """The suspicious gaps in which the photos do show the class.

    That rules out a class that really is new, with complete labels.
    """
    if not (gaps := suspicious_gaps(states, splits)):
        return []
    shown = Tagging.fit(without(states, gaps), logits, complete=True).shown > 0
    return [
        gap
        for gap in gaps
        if shown[gap.rows, gap.column].sum() >= max(_LEAST_SEEN, _LEAST_SEEN_SHARE * gap.expected)
    ]


def without(states: np.ndarray, gaps: Sequence[Gap]) -> np.ndarray:
    """A copy of `states` in which the gaps are unknown."""
    states = states.copy()
    for gap in gaps:
        states[gap.rows, gap.column] = UNKNOWN
    return states
