"""From a model's logits to calibrated scores and labels."""

import dataclasses
import itertools
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mlcls_tf.metrics.calibration import fit_calibration, sigmoid
from mlcls_tf.metrics.exclusive import Group, one_of_each
from mlcls_tf.metrics.histogram import Histogram, positive_shares
from mlcls_tf.metrics.measures import columns, top_labels
from mlcls_tf.metrics.support import family_numbers
from mlcls_tf.metrics.thresholds import fit_thresholds
from tfrecords_tools.base.errors import UserError

NEVER = 2.0  # A threshold that no score reaches, and that JSON can hold.
CROSS_FIT_FOLDS = 5


@dataclasses.dataclass(frozen=True, eq=False)
class Decision:
    """A calibration and an operating point.

    Attributes:
        slope: float64 [C], above 0, so that calibration changes no class's ranking.
        bias: float64 [C].
        thresholds: float64 [C], on the scores.
        top_k: If set, each image gets this many labels and the thresholds are not used.
        groups: The classes that exclude each other. An image gets one label of each at most.
    """

    slope: np.ndarray
    bias: np.ndarray
    thresholds: np.ndarray
    top_k: int | None = None
    groups: tuple[Group, ...] = ()

    @classmethod
    def plain(cls, classes: int) -> "Decision":
        """The sigmoid of the logits, cut at a half."""
        return cls(np.ones(classes), np.zeros(classes), np.full(classes, 0.5))

    @classmethod
    def fit(
        cls, logits: np.ndarray, states: np.ndarray, chances: np.ndarray | None = None
    ) -> "Decision":
        """Fits on logits [N, C] of images that the weights did not train on, for macro F1.

        If the states [N, C] lack either positives or negatives, the result is `plain`.
        With `chances` [N, C], a cell counts as that share of a positive and the rest of a
        negative, whatever its state. Where its chance is NaN, its state stands.
        """
        shares = positive_shares(states, chances)
        if not ((shares > 0).any() and (shares < 1).any()):
            return cls.plain(states.shape[1])
        if np.isnan(logits.min()):
            raise UserError("The model's scores are NaN. Train again with a lower learning rate.")
        histogram = Histogram.of(logits, shares)
        slope, bias = fit_calibration(histogram)
        return cls(slope, bias, sigmoid(slope * fit_thresholds(histogram, slope) + bias))

    def scores(self, logits: np.ndarray) -> np.ndarray:
        """float64 [..., C], from 0 to 1. In float32, the highest scores would all round to 1."""
        values = np.multiply(logits, self.slope, dtype=np.float64)
        values += self.bias
        return sigmoid(values, out=values)

    def labels(self, scores: np.ndarray) -> np.ndarray:
        """bool [..., C], from the result of `scores`."""
        if self.top_k is None:
            return one_of_each(scores, scores >= self.thresholds, self.groups)
        allowed = one_of_each(scores, np.ones(scores.shape, bool), self.groups)
        return top_labels(np.where(allowed, scores, -1), self.top_k) & allowed

    def at(
        self,
        threshold: float | None = None,
        top_k: int | None = None,
        min_precision: float | None = None,
        logits: np.ndarray | None = None,
        states: np.ndarray | None = None,
        classes: Sequence[str] = (),
        chances: np.ndarray | None = None,
    ) -> "Decision":
        """The same calibration at another operating point, or at this one if none is given.

        Args:
            threshold: One threshold for every class.
            top_k: This many labels for every image.
            min_precision: Per class, the most recall with this precision on the held-out `logits`
                [N, C] and `states` [N, C]. A class that cannot reach it is never predicted.
            classes: The names with which to say so on stderr; by default, their numbers.
            chances: As for `fit`. A precision is then the one that they lead to expect.
        """
        asked = {"--threshold": threshold, "--top_k": top_k, "--min_precision": min_precision}
        given = [name for name, value in asked.items() if value is not None]
        if len(given) > 1:
            raise UserError(f"{' and '.join(given)} each choose the labels. Give only one of them.")
        count = len(self.slope)
        # Whoever sets a threshold wants no label below it, even if a group is then left empty.
        groups = tuple(group._replace(is_complete=False) for group in self.groups)
        if top_k is not None:
            if not 1 <= top_k <= count:
                raise UserError(
                    f"--top_k={top_k} must be from 1 to {count}, the number of classes."
                )
            return dataclasses.replace(self, top_k=top_k)
        if threshold is not None:
            if not 0 <= threshold <= 1:
                raise UserError(f"--threshold={threshold} must be from 0 to 1, such as 0.5.")
            return Decision(self.slope, self.bias, np.full(count, float(threshold)), None, groups)
        if min_precision is None:
            return self
        if not 0 < min_precision <= 1:
            raise UserError(f"--min_precision={min_precision} must be above 0 and at most 1.")
        if logits is None or states is None:
            raise UserError("--min_precision needs the model's validation scores. Use --threshold.")
        pairs = columns(self.scores(logits), positive_shares(states, chances))
        thresholds = np.array([_precise_threshold(*pair, min_precision) for pair in pairs])
        names = list(classes) or map(str, range(count))
        if never := list(itertools.compress(names, thresholds == NEVER)):
            print(
                f"These classes do not reach a precision of {min_precision} on the validation "
                f"images, and will never be predicted: {', '.join(never)}",
                file=sys.stderr,
            )
        return Decision(self.slope, self.bias, thresholds, None, groups)

    def to_json(self) -> dict[str, Any]:
        """Plain lists and numbers, for `json.dumps`."""
        values = {k: np.asarray(v).tolist() for k, v in vars(self).items() if k != "groups"}
        return values | (
            {"groups": [each._asdict() for each in self.groups]} if self.groups else {}
        )

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> "Decision":
        """The inverse of `to_json`."""
        slope, bias, thresholds = (
            np.array(values[k], float) for k in ("slope", "bias", "thresholds")
        )
        groups = tuple(
            Group(tuple(range(len(slope))[at] for at in each["columns"]), bool(each["is_complete"]))
            for each in values.get("groups", ())
        )
        return cls(slope, bias, thresholds, values["top_k"], groups)


