"""Whether a run uses the class names. It is decided once, and kept when the run resumes."""

import contextlib
import json

import numpy as np

from mlcls_tf.encoders import hub, table
from mlcls_tf.encoders.features import Features
from mlcls_tf.jobs.preparation import Prepared
from mlcls_tf.jobs.run_folder import RunFolder
from mlcls_tf.metrics.missing_labels import needs_names
from mlcls_tf.runtime.precision import choose_runtime
from mlcls_tf.runtime.progress import Progress
from mlcls_tf.training.names import Names, names_folder, read_names
from tfrecords_tools.base import files
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.records.states import PRESENT

_FEW_IMAGES = 1000
_FEW_POSITIVES = 20  # For the median class.
_DOWNLOAD = "1.5 GB"


class NamesChoice:
    """The `get_names` of `teaching.learn`, for a run whose folder has been claimed.

    Attributes:
        predates_names: Whether the run was begun by a release that had no names and did not look
            for missing tags. It goes on as it began.
    """

    def __init__(
        self, ready: Prepared, run: RunFolder, features: Features, progress: Progress
    ) -> None:
        self._ready, self._features, self._progress = ready, features, progress
        self._file = run.names_choice
        self.predates_names = run.is_from_earlier_release()
        self._earlier: bool | None = False if self.predates_names else None
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            self._earlier = json.loads(self._file.read_bytes())["names"]

    def __call__(self, tags_are_missing: bool) -> Names | None:
        ready, cluster = self._ready, self._features.cluster
        with cluster.chief_first():
            choice = self._choose(tags_are_missing)
        cluster.require_same("choice of class names", str(choice))
        if cluster.is_chief and (choice or not self.predates_names):
            files.write_text(self._file, json.dumps({"names": choice}) + "\n")
        self._earlier = choice
        if not choice:
            return None
        plan, records = ready.taught_plan, ready.records
        rows = np.unique(np.concatenate([plan.train, plan.validation, plan.unlabelled]))
        with cluster.strategy.scope():
            runtime = choose_runtime(ready.config.precision)
        return read_names(
            records.classes, records.descriptions, self._features, rows, runtime, self._progress
        )

    def _choose(self, tags_are_missing: bool) -> bool | None:
        """None leaves the choice open, in case tags prove to be missing."""
        ready, say = self._ready, self._progress.say
        # These cannot go on without the names.
        needed = ready.config.names or not len(ready.plan.train)
        if not needed and False in (ready.config.names, self._earlier):
            return False
        if not (needed or self._earlier):
            if not ready.given.allows_names:
                return False
            reason = "Tags are missing" if tags_are_missing else reason_for_names(ready)
            if not reason:
                return None
            say(f"{reason}, so the class names will help. --nonames turns that off.")
        if not hub.cached_folder(table.NAMES_MODEL):
            say(f"Downloading {table.NAMES_MODEL}, which reads the class names: {_DOWNLOAD}, once.")
        try:
            names_folder()
        except UserError as error:
            if not len(ready.plan.train):
                raise UserError(f"{error} Without labels, training needs that model.") from error
            if needed or self._earlier:
                raise UserError(f"{error} Or pass --nonames, to go without it.") from error
            say(f"Going on without the class names; --names tries again. {error}")
            return False
        return True


def reason_for_names(ready: Prepared) -> str:
    """Why the labels need help, or "" if they seem not to."""
    plan = ready.taught_plan
    states = plan.examples.states[plan.train]
    if len(states) < _FEW_IMAGES or np.median((states == PRESENT).sum(0)) < _FEW_POSITIVES:
        return "The labels are few"
    if ready.config.unlabelled or len(plan.unlabelled) > len(states):
        return "There are unlabelled photos"
    return "Tags may be missing" if needs_names(states) else ""


def missing_labels_mode(ready: Prepared, predates_names: bool = False) -> str:
    """--missing_labels, with `absent` for `auto` where there is nothing to look for."""
    config = ready.config
    is_settled = ready.records.explicit_absence or config.class_loss == "softmax" or predates_names
    return "absent" if config.missing_labels == "auto" and is_settled else config.missing_labels
