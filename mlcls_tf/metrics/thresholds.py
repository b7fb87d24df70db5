"""Thresholds for macro F1: a common one, which a class leaves as far as its own images support."""

import numpy as np

from mlcls_tf.metrics.calibration import sigmoid
from mlcls_tf.metrics.histogram import BINS, Histogram
from mlcls_tf.metrics.measures import ratio

# These are in calibrated logits, which mean the same whatever the scale of the model's own.
_BLUR = 0.2  # The width of the soft step that stands in for a threshold.
_OFFSET_SPREAD = 0.7  # Prior deviation of a class's threshold from the common one.
_TILT_SPREAD = 0.3  # Prior deviation of the common threshold's change per unit of log frequency.

# The offsets' prior is Student's t with these degrees of freedom. Its heavy tails let a class whose
# logits plainly lie elsewhere leave the common threshold.
_OFFSET_FREEDOM = 8


def fit_thresholds(histogram: Histogram, slope: np.ndarray) -> np.ndarray:
    """float64 [C], in the model's own logits, given the calibration's slope [C].

    The best threshold on a sample is noisy, so each is a mean over all candidates, weighted by
    exp(F1 * evidence) and a prior. That is the middle of the gap where classes are separable.

    A class that was not learnt keeps the common threshold, since its F1 is highest when it is
    put on every image.
    """
    grid, positives = histogram.grid, histogram.positives.sum(1)
    unit = min(1 / float(np.median(slope[histogram.pooled])), histogram.span / 6)
    f1 = _smooth_f1(histogram, _BLUR * unit)
    distance = (grid - _common_line(histogram, f1, unit)[:, None]) / (_OFFSET_SPREAD * unit)
    prior = -(_OFFSET_FREEDOM + 1) / 2 * np.log1p(distance**2 / _OFFSET_FREEDOM)
    # A common class has a fair F1 even when it is put on every image, so a gain says more there.
    odds = np.minimum(ratio(positives, histogram.negatives.sum(1), 1), 1)
    evidence = 2 * positives * (1 + 2 * odds) * histogram.learnt
    thresholds = _softmax(evidence[:, None] * f1 + prior) @ grid
    return np.maximum(thresholds, _lowest_allowed(histogram))


def _common_line(histogram: Histogram, f1: np.ndarray, unit: float) -> np.ndarray:
    """[C]: the threshold that suits the pooled classes, as a line in log frequency.

    It runs through the model's own logits. One threshold on probabilities would starve rare
    classes, whose best threshold is far lower.
    """
    grid, commonness = histogram.grid, histogram.commonness
    positives = histogram.positives.sum(1)
    used = histogram.pooled & (positives > 0)
    tilts = np.linspace(-3, 3, 25) * _TILT_SPREAD
    shifts = np.rint(np.outer(tilts * unit, commonness[used]) / (grid[1] - grid[0])).astype(int)
    places = ((np.arange(BINS) + shift[:, None]).clip(0, BINS - 1) for shift in shifts)
    macro_f1 = np.stack([np.take_along_axis(f1[used], each, 1).mean(0) for each in places])
    # The evidence is the number of positives that would give one class's F1 the variance of this
    # mean. Its floor keeps a tiny sample's threshold among the candidates that do best on it.
    evidence = 2 * max(used.sum() ** 2 / np.sum(1 / positives[used]), 25)
    weights = _softmax((evidence * macro_f1 - (tilts[:, None] / _TILT_SPREAD) ** 2 / 2).ravel())
    weights = weights.reshape(macro_f1.shape)
    return weights.sum(0) @ grid + (weights.sum(1) @ tilts) * unit * commonness


def _lowest_allowed(histogram: Histogram) -> np.ndarray:
    """[C]: the lowest threshold with at most two false alarms for each positive, and two more."""
    grid = histogram.grid
    allowed = 2 * (histogram.positives.sum(1, keepdims=True) + 1)
    false_alarms = histogram.negatives[:, ::-1].cumsum(1)
    return grid[0] + (grid[1] - grid[0]) * ((false_alarms > allowed).sum(1) - 0.5)


def _smooth_f1(histogram: Histogram, blur: float) -> np.ndarray:
    """[C, BINS]: F1 with a soft threshold, `blur` wide, at each grid point."""
    grid, positives = histogram.grid, histogram.positives
    passes = sigmoid((grid[:, None] - grid) / blur)
    predicted = (positives + histogram.negatives) @ passes
    return ratio(2 * positives @ passes, predicted + positives.sum(1, keepdims=True), 0)


def _softmax(values: np.ndarray) -> np.ndarray:
    weights = np.exp(values - values.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)
