"""How two models differ on the same images, and whether chance could explain it."""

import dataclasses
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from mlcls_tf.metrics import bootstrap, measures, support

FIGURES = ("ap", "f1")
_FALSE_ALARMS = 0.05  # How often equally good models may be called different.


class Answers(NamedTuple):
    """What one model says of N images and C classes.

    Attributes:
        logits: float [N, C], which rank the images.
        scores: float [N, C], calibrated.
        labels: bool [N, C], at the model's thresholds.
    """

    logits: np.ndarray
    scores: np.ndarray
    labels: np.ndarray


class Difference(NamedTuple):
    """A figure of both models, and an interval for the new one's less the old one's.

    Attributes:
        direction: 1 or -1 where the new model is clearly better or worse, and otherwise 0.
    """

    old: float
    new: float
    low: float
    high: float
    direction: int


@dataclasses.dataclass(frozen=True, eq=False)
class Paired:
    """The differences in each of `FIGURES`.

    Attributes:
        images: How many were compared.
        positives: int [C], how many of them have each class.
        overall: Those of the means over the judged classes, or nothing if there is no such class.
            The two intervals hold together 95% of the time, so each is one of 97.5%.
        classes: Those of each judged class, by its column, with 95% intervals. Their `direction`
            asks for more, as one of many intervals would otherwise exclude 0 by chance.
    """

    images: int
    positives: np.ndarray
    overall: dict[str, Difference]
    classes: dict[int, dict[str, Difference]]


def compare(
    old: Answers, new: Answers, states: np.ndarray, families: np.ndarray | None = None
) -> Paired:
    """Scores both models on the same resamples of the images, whose labels are `states` [N, C].

    Near copies, which share a number in `families` [N], are drawn together.
    """
    positives = measures.count(new.labels, states).positives
    judged = np.flatnonzero(support.judged(states, families))
    if not len(judged):
        return Paired(len(states), positives, {}, {})
    states, family = states[:, judged], support.family_numbers(len(states), families)
    weights = bootstrap.resampling_weights(family)
    before, after = (
        _figures(each.logits[:, judged], each.labels[:, judged], states, weights)
        for each in (old, new)
    )
    # Resampling sees little of how a few images vary, so their number sets the intervals' width.
    telling = np.minimum(*support.sides(states, family))
    telling_overall = min(bootstrap.telling_families(states, family), telling.sum())
    overall = {
        name: _difference(
            measures.class_mean(before[name]),
            measures.class_mean(after[name]),
            telling_overall,
            shown=len(FIGURES),
            tests=len(FIGURES),
        )
        for name in FIGURES
    }
    tests = len(FIGURES) * len(judged)
    classes = {
        int(column): {
            name: _difference(before[name][:, at], after[name][:, at], telling[at], 1, tests)
            for name in FIGURES
        }
        for at, column in enumerate(judged)
    }
    return Paired(len(states), positives, overall, classes)


def _figures(
    logits: np.ndarray, labels: np.ndarray, states: np.ndarray, weights: np.ndarray
) -> dict[str, np.ndarray]:
    """[1 + B, C] for each figure: first on the images as they are, then on each resample."""
    aps = bootstrap.weighted_aps(logits, states, weights)
    counts = measures.count(labels, states), bootstrap.weighted_counts(labels, states, weights)
    return {
        "ap": np.vstack([measures.average_precisions(logits, states)["ap"], aps]),
        "f1": np.vstack([measures.class_figures(each)["f1"] for each in counts]),
    }


def _difference(
    old: np.ndarray, new: np.ndarray, telling: int, shown: int, tests: int
) -> Difference:
    """A Student interval around the difference, with the resamples' standard deviation.

    Args:
        old: [1 + B], as `_figures` gives it. NaN where a resample has no positive.
        new: Likewise.
        telling: The number of independent images that the figure rests on.
        shown: The number of intervals that must hold together (Bonferroni's correction).
        tests: The same for `direction`.
    """
    change, spread = new[0] - old[0], np.nanstd(new[1:] - old[1:], ddof=1)
    freedom = min(telling, bootstrap.RESAMPLES) - 1

    def margin(intervals: int) -> float:
        tail = _FALSE_ALARMS / intervals / 2
        return max(stdtrit(freedom, 1 - tail) * spread, bootstrap.unseen_share(telling, tail))

    low, high = np.clip([change - margin(shown), change + margin(shown)], -1, 1).tolist()
    direction = int(np.sign(change)) if abs(change) > margin(tests) else 0
    return Difference(float(old[0]), float(new[0]), low, high, direction)
