"""Splits images into folds that share out each class and keep related images together."""

import numpy as np
from scipy import sparse

from tfrecords_tools.base.errors import UserError
from tfrecords_tools.records.states import PRESENT


def assign_folds(states: np.ndarray, families: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """Iterative multi-label stratification: the rarest classes are dealt out first.

    Args:
        states: int8 [N, C].
        families: int [N], as from `near_copies.families`. Rows with one number land in one fold.
        folds: How many. With fewer families than that, the last folds stay empty.
        seed: Orders the families that are alike.

    Returns:
        int [N], from 0 to `folds` - 1. Sizes differ by at most one where no rows are linked. Folds
        that a large family overfills come last, so fold 0 is the one to hold out alone.
    """
    rows = len(states)
    _, family_of_row, sizes = np.unique(families, return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        raise UserError(
            f"Cannot hold out validation images: the {rows} training image(s) are all copies or "
            "near copies of one image, or in one group. Add other images, or give a --val_split."
        )
    folds = min(folds, len(sizes))

    # A last column, which every row has, makes fold size one more class to share out.
    present = sparse.hstack([sparse.csr_array(states == PRESENT), np.ones((rows, 1))])
    members = sparse.csr_array((np.ones(rows), (family_of_row, np.arange(rows))))
    counts = (members @ present).tocsr()
    totals = counts.sum(axis=0)
    rarest = np.minimum.reduceat(totals[counts.indices], counts.indptr[:-1])
    # Large families go first, because no fold would have room for them at the end.
    bulk = np.where(sizes > rows / folds / 10, sizes, 0)
    order = np.lexsort((np.random.default_rng(seed).random(len(sizes)), rarest, -bulk))

    dealt = np.zeros((len(totals), folds))
    filled = dealt[-1]
    capacity = rows // folds + (np.arange(folds) < rows % folds)
    fold_of_family = np.empty(len(sizes), int)
    for done, family in enumerate(order):
        cells = slice(counts.indptr[family], counts.indptr[family + 1])
        classes, amounts = counts.indices[cells], counts.data[cells]
        crowding = (amounts / totals[classes]) @ dealt[classes]
        overflow = np.maximum(filled + sizes[family] - capacity, 0)
        if len(order) - done <= folds - np.count_nonzero(filled):
            overflow = filled  # Each family that is left has to go to an empty fold.
        fold = fold_of_family[family] = np.lexsort((crowding, overflow))[0]
        dealt[classes, fold] += amounts
    # Folds that overflowed are numbered last.
    rank = np.argsort(np.argsort(np.maximum(filled - capacity, 0), kind="stable"))
    return rank[fold_of_family][family_of_row]
