"""A model's answers on some labelled images, from weights that did not train on them."""

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from mlcls_tf.data import near_copies
from mlcls_tf.jobs.evaluation import FOLDER_NAME, LOGITS_NAME
from mlcls_tf.metrics.decision import cross_fitted
from mlcls_tf.metrics.paired import Answers
from mlcls_tf.model.folder import StoredModel
from mlcls_tf.runtime import arrays
from tfrecords_tools.reading import Examples


class HeldOut:
    """Finds an image's logits among the validation scores, in an evaluation, or by computing them.

    Images are known by their digests, so they may have been renamed, moved or labelled again.

    Args:
        stored: The model.
        examples: The images.
        cache_dir: Where the signatures that find near copies are kept.
        by_group: Whether the names of groups mean what they did in the model's training.
    """

    def __init__(
        self, stored: StoredModel, examples: Examples, cache_dir: Path, by_group: bool
    ) -> None:
        self.stored, self._examples = stored, examples
        self._cache_dir, self._by_group, self._seen = cache_dir, by_group, stored.seen
        self._is_trained = np.array([each in self._seen.digests for each in examples.digests])
        self._logits = np.full((len(examples), len(stored.classes)), np.nan, np.float32)
        for path in sorted(stored.model_dir.glob(f"{FOLDER_NAME}/[!.]*/{LOGITS_NAME}")):
            with contextlib.suppress(arrays.DamagedFileError, LookupError, ValueError):
                found = arrays.load(path)
                self._take(found["digests"], found["logits"])
        history = stored.history
        fitted = history.get("fitted", np.array([], "S"))
        self._validation_row = self._take(fitted, history[stored.output])

    @property
    def is_scored(self) -> np.ndarray:
        """bool [N]: the images whose logits need not be computed."""
        return ~np.isnan(self._logits[:, 0])

    def fair(self, rows: np.ndarray) -> np.ndarray:
        """Those `rows` that can be scored by weights that saw neither them nor their relatives."""
        rows = rows[(self._validation_row[rows] >= 0) | ~self._is_trained[rows]]
        if not len(rows):
            return rows
        if self._seen.signatures is None:
            return rows[~self._has_trained_relative(rows)]
        others = rows[self._validation_row[rows] < 0]
        if not len(others):
            return rows
        asked = self._examples.subset(others)
        signatures = near_copies.signatures(asked, self._cache_dir)
        return np.setdiff1d(rows, others[self._seen.related(asked, signatures, self._by_group)])

    def complete(self, rows: np.ndarray, score: Callable[[np.ndarray], np.ndarray]) -> None:
        """Calls `score` for the logits of those `rows` that have none stored."""
        if len(missing := rows[~self.is_scored[rows]]):
            self._logits[missing] = score(missing)

    def answers(self, rows: np.ndarray, columns: np.ndarray, families: np.ndarray) -> Answers:
        """For some fair and scored `rows` [R], with their `families` [R], and some classes.

        An image that fitted the thresholds is judged by a fit on the others, as in an evaluation.
        """
        history, decision = self.stored.history, self.stored.decision()
        logits, places = self._logits[rows], self._validation_row[rows]
        scores = decision.scores(logits)
        labels = decision.labels(scores)
        if (is_fitted := places >= 0).any():
            places, held_out = places[is_fitted], history[self.stored.output]
            family = -1 - np.arange(len(held_out))
            family[places] = families[is_fitted]
            chances = history.get("chances")
            found = cross_fitted(held_out, history["states"], chances, family, decision.groups)
            scores[is_fitted], labels[is_fitted] = (each[places] for each in found)
        return Answers(logits[:, columns], scores[:, columns], labels[:, columns])

    def _take(self, digests: np.ndarray, logits: np.ndarray) -> np.ndarray:
        """Copies the logits of our images. Returns each one's row among the `digests`, or -1."""
        places = _places(self._examples.digests, digests.astype(str).tolist())
        self._logits[places >= 0] = logits[places[places >= 0]]
        return places

    def _has_trained_relative(self, rows: np.ndarray) -> np.ndarray:
        """bool [R], for a model of an earlier release, which did not look for near copies.

        It kept only the digests of what it trained on, so those images are looked up here. Its
        folds did keep groups together.
        """
        both = np.union1d(rows, np.flatnonzero(self._is_trained))
        examples, is_trained = self._examples.subset(both), self._is_trained[both]
        signatures = near_copies.signatures(examples, self._cache_dir)
        family = near_copies.families(signatures, examples.groups, examples.digests)
        declared = near_copies.declared_families(examples.groups, examples.digests)
        _, firsts = np.unique(declared[is_trained], return_index=True)
        trained_groups = np.bincount(family[is_trained][firsts], minlength=len(both))
        return (trained_groups[family] > is_trained)[np.searchsorted(both, rows)]


def _places(wanted: Sequence[str], among: Sequence[str]) -> np.ndarray:
    place = {digest: at for at, digest in enumerate(among)}
    return np.array([place.get(digest, -1) for digest in wanted], int)
