"""Blends a linear probe with the class names and calibrates it, as is done for a trained head."""

import dataclasses
from typing import NamedTuple

import numpy as np

from mlcls_tf.heads.names import SOMETHING, limited
from mlcls_tf.metrics.decision import Decision
from mlcls_tf.metrics.histogram import positive_shares
from mlcls_tf.metrics.support import judged
from mlcls_tf.training.blending import ceilings, without_labels
from mlcls_tf.training.trust import Trust, fit_trust

# Until the labels can calibrate the probe, its 0 and 1 are taken as these logits, - and +.
_FIRST_LOGIT = 4.0


class Named(NamedTuple):
    """The `logits` and `alone` [N, C] of `NameScores`, the former with a threshold of 0."""

    logits: np.ndarray
    alone: np.ndarray

    def rows(self, rows: np.ndarray) -> "Named":
        return Named(self.logits[rows], self.alone[rows])


@dataclasses.dataclass(frozen=True, eq=False)
class Blend:
    """From the probe's predictions and the names' scores to logits, scores and labels.

    Attributes:
        trust: The weights of the probe's predictions and of the names' logits.
        ceiling: [C], as in a `NamedHead`.
        decision: The calibration and the thresholds.
    """

    trust: Trust
    ceiling: np.ndarray
    decision: Decision

    @classmethod
    def fit(cls, predicted: np.ndarray, named: Named | None, states: np.ndarray) -> "Blend":
        """From the probe's held-out predictions [N, C], and the same rows' names and states."""
        classes, targets = states.shape[1], positive_shares(states)
        is_enough, ones = judged(states).any(), np.ones(classes)
        line = Decision(2 * _FIRST_LOGIT * ones, -_FIRST_LOGIT * ones, ones / 2)
        if is_enough:
            line = Decision.fit(predicted, states)
        head = predicted * line.slope + line.bias
        if not named:
            trust = Trust(ones, 0 * ones, 0 * ones)
        elif (targets > 0).any():
            trust = fit_trust(head, named.logits, targets)
            # The probe knows nothing of a class that it has not seen, such as a new one.
            unseen, alone = ~(targets > 0).any(axis=0), without_labels(classes, 0)
            unseen &= (trust.name > 0) | np.isnan(targets).all(axis=0)
            trust = Trust(*(np.where(unseen, *pair) for pair in zip(alone, trust, strict=True)))
        else:
            trust = without_labels(classes, 0)
        trust = Trust(trust.head * line.slope, trust.name, trust.bias + trust.head * line.bias)

        decision = Decision.plain(classes)
        if is_enough:
            decision = Decision.fit(trust.apply(predicted, _logits_of(named)), states)
        sees = named.alone.max(axis=1) > SOMETHING if named else np.ones(len(states), bool)
        return cls(trust, ceilings(states, sees, trust, decision), decision)

    def scores(self, predicted: np.ndarray, named: Named | None) -> np.ndarray:
        """float64 [N, C], calibrated."""
        logits = self.trust.apply(predicted, _logits_of(named)).astype(np.float32)
        if named:
            logits = np.asarray(limited(logits, named.alone, self.ceiling.astype(np.float32)))
        return self.decision.scores(logits)


def _logits_of(named: Named | None) -> np.ndarray:
    return named.logits if named else np.zeros(1)
