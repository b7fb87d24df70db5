"""A statistical model of tagging: which classes a photo shows, and which of those get a tag.

A photo shows a class with probability p, a logistic function of the scores. A class that is shown
gets its tag with probability k, the same for every class (Elkan and Noto, 2008). So a tag's
probability is k * p, and it levels off at k however high the score. Complete labels have k = 1,
and classes that are merely hard to predict never reach a level.

Photos without any tag have a weight of their own, since many sources leave them out. Where there
are none, k near 0 describes one tag a photo picked among the classes shown, and k = 1 with a small
p describes exclusive classes: it is then a softmax.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np
from scipy import optimize
from scipy.special import expit

from tfrecords_tools.records.states import PRESENT, UNKNOWN

_MOST_CELLS, _LEAST_ROWS = 200_000, 1000  # A larger set is fitted on a sample.
_SUREST = 30.0  # Log-odds are clipped to this.

# The deviations of Gaussian priors. A score is measured in its own standard deviations, from the
# lower quartile of the tags' scores.
_KEPT_SPREAD, _UNTAGGED_SPREAD, _WIDE_SPREAD = 3.0, 5.0, 10.0
_CLASS_SLOPE_SPREAD, _CLASS_BIAS_SPREAD = 0.75, 1.0
# One tag a photo says little about the bias, so on few photos it would drift to the softmax. Its
# prior is near what large sets give.
_INCOMPLETE_BIAS, _INCOMPLETE_BIAS_SPREAD = 1.0, 1.5


@dataclasses.dataclass(frozen=True, eq=False)
class Tagging:
    """The model, fitted to some labels.

    Attributes:
        shown: float32 [N, C], the log-odds that a photo shows a class, from its scores alone.
        kept: k, the share of the classes shown that got their tag.
        log_posterior: Higher is a better fit. It compares models of the same labels.
    """

    shown: np.ndarray
    kept: float
    log_posterior: float

    @classmethod
    def fit(cls, states: np.ndarray, logits: Sequence[np.ndarray], complete: bool) -> "Tagging":
        """Finds the most probable parameters.

        Args:
            states: [N, C], with at least one tag.
            logits: One or more [N, C], each from a model that did not train on these labels.
            complete: Whether to hold k at 1.
        """
        tagged, classes = states == PRESENT, states.shape[1]
        scaled = [_standardised(values, tagged) for values in logits]
        inputs = [*scaled, np.broadcast_to(np.float32(1), states.shape)]
        count = max(_MOST_CELLS // classes, _LEAST_ROWS)
        rows = np.sort(np.random.default_rng(0).permutation(len(states))[:count])
        sample = np.array([values[rows] for values in inputs], float)
        tagged, known = tagged[rows], states[rows] != UNKNOWN

        # The parameters are the log-odds of k, the log weight of untagged photos, and a table with
        # a row for each input: its common weight, then each class's departure from that.
        spreads = np.full((len(inputs), 1 + classes), _CLASS_SLOPE_SPREAD)
        spreads[-1], spreads[:, 0] = _CLASS_BIAS_SPREAD, _WIDE_SPREAD
        means = np.zeros(spreads.shape)
        if not complete:
            means[-1, 0], spreads[-1, 0] = _INCOMPLETE_BIAS, _INCOMPLETE_BIAS_SPREAD
        mean = np.r_[0, 0, means.ravel()]
        spread = np.r_[_KEPT_SPREAD, _UNTAGGED_SPREAD, spreads.ravel()]

        def unpack(values: np.ndarray) -> tuple[float, float, np.ndarray]:
            table = values[2:].reshape(spreads.shape)
            return _SUREST if complete else values[0], values[1], table[:, :1] + table[:, 1:]

        def cost(values: np.ndarray) -> tuple[float, np.ndarray]:
            kept, untagged, weights = unpack(values)
            shown = np.einsum("inc,ic->nc", sample, weights)
            fit, by_shown, by_kept, by_untagged = likelihood(shown, kept, untagged, tagged, known)
            by_weight = np.einsum("inc,nc->ic", sample, by_shown)
            by_table = np.column_stack([by_weight.sum(axis=1), by_weight])
            gradient = np.r_[0 if complete else by_kept, by_untagged, by_table.ravel()]
            departures = (values - mean) / spread
            return departures @ departures / 2 - fit, departures / spread - gradient

        start = np.zeros(spreads.shape)
        start[:-1, 0], start[-1, 0] = 2 / len(scaled), -2
        best = optimize.minimize(
            cost,
            np.r_[0, 0, start.ravel()],
            jac=True,
            method="L-BFGS-B",
            bounds=optimize.Bounds(-_SUREST, _SUREST),
            options={"maxiter": 200, "ftol": 1e-7},
        )
        kept, _, weights = unpack(best.x)
        shown = np.zeros(states.shape, np.float32)
        for values, weight in zip(inputs, weights.astype(np.float32), strict=True):
            shown += values * weight
        return cls(shown, float(expit(kept)), -float(best.fun))

    @property
    def shown_though_untagged(self) -> np.ndarray:
        """float32 [N, C]: the probability that a photo shows a class, if it lacks that tag."""
        return expit(self.shown + np.float32(np.log1p(-self.kept)))


def likelihood(
    shown: np.ndarray, kept: float, untagged: float, tagged: np.ndarray, known: np.ndarray
) -> tuple[float, np.ndarray, float, float]:
    """The log-likelihood of the tags, and its derivatives by the first three arguments.

    Args:
        shown: [N, C], the log-odds of p.
        kept: The log-odds of k.
        untagged: The log of the weight that a photo without any tag has.
        tagged: bool [N, C].
        known: bool [N, C]. The other cells play no part.
    """
    shown = np.where(known, shown.clip(-_SUREST, _SUREST), -2 * _SUREST)
    forgotten = shown - np.logaddexp(0, kept)
    log_untagged = np.logaddexp(0, forgotten) - np.logaddexp(0, shown)  # The log of 1 - k * p.
    log_tagged = -np.logaddexp(0, -shown) - np.logaddexp(0, -kept)
    log_empty, is_empty = log_untagged.sum(axis=1), ~tagged.any(axis=1)
    empty = np.exp(log_empty)
    total = np.exp(untagged) * empty - np.expm1(log_empty)
    value = np.where(tagged, log_tagged, log_untagged).sum() + untagged * is_empty.sum()

    p, k, if_untagged = expit(shown), expit(kept), expit(forgotten)
    posterior = np.where(tagged, 1, if_untagged)
    by_log_empty = (-np.expm1(untagged) * empty / total)[:, None]
    return (
        value - np.log(total).sum(),
        (posterior - p + by_log_empty * (if_untagged - p)) * known,
        (posterior * (tagged - k) - by_log_empty * k * if_untagged).sum(),
        (is_empty - np.exp(untagged) * empty / total).sum(),
    )


def _standardised(logits: np.ndarray, tagged: np.ndarray) -> np.ndarray:
    logits = logits.astype(np.float32).clip(-1e4, 1e4)
    return (logits - np.float32(np.quantile(logits[tagged], 0.25))) / max(logits.std(), 1e-3)
