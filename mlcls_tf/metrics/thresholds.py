"""Thresholds for macro F1: one for all classes, and offsets that fade as positives get few."""

import numpy as np

from mlcls_tf.metrics.calibration import sigmoid
from mlcls_tf.metrics.histogram import BINS, Histogram
from mlcls_tf.metrics.measures import ratio

# In calibrated logits, which mean the same whatever the scale of the model's own.
_BLUR = 0.2  # The width of the soft step that stands in for a threshold.
_OFFSET_SPREAD = 0.7  # Prior deviation of a class's threshold from the common one.
_TILT_SPREAD = 0.3  # Prior deviation of the common threshold's change per unit of log frequency.


def fit_thresholds(histogram: Histogram, slope: np.ndarray) -> np.ndarray:
    """float64 [C], in the model's own logits, given the calibration's slope [C].

    The common threshold is a line in log frequency through the model's own logits. One on
    probabilities would starve rare classes, whose best threshold is far lower.

    The best threshold on a sample is noisy, so each is a mean over all candidates, weighted by
    exp(F1 * evidence) and a prior. That is the middle of the gap where classes are separable.
    """
    grid, commonness = histogram.grid, histogram.commonness
    unit = min(1 / float(np.median(slope)), float(grid.std()) / 2)
    f1 = _smooth_f1(histogram, _BLUR * unit)
    positives = histogram.positives.sum(1)
    seen = positives > 0

    tilts = np.linspace(-3, 3, 25) * _TILT_SPREAD
    shifts = np.rint(np.outer(tilts * unit, commonness[seen]) / (grid[1] - grid[0])).astype(int)
    macro_f1 = np.stack(
        [
            np.take_along_axis(f1[seen], (np.arange(BINS) + s[:, None]).clip(0, BINS - 1), 1).mean(
                0
            )
            for s in shifts
        ]
    )
    # As many positives as would give one class's F1 the variance of this mean. The floor keeps
    # a tiny sample's threshold among the candidates that do best on it.
    evidence = 2 * max(seen.sum() ** 2 / np.sum(1 / positives[seen]), 25)
    weights = _softmax((evidence * macro_f1 - (tilts[:, None] / _TILT_SPREAD) ** 2 / 2).ravel())
    weights = weights.reshape(macro_f1.shape)
    common = weights.sum(0) @ grid + (weights.sum(1) @ tilts) * unit * commonness

    distance = (grid - common[:, None]) / (_OFFSET_SPREAD * unit)
    return _softmax(2 * positives[:, None] * f1 - distance**2 / 2) @ grid


def _smooth_f1(histogram: Histogram, blur: float) -> np.ndarray:
    """[C, BINS]: F1 with a soft threshold, `blur` wide, at each grid point."""
    grid, positives = histogram.grid, histogram.positives
    passes = sigmoid((grid[:, None] - grid) / blur)
    predicted = (positives + histogram.negatives) @ passes
    return ratio(2 * positives @ passes, predicted + positives.sum(1, keepdims=True), 0)


def _softmax(values: np.ndarray) -> np.ndarray:
    weights = np.exp(values - values.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)
