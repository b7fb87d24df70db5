"""How far the headline figures would move with another sample of images."""

import numpy as np
from scipy import sparse

from mlcls_tf.metrics import measures, support
from tfrecords_tools.records.states import ABSENT, PRESENT, UNKNOWN

RESAMPLES = 200
# Only this many of a class's highest negatives are resampled, and the rest always count once.
# Their share of the variance is slight, and the cost then does not grow with images times classes.
_HARD_NEGATIVES = 2000


def intervals(
    scores: np.ndarray,
    labels: np.ndarray,
    states: np.ndarray,
    figures: dict[str, float],
    families: np.ndarray | None = None,
) -> dict[str, tuple[float, float]]:
    """95% intervals of `map` and the three F1 in `figures`, from resampling whole images.

    Near copies, which share a number in `families` [N], are drawn together. Rare classes drop out
    of resamples and shift their mean, so the percentiles are moved to put their median on the
    figure itself.

    Resampling shows only the mistakes that the sample holds, so it would call a perfect score on
    five images certain. An interval therefore also allows for the largest share of new images that
    could differ from all of these without one having been drawn: about 3.7 / n of them.
    """
    family = support.family_numbers(len(states), families)
    weights, unseen = resampling_weights(family), unseen_share(telling_families(states, family))
    samples = measures.label_figures(weighted_counts(labels, states, weights))
    samples["map"] = measures.class_mean(weighted_aps(scores, states, weights))
    result = {}
    for name in ("map", "macro_f1", "micro_f1", "annotation_f1"):
        if len(defined := samples[name][~np.isnan(samples[name])]):
            low, middle, high = np.quantile(defined, [0.025, 0.5, 0.975])
            figure = figures[name]
            below = max(middle - low, unseen * figure)
            above = max(high - middle, unseen * (1 - figure))
            result[name] = max(figure - below, 0.0), min(figure + above, 1.0)
    return result


def resampling_weights(family: np.ndarray) -> np.ndarray:
    """float32 [N, B]: how often each resample draws each image, whose `family` [N] is from 0."""
    count, random = family.max() + 1, np.random.default_rng(0)
    weights = np.empty((len(family), RESAMPLES), np.float32)
    for column in weights.T:
        column[:] = np.bincount(random.integers(count, size=count), minlength=count)[family]
    return weights


def whole_then_resampled(family: np.ndarray) -> np.ndarray:
    """`resampling_weights` [N, 1 + B], after a first column that counts every image once."""
    return np.column_stack([np.ones(len(family), np.float32), resampling_weights(family)])


def telling_families(states: np.ndarray, family: np.ndarray) -> int:
    """How many families have a class or how many lack one, whichever is fewer."""
    return min(len(np.unique(family[(states == s).any(1)])) for s in (PRESENT, ABSENT))


def unseen_share(draws: int, chance: float = 0.025) -> float:
    """The share of all images that so many draws would all miss with the given chance."""
    return 1 - chance ** (1 / draws) if draws else 1


def weighted_counts(labels: np.ndarray, states: np.ndarray, weights: np.ndarray) -> measures.Counts:
    """Counts [B, C] with each image repeated as often as `weights` [N, B] says."""
    totals = np.zeros((3, weights.shape[1], states.shape[1]))
    for start in range(0, len(states), 4096):
        rows = slice(start, start + 4096)
        present = states[rows] == PRESENT
        cells = labels[rows] & present, labels[rows] & (states[rows] != UNKNOWN), present
        totals += [weights[rows].T @ each.astype(np.float32) for each in cells]
    return measures.Counts(*totals)


def weighted_aps(scores: np.ndarray, states: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`weighted_ap` [B, C] of every class."""
    return np.stack([weighted_ap(*each, weights) for each in measures.columns(scores, states)], -1)


def weighted_ap(scores: np.ndarray, states: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """One class's `ap` [B] with each image repeated as often as `weights` [N, B] says."""
    positives = np.flatnonzero(states == PRESENT)
    if not len(positives):
        return np.full(weights.shape[1], np.nan)
    cuts = np.unique(-scores[positives])
    negatives = np.flatnonzero((states == ABSENT) & (scores >= -cuts[-1]))
    if len(negatives) > _HARD_NEGATIVES:
        negatives = negatives[np.argpartition(-scores[negatives], _HARD_NEGATIVES)]
    hard, easy = negatives[:_HARD_NEGATIVES], negatives[_HARD_NEGATIVES:]

    def weight_at_cuts(rows: np.ndarray) -> np.ndarray:
        places = np.searchsorted(cuts, -scores[rows]), rows
        ones = np.ones(len(rows), np.float32)
        return sparse.csr_array((ones, places), shape=(len(cuts), len(scores))) @ weights

    gained = weight_at_cuts(positives)
    hits = gained.cumsum(0)
    passed = np.searchsorted(np.sort(-scores[easy]), cuts, side="right")[:, None]
    precision = measures.ratio(hits, hits + weight_at_cuts(hard).cumsum(0) + passed, 0)
    return measures.ratio((gained * precision).sum(0), hits[-1])
