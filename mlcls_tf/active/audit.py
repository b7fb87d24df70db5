"""An honest estimate of accuracy, from photos drawn at random. This needs only NumPy.

Photos that were chosen for being hard say little about the rest. So all the photos have one fixed
random order, and some of what a person labels is taken from its front. The longest run of answered
photos at the front is a random sample, whatever else was labelled and for whatever reason.
"""

import collections
import dataclasses
import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.special import betaincinv

from mlcls_tf.metrics import measures, support
from mlcls_tf.metrics.headline import headline
from mlcls_tf.metrics.wording import counted
from tfrecords_tools.records.states import UNKNOWN

LEAST_PHOTOS = 20

Figure = tuple[float, float, float]  # A value, and the ends of its 95% interval.


@dataclasses.dataclass(frozen=True)
class Estimate:
    """How good the proposals are on photos that nobody has labelled. None means too few to tell.

    Attributes:
        photos: The size of the random sample, in which near copies count as one.
        per_class: Each class's F1.
        map: The mean AP of the classes that have an F1.
        f1: Their macro F1.
    """

    photos: int
    per_class: tuple[Figure | None, ...]
    map: Figure | None = None
    f1: Figure | None = None

    @property
    def note(self) -> str:
        """One sentence on what the figures rest on, or on why there are none."""
        photos = f"{counted(self.photos, 'photo')} drawn at random"
        judged, classes = sum(map(bool, self.per_class)), len(self.per_class)
        if self.photos < LEAST_PHOTOS:
            return f"Too few answers to estimate accuracy: {photos}, of the {LEAST_PHOTOS} needed."
        if not judged:
            return (
                f"Too few answers to estimate accuracy: among the {photos}, no tag is on "
                f"{support.LEAST_IMAGES} and off {support.LEAST_IMAGES}."
            )
        return f"Estimated on {photos}, each scored without its own answer" + (
            f", for the {judged} of {classes} tags that they can judge."
            if judged < classes
            else "."
        )


def audit_order(photos: Sequence[Path], seed: int = 0) -> np.ndarray:
    """The rows in a random order, which stays the same if the folder moves or gains photos."""
    keys, namesakes = [b""] * len(photos), collections.Counter[str]()
    for row in sorted(range(len(photos)), key=lambda row: str(photos[row])):
        name = photos[row].name
        keys[row] = hashlib.sha256(ascii((seed, name, namesakes[name])).encode()).digest()
        namesakes[name] += 1
    return np.array(sorted(range(len(photos)), key=keys.__getitem__), int)


def sample_states(states: np.ndarray, asked: np.ndarray) -> np.ndarray:
    """The random sample, int8 [M, C], from the `states` and `asked` of rows in the audit's order.

    It has the first M rows. Each class is unknown from the first row on where it was not asked.
    """
    is_drawn = np.logical_and.accumulate(asked, axis=0)
    return np.where(is_drawn, states, np.int8(UNKNOWN))[is_drawn.any(axis=1)]


def estimate(
    scores: np.ndarray, labels: np.ndarray, states: np.ndarray, families: np.ndarray | None = None
) -> Estimate:
    """From the held-out `scores` and `labels` [M, C] of the random sample, and its `states`.

    Near copies, which share a number in `families` [M], count as one photo.
    """
    family, is_known = support.family_numbers(len(states), families), states != UNKNOWN
    photos = len(np.unique(family[is_known.any(axis=1)]))
    distinct = np.array([len(np.unique(family[known])) for known in is_known.T])
    judged = support.judged(states, family) & (distinct >= LEAST_PHOTOS)
    hits, predicted, positives = measures.count(labels, states)
    counts = np.array([hits, predicted + positives - 2 * hits], float)
    counts *= measures.ratio(support.sides(states, family)[0], positives, 1)
    per_class = tuple(
        _f1(*own) if is_judged else None for is_judged, own in zip(judged, counts.T, strict=True)
    )
    if not (figures := headline(scores, labels, states, family, judged)):
        return Estimate(photos, per_class)

    def figure(name: str) -> Figure:
        low, high = figures["intervals"][name]
        return float(figures[name]), float(low), float(high)

    return Estimate(photos, per_class, figure("map"), figure("macro_f1"))


def _f1(hits: float, mistakes: float) -> Figure:
    """F1 is 2J / (1 + J), where J is the share of hits, which gets Jeffreys's interval."""
    share = hits / (hits + mistakes)
    low, high = betaincinv(hits + 0.5, mistakes + 0.5, [0.025, 0.975])
    value, low, high = (float(2 * j / (1 + j)) for j in (share, min(low, share), max(high, share)))
    return value, low, high
