"""Held-out logits as counts on one grid, so that fitting costs the same for any number of rows."""

import dataclasses

import numpy as np

from mlcls_tf.metrics.measures import columns
from tfrecords_tools.records.states import ABSENT, PRESENT, UNKNOWN

BINS = 256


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
    def of(cls, logits: np.ndarray, states: np.ndarray) -> "Histogram":
        """From logits [N, C] and states [N, C] that hold a positive and a negative."""
        stride = 1 + logits.size // 2_000_000
        ends = [
            np.quantile(np.clip(values, -1e4, 1e4), [0.001, 0.999])  # Outliers join the end bins.
            for values in (logits[states == PRESENT], logits[::stride][states[::stride] != UNKNOWN])
            if len(values)
        ]
        low, high = float(np.min(ends)), float(np.max(ends))
        margin = (high - low) / 10 or 1.0  # Room for a threshold below or above every logit.
        grid = np.linspace(low - margin, high + margin, BINS)
        counts = np.empty((logits.shape[1], 3, BINS))
        for table, (values, known) in zip(counts, columns(logits, states), strict=True):
            places = np.clip((values - grid[0]) / (grid[1] - grid[0]), 0, BINS - 1)
            cells = np.rint(places).astype(int) + BINS * known.astype(int)
            table[:] = np.bincount(cells, minlength=3 * BINS).reshape(3, BINS)
        return cls(grid, counts[:, PRESENT], counts[:, ABSENT])

    @property
    def commonness(self) -> np.ndarray:
        """float64 [C]: each class's log frequency, less the mean of those.

        The added count keeps the luck of a small sample from passing for a difference.
        """
        frequency = np.log(self.positives.sum(1) + 3)
        return frequency - frequency.mean()
