"""How far each class trusts its name, and how far its trained head, from held-out labels.

A class's logit is `head * a + name * b + bias`. A few labels cannot fix two weights for each class,
so the classes share a prior over (a, b), which is itself fitted. That prior is a table and not a
bell curve, because names tend to be either good or useless, and one set may have both kinds.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, softmax

from mlcls_tf.metrics.measures import average_precisions, mean_ap

_HEAD, _NAME = (
    each.ravel()
    for each in np.meshgrid(
        [0, 0.1, 0.2, 0.35, 0.5, 0.7, 1, 1.4], [0, 0.1, 0.25, 0.5, 0.75, 1, 1.3, 1.7]
    )
)
_BIAS_SPREAD = 1.5  # The prior deviation of a class's bias, in logits.
_PRIOR_CLASSES = 3  # The first guess at the shared prior counts for as much as this many classes.
_LEAST_POSITIVES = 1.5
_HIGH = 0.5
_LEAST_SHARE, _LEAST_GAIN = 0.2, 0.01
_LEAST_AP_SHARE = 2 / 3
_MOST_CELLS = 200_000  # More labels than this change nothing but the time.


class Trust(NamedTuple):
    """Each class's weights and bias, [C]."""

    head: np.ndarray
    name: np.ndarray
    bias: np.ndarray

    @property
    def is_high(self) -> np.ndarray:
        """bool [C]: the classes whose names count for much, even beside the head."""
        return self.name >= _HIGH

    def apply(self, head: np.ndarray, names: np.ndarray) -> np.ndarray:
        """The blended logits [N, C]."""
        return self.head * head + self.name * names + self.bias


def fit_trust(
    head: np.ndarray, names: np.ndarray, targets: np.ndarray, taught: np.ndarray | None = None
) -> Trust:
    """The posterior means. A name that is more likely useless than not gets a weight of just 0.

    Args:
        head: [N, C], a head's logits on images that it did not train on.
        names: [N, C], the names' logits.
        targets: [N, C], the chance that the class is present, or NaN where that is unknown.
        taught: bool [C], the classes whose names have taught the head. Such a head makes its
            teacher look needless on a few labels, so those names keep a high weight.
    """
    rows = np.random.default_rng(0).permutation(len(head))[
        : max(_MOST_CELLS // head.shape[1], 1000)
    ]
    head, names, targets = head[rows], names[rows], targets[rows]
    fits = [fit_bias(a * head + b * names, targets) for a, b in zip(_HEAD, _NAME, strict=True)]
    biases, evidence = (np.array(each) for each in zip(*fits, strict=True))

    # The head that scored a class's only positive had seen none, so that score is no evidence.
    evidence[:, np.nansum(targets, axis=0) < _LEAST_POSITIVES] = 0

    if taught is not None:
        evidence[np.ix_(_NAME <= _HIGH, taught)] = -np.inf

    prior = guess = _first_guess()
    for _ in range(20):
        posterior = softmax(evidence + np.log(prior)[:, None], axis=0)
        prior = posterior.sum(axis=1) + _PRIOR_CLASSES * guess
    is_useless = posterior[_NAME == 0].sum(axis=0) > 0.5
    # Such a class is left to its head, whose ranking a weight of 0 would erase.
    posterior[np.ix_((_NAME > 0) | (_HEAD == 0), is_useless)] = 0
    posterior[np.ix_((_NAME == 0) & (_HEAD[1] == _HEAD), is_useless)] += 1e-9
    posterior /= posterior.sum(axis=0)
    return Trust(_HEAD @ posterior, _NAME @ posterior, (posterior * biases).sum(axis=0))


def is_worthwhile(trust: Trust, head: np.ndarray, names: np.ndarray, states: np.ndarray) -> bool:
    """Whether the names repay a larger and slower model: many are trusted, or the mAP rises."""
    gain = mean_ap(trust.apply(head, names), states) - mean_ap(head, states)
    return bool(trust.is_high.mean() >= _LEAST_SHARE or gain >= _LEAST_GAIN)


def ranks_well(head: np.ndarray, names: np.ndarray, states: np.ndarray) -> np.ndarray:
    """bool [C]: whether a name alone is not far worse than the head, as far as the labels tell.

    A name that says nothing does little harm beside a head, so a few labels may leave it trusted.
    As a teacher it would call its class absent everywhere.
    """
    of_head, of_name = (average_precisions(each, states)["ap"] for each in (head, names))
    return ~(of_name < _LEAST_AP_SHARE * of_head)


def _first_guess() -> np.ndarray:
    """Mostly a good name with some help from the head, often the head alone, or else anything."""
    good = np.exp(-(((_HEAD - 0.35) / 0.3) ** 2 + ((_NAME - 1) / 0.4) ** 2) / 2)
    useless = (_NAME == 0) * np.exp(-(((_HEAD - 0.8) / 0.4) ** 2) / 2)
    return 0.6 * good / good.sum() + 0.3 * useless / useless.sum() + 0.1 / len(good)


def fit_bias(logits: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each class's best bias by Newton's method, and its log evidence by Laplace's."""
    known, targets = ~np.isnan(targets), np.nan_to_num(targets)
    bias, precision = np.zeros(logits.shape[1]), _BIAS_SPREAD**-2
    for _ in range(8):
        chance = expit(logits + bias) * known
        curvature = (chance * (1 - chance)).sum(axis=0) + precision
        bias -= (((chance - targets).sum(axis=0) + precision * bias) / curvature).clip(-2, 2)
    fit = (known * (targets * (logits + bias) - np.logaddexp(0, logits + bias))).sum(axis=0)
    return bias, fit - precision * bias**2 / 2 - np.log(curvature) / 2