def cross_fitted(
    logits: np.ndarray,
    states: np.ndarray,
    chances: np.ndarray | None = None,
    families: np.ndarray | None = None,
    groups: tuple[Group, ...] = (),
) -> tuple[np.ndarray, np.ndarray]:
    """Scores, float32 [N, C], and labels, bool [N, C], each row's from a fit on other rows.

    `chances` [N, C] are as for `Decision.fit`. Near copies, which share a number in `families` [N],
    are held out together. The `groups` are those of the model's decision.
    """
    scores, labels = np.empty(logits.shape, np.float32), np.empty(logits.shape, bool)
    family = family_numbers(len(logits), families)
    folds = np.random.default_rng(0).permutation(family.max() + 1)[family] % CROSS_FIT_FOLDS
    for fold in np.unique(folds):
        held = folds == fold
        decision = Decision.fit(
            logits[~held], states[~held], None if chances is None else chances[~held]
        )
        scores[held] = exact = decision.scores(logits[held])
        labels[held] = one_of_each(exact, decision.labels(exact), groups)
    return scores, labels


def _precise_threshold(scores: np.ndarray, shares: np.ndarray, precision: float) -> float:
    """Halfway from the lowest positive that keeps `precision` to the next score below it."""
    known = shares >= 0
    negated, ties, cells = np.unique(-scores[known], return_inverse=True, return_counts=True)
    hits = np.bincount(ties, shares[known])
    reached = -negated[(hits > 0) & (hits.cumsum() / cells.cumsum() >= precision)]
    if not len(reached):
        return NEVER
    below = scores[scores < reached[-1]].max(initial=0)
    return max((reached[-1] + below) / 2, np.nextafter(below, reached[-1]))
