"""Splits images into folds that share out each class and keep related images together."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from tfrecords_tools.base.errors import UserError
from tfrecords_tools.records.states import PRESENT


def assign_folds(
    states: np.ndarray, groups: Sequence[str], digests: Sequence[str], folds: int, seed: int
) -> np.ndarray:
    """Iterative multi-label stratification: the rarest classes are dealt out first.

    Args:
        states: int8 [N, C].
        groups: Per row; rows with one non-empty group land in one fold.
        digests: Per row, of the image's bytes; likewise, and transitively with `groups`.
        folds: How many. With fewer independent units than that, the last folds stay empty.
        seed: Orders the units that are alike.

    Returns:
        int [N], from 0 to `folds` - 1. Sizes differ by at most one where no rows are linked.
    """
    rows = len(states)
    unit_of_row = _units(groups, digests)
    sizes = np.bincount(unit_of_row)
    if len(sizes) < 2:
        raise UserError(
            f"Cannot hold out validation images: the {rows} training image(s) are all copies of "
            "one image or in one group. Add other images, or give a --val_split."
        )
    folds = min(folds, len(sizes))

    # A last column, which every row has, makes fold size one more class to share out.
    present = sparse.hstack([sparse.csr_array(states == PRESENT), np.ones((rows, 1))])
    members = sparse.csr_array((np.ones(rows), (unit_of_row, np.arange(rows))))
    counts = (members @ present).tocsr()
    totals = counts.sum(axis=0)
    rarest = np.minimum.reduceat(totals[counts.indices], counts.indptr[:-1])
    bulk = np.where(sizes > rows / folds / 10, sizes, 0)  # These would not fit in at the end.
    order = np.lexsort((np.random.default_rng(seed).random(len(sizes)), rarest, -bulk))

    dealt = np.zeros((len(totals), folds))
    filled = dealt[-1]
    capacity = rows // folds + (np.arange(folds) < rows % folds)
    fold_of_unit = np.empty(len(sizes), int)
    for done, unit in enumerate(order):
        cells = slice(counts.indptr[unit], counts.indptr[unit + 1])
        classes, amounts = counts.indices[cells], counts.data[cells]
        crowding = (amounts / totals[classes]) @ dealt[classes]
        overflow = np.maximum(filled + sizes[unit] - capacity, 0)
        if len(order) - done <= folds - np.count_nonzero(filled):
            overflow = filled  # Only enough units are left to give each empty fold one.
        fold = fold_of_unit[unit] = np.lexsort((crowding, overflow))[0]
        dealt[classes, fold] += amounts
    return fold_of_unit[unit_of_row]


def _units(groups: Sequence[str], digests: Sequence[str]) -> np.ndarray:
    """int [N]: numbers the sets of rows that are linked by a group or a digest."""
    first: dict[tuple[int, str], int] = {}
    links = [
        (row, first.setdefault((kind, key), row) if key else row)
        for kind, keys in enumerate((groups, digests))
        for row, key in enumerate(keys)
    ]
    ends = tuple(np.array(links, int).reshape(-1, 2).T)
    graph = sparse.coo_array((np.ones(len(links)), ends), shape=(len(groups), len(groups)))
    return sparse.csgraph.connected_components(graph, directed=False)[1]
