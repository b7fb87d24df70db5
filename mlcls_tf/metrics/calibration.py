"""Platt scaling with one line for all classes, and each class's own line shrunk towards it."""

import numpy as np

from mlcls_tf.metrics.histogram import Histogram

_SLOPE_SPREAD = 0.2  # Prior deviation of a class's slope, as a share of the common one.
_BIAS_SPREAD = 0.7  # Prior deviation of a class's bias, in logits.
_LEAST_SLOPE = 0.05  # A slope of 0 or less would change the ranking.


def sigmoid(values: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """The logistic function, making at most one new array."""
    out = np.negative(values, out=out)
    with np.errstate(over="ignore"):
        np.exp(out, out=out)
    out += 1
    return np.reciprocal(out, out=out)


def fit_calibration(histogram: Histogram) -> tuple[np.ndarray, np.ndarray]:
    """The slope [C], above 0, and bias [C] that make sigmoid(slope * logit + bias) a probability.

    The common line is fitted on the histogram's pooled classes. Its bias has a term in log
    frequency, which corrects for a loss that gave rare classes more weight. Platt's targets, just
    inside 0 and 1, keep the fit finite on separable data.
    """
    positives, negatives = histogram.positives, histogram.negatives
    cells = positives + negatives
    pooled = histogram.pooled
    targets = positives * (1 - 1 / (positives[pooled].sum() + 2))
    targets += negatives / (negatives[pooled].sum() + 2)
    grid, commonness = histogram.grid, histogram.commonness
    middle, unit = grid.mean(), grid.std()

    used = (cells > 0) & pooled[:, None]
    features = np.stack(np.broadcast_arrays((grid - middle) / unit, 1, commonness[:, None]), -1)
    spread = np.array([30, 30, 0.5])
    [common] = _rising_fit(features[used][None], targets[used][None], cells[used][None], 0, spread)
    slope = common[0] / unit
    bias = common[1] + common[2] * commonness - slope * middle

    features = np.stack(np.broadcast_arrays(features @ common, 1), -1)
    gain, shift = _rising_fit(
        features, targets, cells, 1, np.array([_SLOPE_SPREAD, _BIAS_SPREAD])
    ).T
    return gain * slope, gain * bias + shift


def _rising_fit(
    features: np.ndarray, targets: np.ndarray, cells: np.ndarray, slope: float, spread: np.ndarray
) -> np.ndarray:
    """`_logistic_fit` with the prior mean (`slope`, 0, ...), keeping the first weight above 0."""
    prior = np.zeros((len(features), len(spread)))
    prior[:, 0] = slope
    spreads = np.tile(spread, (len(features), 1))
    weights = _logistic_fit(features, targets, cells, prior, spreads)
    flat = weights[:, 0] < _LEAST_SLOPE
    if flat.any():
        prior[flat, 0], spreads[flat, 0] = _LEAST_SLOPE, 1e-7
        weights = _logistic_fit(features, targets, cells, prior, spreads)
    return weights


def _logistic_fit(
    features: np.ndarray,
    targets: np.ndarray,
    cells: np.ndarray,
    prior: np.ndarray,
    spread: np.ndarray,
) -> np.ndarray:
    """Solves B logistic regressions at once, by Newton's method with step halving.

    Args:
        features: [B, M, F].
        targets: [B, M], how many of the `cells` [B, M] with those features are positive.
        prior: [B, F], the mean of the weights' Gaussian prior, whose deviation is `spread` [B, F].
    """

    def cost(weights: np.ndarray) -> np.ndarray:
        logits = (features @ weights[..., None])[..., 0]
        misfit = cells * np.logaddexp(0, logits) - targets * logits
        return misfit.sum(1) + np.square((weights - prior) / spread).sum(1) / 2

    weights, best = prior.copy(), cost(prior)
    across = features.transpose(0, 2, 1)
    for _ in range(50):
        chance = sigmoid((features @ weights[..., None])[..., 0])
        gradient = across @ (cells * chance - targets)[..., None]
        gradient += ((weights - prior) / spread**2)[..., None]
        hessian = (across * (cells * chance * (1 - chance))[:, None]) @ features
        hessian += np.eye(prior.shape[1]) / spread[..., None] ** 2
        step = np.linalg.solve(hessian, gradient)[..., 0]
        if np.abs(step).max() < 1e-4:
            break
        while (worse := (trial := cost(weights - step)) > best + 1e-6).any():
            step[worse] /= 2
        weights, best = weights - step, trial
    return weights
