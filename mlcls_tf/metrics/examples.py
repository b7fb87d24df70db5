"""Chooses the images that the report shows: confident mistakes, and each class's extremes."""

import collections
import math
from typing import NamedTuple

import numpy as np

from mlcls_tf.metrics.cards import Cell
from mlcls_tf.metrics.measures import columns

_CLASSES_SHOWN = 300
_EXTREMES = 160  # Images shared among the classes. A class gets 2 at least, and 8 at most.


class Extremes(NamedTuple):
    """A class's highest scores, and those nearest to its threshold."""

    column: int
    surest: list[Cell]
    least_sure: list[Cell]


def most_confident(confidence: np.ndarray, wrong: np.ndarray, limit: int) -> list[Cell]:
    """The `wrong` [N, C] cells of most `confidence` [N, C]: one an image, and a few a class."""
    found = []
    for column, (values, chosen) in enumerate(columns(confidence, wrong)):
        rows = np.flatnonzero(chosen)
        found += [Cell(int(row), column) for row in rows[_lowest(-values[rows], limit)]]
    share = max(2, math.ceil(limit / max(wrong.any(0).sum(), 1)))
    taken: collections.Counter[int] = collections.Counter()
    by_row: dict[int, Cell] = {}
    for cell in sorted(found, key=lambda each: -confidence[each]):
        if len(by_row) < limit and cell.row not in by_row and taken[cell.column] < share:
            by_row[cell.row] = cell
            taken[cell.column] += 1
    return list(by_row.values())


def extremes(scores: np.ndarray, tags: np.ndarray, thresholds: np.ndarray) -> list[Extremes]:
    """For scores and tags [N, C]: the classes that are given most often come first."""
    shown = _lowest(-tags.sum(0), _CLASSES_SHOWN).tolist()
    each = int(np.clip(_EXTREMES // (2 * len(shown)), 1, 4))
    result = []
    for column in shown:
        values = scores[:, column]
        # The surest are tagged images. A class that is given to none shows its nearest miss.
        surest = _lowest(-values, int(np.clip(tags[:, column].sum(), 1, each))).tolist()
        nearest = _lowest(np.abs(values - thresholds[column]), 2 * each).tolist()
        unsure = [row for row in nearest if row not in surest][:each]
        cells = ([Cell(row, column) for row in rows] for rows in (surest, unsure))
        result.append(Extremes(column, *cells))
    return result


def _lowest(values: np.ndarray, count: int) -> np.ndarray:
    """The places of the `count` lowest values, in rising order. Ties go to the earlier place."""
    count = min(count, len(values))
    if not count:
        return np.empty(0, int)
    places = np.flatnonzero(values <= np.partition(values, count - 1)[count - 1])
    return places[np.argsort(values[places], kind="stable")[:count]]
