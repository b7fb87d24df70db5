"""Finds tags that came into use part of the way through a source, and that earlier photos lack."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mlcls_tf.metrics.missing_labels_model import Tagging
from tfrecords_tools.records.states import ABSENT, PRESENT, UNKNOWN

_LEAST_EXPECTED = 8  # Chance gives a run without so many expected tags once in 3,000 times.
_LEAST_LIKENESS = 0.5  # The share of the early photos' other tags that the later photos match.
# The scores must see the class in so many early photos, and in this share of those expected.
_LEAST_SEEN, _LEAST_SEEN_SHARE = 3, 0.5


class Gap(NamedTuple):
    """The photos before a tag's first use.

    Attributes:
        column: The class.
        rows: Those photos, where the class counts as absent.
        expected: How many of them would have the tag, at its rate in the later photos.
    """

    column: int
    rows: np.ndarray
    expected: float


def suspicious_gaps(states: np.ndarray) -> list[Gap]:
    """The gaps that are too long for chance, judged by the labels alone.

    A source that is sorted by class has long gaps too, but its early photos differ from the later
    ones in their other tags. The states [N, C] are in the source's order.
    """
    tagged, gaps = states == PRESENT, []
    totals = tagged.sum(axis=0)
    for column in np.flatnonzero(totals):
        first = tagged[:, column].argmax()
        early, later = np.flatnonzero(states[:first, column] == ABSENT), len(states) - first
        expected = len(early) * totals[column] / later
        if expected < _LEAST_EXPECTED:
            continue
        before = tagged[:first].sum(axis=0)
        shared = np.minimum(before / first, (totals - before) / later)
        if shared.sum() > _LEAST_LIKENESS * before.sum() / first:
            gaps.append(Gap(int(column), early, float(expected)))
    return gaps


def late_tags(states: np.ndarray, logits: Sequence[np.ndarray]) -> list[Gap]:
    """The suspicious gaps in which the photos do show the class.

    That rules out a class that really is new, with complete labels.
    """
    if not (gaps := suspicious_gaps(states)):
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
