"""Finds the missing tags among a plan's training and validation images.

Where those are different images they are judged apart, because they may have been tagged with
different care.
"""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from mlcls_tf.data.folds import assign_folds
from mlcls_tf.data.near_copies import declared_families
from mlcls_tf.data.splits import Plan
from mlcls_tf.metrics.missing_labels import Finding, diagnose, has_more_tags, has_one_tag_each
from mlcls_tf.training.fit import Fitted
from mlcls_tf.training.names import Names
from tfrecords_tools.records.states import PRESENT

_CHECK_FOLDS = 3


class Missing:
    """What is known so far of a plan's missing tags. It is true if any are missing.

    Attributes:
        chances: float32 [N, C] over the plan's examples, NaN where the label stands.
    """

    def __init__(self, mode: str, plan: Plan, ruled_out: np.ndarray | None = None) -> None:
        """`mode` is the value of --missing_labels, and the plan has the labels as given.

        The absences in `ruled_out`, bool [N, C], were stated outright, and always stand.
        """
        self._ruled_out = ruled_out
        self._mode, self._plan, self._states = mode, plan, plan.examples.states
        self._rows = [plan.validation] if plan.folds else [plan.train, plan.validation]
        self._findings = [Finding() for _ in self._rows]
        self._head = np.full(self._states.shape, np.nan, np.float32)
        self.chances = self._head.copy()
        self._is_checked = bool(plan.folds)  # Whether heads have held out the training images.

    def __bool__(self) -> bool:
        return any(self._findings)

    def of(self, rows: np.ndarray) -> np.ndarray | None:
        """The chances of some rows, or None if all their labels stand."""
        return None if np.isnan(self.chances[rows]).all() else self.chances[rows]

    def is_suspected(self, tunes_trunk: bool) -> bool:
        """Whether there is reason to `check` the training images, which takes two fits' time.

        One tag a photo is a reason only where a trunk trains, since it trains only once.
        Otherwise the validation images show first whether tags are missing.
        """
        if self._is_checked or self._mode == "absent" or self._findings[0]:
            return False
        return (
            self._mode == "unknown"
            or bool(self)
            or self._is_validation_fuller()
            or (tunes_trunk and has_one_tag_each(self._states[self._plan.train]))
        )

    def check(self, fit: Callable[[Plan, str], Fitted]) -> None:
        """Scores the training images out of fold. `fit` takes a prefix for its stages' names."""
        examples, rows, self._is_checked = self._plan.examples, self._plan.train, True
        own = examples.subset(rows)
        families = declared_families(own.groups, own.digests)
        if len(np.unique(families)) < 2:
            return
        folds = assign_folds(own.states, families, _CHECK_FOLDS, seed=0)
        for fold in np.unique(folds):
            held = folds == fold
            if (own.states[~held] == PRESENT).any():
                fitted = fit(Plan(examples, rows[~held], rows[held]), f"check{fold + 1}_")
                self._head[rows[held]] = fitted.held_out["cnn"]

    def judge(self, fitted: Fitted | None, names: Names | None) -> None:
        """Looks for missing tags with this evidence, and renews the chances.

        What was found earlier stands, since a head that has trained on mended labels is no
        independent witness.
        """
        if self._mode == "absent":
            return
        if fitted and fitted.held_out:
            self._head[self._plan.validation] = fitted.held_out["cnn"]
        for at, rows in enumerate(self._rows):
            states = self._states[rows]
            head, named = (
                None if each is None or np.isnan(each[rows]).any() else each[rows]
                for each in (self._head, names.logits if names else None)
            )
            finding = self._findings[at] or diagnose(self._mode, states, head, named)
            # Validation images are often too few to prove what the training images have shown.
            if at and self._findings[0].anywhere and not self._is_validation_fuller():
                finding = dataclasses.replace(finding, anywhere=True, mode=self._mode)
            chances = finding.chances(states, head, named)
            self._findings[at], self.chances[rows] = finding, np.nan if chances is None else chances
        if self._ruled_out is not None:
            self.chances[self._ruled_out] = np.nan

    def describe(self, classes: Sequence[str]) -> str:
        """What was found and what is done about it, or "" if there is nothing to say."""
        in_training, in_validation = (self.of(self._rows[at]) is not None for at in (0, -1))
        if in_training and in_validation:
            effect = "Training, calibration and thresholds allow for that."
        elif in_training:
            effect = "That is in the training images, and training allows for it."
        else:
            effect = (
                "That is in the validation images, and calibration and thresholds allow for it."
            )
        at = 0 if in_training else -1
        rows = self._rows[at] if self else np.concatenate(self._rows)
        return self._findings[at].describe(self._states[rows], self.of(rows), classes, effect)

    def _is_validation_fuller(self) -> bool:
        """Whether the validation images clearly have more tags than the training images."""
        return has_more_tags(self._states[self._plan.validation], self._states[self._plan.train])
