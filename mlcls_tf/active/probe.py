"""A linear probe by ridge regression, which stands in for a trained head while a person waits.

It has a closed form, and so have its scores on the photos that it is fitted without.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_PENALTIES = (0.03, 0.1, 0.3, 1.0, 3.0)
_TRIAL_ROWS = 500  # The penalty is chosen on so many rows.


class Probe(NamedTuple):
    """Predicts the targets as `points @ weights + bias`.

    Attributes:
        weights: [D, C].
        bias: [C].
        held_out: [N, C], each known target's prediction by a fit without its row's family.
    """

    weights: np.ndarray
    bias: np.ndarray
    held_out: np.ndarray


def fit_probe(
    points: np.ndarray,
    targets: np.ndarray,
    families: np.ndarray,
    penalties: Sequence[float] = _PENALTIES,
) -> Probe:
    """Fits each class on the rows in which it is known.

    Args:
        points: [N, D], of a length near 1.
        targets: [N, C], 0 or 1, or NaN where that is unknown.
        families: int [N]. Rows with one number are held out together.
        penalties: The ridge penalties to choose from.
    """
    kernel = (points @ points.T).astype(np.float64) + 1  # The constant gives the bias.
    kernel[np.diag_indices_from(kernel)] += _penalty(kernel, targets, families, penalties)
    inverse = np.linalg.inv(kernel)
    duals, held_out = np.zeros(targets.shape), np.zeros(targets.shape, np.float32)
    patterns, pattern_of = np.unique(~np.isnan(targets), axis=1, return_inverse=True)
    for at, is_known in enumerate(patterns.T):
        cells = np.ix_(is_known, pattern_of.ravel() == at)
        own = _inverse_of_part(kernel, inverse, is_known)
        duals[cells] = own @ targets[cells]
        held_out[cells] = targets[cells] - _residuals(own, duals[cells], families[is_known])
    return Probe(points.T @ duals.astype(np.float32), duals.sum(0, np.float32), held_out)


def _penalty(
    kernel: np.ndarray, targets: np.ndarray, families: np.ndarray, penalties: Sequence[float]
) -> float:
    """The one with the least held-out error. An unknown target counts as its class's mean."""
    rows = np.arange(len(kernel))[:: -(-len(kernel) // _TRIAL_ROWS)]
    kernel, is_known = kernel[np.ix_(rows, rows)], ~np.isnan(targets[rows])
    means = np.nansum(targets[rows], axis=0) / np.maximum(is_known.sum(axis=0), 1)
    filled = np.where(is_known, targets[rows], means)

    def error(penalty: float) -> float:
        inverse = np.linalg.inv(kernel + penalty * np.eye(len(rows)))
        return np.sum(is_known * _residuals(inverse, inverse @ filled, families[rows]) ** 2)

    return min(penalties, key=error)


def _inverse_of_part(matrix: np.ndarray, inverse: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """The inverse of the `kept` rows and columns, which is quick where few are left out."""
    if kept.all():
        return inverse
    if kept.mean() < 0.7:
        return np.linalg.inv(matrix[np.ix_(kept, kept)])
    across = inverse[np.ix_(~kept, kept)]
    solved = np.linalg.solve(inverse[np.ix_(~kept, ~kept)], across)
    return inverse[np.ix_(kept, kept)] - across.T @ solved


def _residuals(inverse: np.ndarray, duals: np.ndarray, families: np.ndarray) -> np.ndarray:
    """Each target less its prediction without its family (Rasmussen and Williams, 2006, 5.12)."""
    residuals = duals / np.diag(inverse)[:, None]
    numbers, sizes = np.unique(families, return_counts=True)
    for number in numbers[sizes > 1]:
        rows = np.flatnonzero(families == number)
        residuals[rows] = np.linalg.solve(inverse[np.ix_(rows, rows)], duals[rows])
    return residuals
