"""Held-out logits as counts on one grid, so that fitting costs the same for any number of rows."""

import dataclasses
import functools

import numpy as np

from mlcls_tf.metrics.measures import columns
from mlcls_tf.metrics.support import LEAST_IMAGES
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

    @functools.cached_property
    def learnt(self) -> np.ndarray:
        """bool [C]: the classes whose positives mostly outscore the negatives of all classes.

        A positive that the weights had nothing to learn from does not. That befalls a class that
        the training images lack, and in cross-validation a class with a single image.
        """
        negatives = self.negatives[self._judged if self._judged.any() else slice(None)].sum(0)
        beaten = (negatives.cumsum() - negatives / 2) / negatives.sum()
        return self.positives @ beaten > self.positives.sum(1) / 2

    @functools.cached_property
    def pooled(self) -> np.ndarray:
        """bool [C]: the classes that the fit common to all classes rests on; at least one.

        They have enough images to be judged, and were learnt. Any other would flatten the
        calibration and drag every threshold towards its own stray positives. Each condition is
        dropped where it would leave too little to fit on.
        """
        positives = self.positives.sum(1)
        two_sided = (positives > 0) & self.negatives.any(1)
        choices = self._judged, two_sided, np.ones_like(two_sided)
        pooled = next(choice for choice in choices if choice.any())
        if positives[pooled & self.learnt].sum() > positives[pooled].sum() / 3:
            return pooled & self.learnt
        return pooled

    @property
    def commonness(self) -> np.ndarray:
        """float64 [C]: each class's log frequency, less the mean of the pooled classes'.

        The added count keeps the luck of a small sample from passing for a difference.
        """
        frequency = np.log(self.positives.sum(1) + 3)
        return frequency - frequency[self.pooled].mean()

    @property
    def span(self) -> float:
        """The range of the pooled classes' logits, or of the grid if those are all alike."""
        filled = self.grid[(self.positives + self.negatives)[self.pooled].any(0)]
        return float(np.ptp(filled) or np.ptp(self.grid))

    @property
    def _judged(self) -> np.ndarray:
        fewer = np.minimum(self.positives.sum(1), self.negatives.sum(1))
        return fewer > LEAST_IMAGES - 0.5  # Chances need not add up to whole images.
