"""Held-out logits as counts on one grid, so that fitting costs the same for any number of rows."""

import dataclasses

import numpy as np

from mlcls_tf.metrics.measures import columns
from tfrecords_tools.records.states import PRESENT, UNKNOWN

BINS = 256


def positive_shares(states: np.ndarray, chances: np.ndarray | None = None) -> np.ndarray:
    """float32 [N, C]: how much of a positive each cell is, from 0 to 1, or NaN if unknown."""
    shares = (states == PRESENT).astype(np.float32)
    shares[states == UNKNOWN] = np.nan
    if chances is not None:
        np.copyto(shares, chances, where=~np.isnan(chances))
    return shares


@dataclasses.dataclass(frozen=True)
class Histogram:
    """Known cells by class and logit.

    Attributes:
        grid: float64 [BINS], evenly spaced logits; a cell counts at the nearest.
        positives: float64 [C, BINS].
        negatives: float64 [C, BINS].
    """

    grid: np.ndarray
    positives: np.ndarray
    negatives: np.ndarray

    @classmethod
    def of(cls, logits: np.ndarray, shares: np.ndarray) -> "Histogram":
        """From logits [N, C] and `positive_shares` [N, C] that hold a positive and a negative."""
        stride = 1 + logits.size // 2_000_000
        ends = [
            np.quantile(np.clip(values, -1e4, 1e4), [0.001, 0.999])  # Outliers join the end bins.
            for values in (logits[shares >= 0.5], logits[::stride][shares[::stride] >= 0])
            if len(values)
        ]
        low, high = float(np.min(ends)), float(np.max(ends))
        margin = (high - low) / 10 or 1.0  # Room for a threshold below or above every logit.
        grid = np.linspace(low - margin, high + margin, BINS)
        counts = np.empty((logits.shape[1], 2, BINS))
        for table, (values, share) in zip(counts, columns(logits, shares), strict=True):
            known = share >= 0
            places = np.clip((values[known] - grid[0]) / (grid[1] - grid[0]), 0, BINS - 1)
            bins = np.rint(places).astype(int)
            table[:] = [np.bincount(bins, part, BINS) for part in (share[known], 1 - share[known])]
        return cls(grid, counts[:, 0], counts[:, 1])

    @property
    def commonness(self) -> np.ndarray:
        """float64 [C]: each class's log frequency, less the mean of those.

        The added count keeps the luck of a small sample from passing for a difference.
        """
        frequency = np.log(self.positives.sum(1) + 3)
        return frequency - frequency.mean()
