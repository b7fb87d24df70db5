"""Learns from a person's answers in about a second, while the photos are still being encoded."""

import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf
from scipy.special import expit, logit, logsumexp

from mlcls_tf.active import audit
from mlcls_tf.active.distinct import Distinct
from mlcls_tf.active.encoding import Encoding
from mlcls_tf.active.naming import Naming
from mlcls_tf.active.pool import Pool
from mlcls_tf.active.proposals import Proposals
from mlcls_tf.active.quick import QuickModel
from mlcls_tf.runtime.progress import Progress
from mlcls_tf.training.names import name_scores
from tfrecords_tools.records.states import PRESENT, UNKNOWN

_BLOCK = 2048


class Learner(Encoding):
    """Photos and classes. `start` encodes the photos, and `learn` makes proposals for them.

    A row is a position in `photos`. The features go to the cache in which `train` looks for them.

    Attributes:
        order: The rows in the order in which they are drawn at random; see `audit`.
    """

    def __init__(
        self,
        photos: Sequence[Path],
        classes: Mapping[str, str],
        cache_dir: Path,
        say: Callable[[str], object] = print,
    ) -> None:
        """`classes` has each name's description or ""."""
        self.order = audit.audit_order(photos)
        super().__init__(photos, self.order, cache_dir, say)
        self._classes, self._learning = dict(classes), threading.Lock()
        self._naming: Naming | None = None

    def set_classes(self, classes: Mapping[str, str]) -> None:
        """After classes were added, renamed or merged. The next `learn` reads the new names."""
        with self._learning:
            if list(classes.items()) != list(self._classes.items()):
                self._classes, self._naming = dict(classes), None

    def learn(self, states: np.ndarray, asked: np.ndarray | None = None) -> Proposals:
        """Proposals for the photos that are encoded, after waiting for the first of them.

        Args:
            states: int8 [N, C], the labels so far.
            asked: bool [N, C], the cells that were answered with "not sure" or skipped. Those that
                are known count as asked anyway.
        """
        self.wait(1)
        with self._learning:
            pool, encoded, states = self.pool, self.encoded, np.array(states, np.int8)
            self._files.check_any_readable()
            if not (pool and encoded.any()):
                raise RuntimeError("the learner was closed before it had encoded a photo")
            if states.shape != (shape := (len(encoded), len(self._classes))) or not shape[1]:
                raise ValueError(f"the states are {states.shape}, for photos and classes {shape}")
            asked = (states != UNKNOWN) | (False if asked is None else asked)
            if self.uses_names and not self._naming:
                names = list(self._classes), self._classes, pool.features.encoders[-1].runtime
                self._naming = Naming(name_scores(*names, self._cache_dir, Progress()), pool)
            return self._propose(pool, encoded, states, asked)

    def _propose(
        self, pool: Pool, encoded: np.ndarray, states: np.ndarray, asked: np.ndarray
    ) -> Proposals:
        named = self._naming.named(encoded) if self._naming else None
        rows, drawn = self.order[encoded[self.order]], self._drawn(pool, encoded, asked)
        sample = audit.sample_states(states[drawn], asked[drawn])
        model = QuickModel.fit(pool, rows, named, states, sample)

        scores = np.full(states.shape, np.nan, np.float32)
        for block in np.array_split(rows, -(-len(rows) // _BLOCK)):
            scores[block] = model.scores(block)
        held_out, taught = scores.copy(), model.taught
        held_out[taught] = np.where(states[taught] == UNKNOWN, scores[taught], model.held_out())

        is_taught = np.isin(drawn[: len(sample)], taught)
        drawn, sample = drawn[: len(sample)][is_taught], sample[is_taught]
        families = model.families[model.places(drawn)]
        estimate = audit.Estimate(len(np.unique(families)), (None,) * states.shape[1])
        if estimate.photos >= audit.LEAST_PHOTOS:
            estimate = audit.estimate(*model.cross_fitted(drawn), sample, families)

        maps = functools.partial(_maps, model, self._naming, scores)
        positives, thresholds = (states == PRESENT).sum(axis=0), model.blend.decision.thresholds
        chooser = pool, self.order, encoded, scores, asked, positives, pool.vectors[:0]
        return Proposals(*chooser, tuple(self._classes), held_out, thresholds, estimate, maps)

    def _drawn(self, pool: Pool, encoded: np.ndarray, asked: np.ndarray) -> np.ndarray:
        """The photos at the front of the audit's order that have answers.

        Photos that `Proposals.next` does not offer are passed over: those that cannot be read, and
        near copies of photos with answers.
        """
        files, is_begun = pool.files, asked.any(axis=1) & encoded
        rows = self.order[~np.isin(self.order, list(files.problems))]
        distinct = Distinct(files.examples.digests, files.signatures, np.flatnonzero(is_begun))
        others, start, size = np.flatnonzero(~is_begun[rows]), 0, 8
        while len(places := others[start : start + size]):
            is_passed = encoded[rows[places]] & distinct.are_repeats(rows[places])
            if not is_passed.all():
                rows = rows[: places[is_passed.argmin()]]
                break
            start, size = start + size, 4 * size
        return rows[is_begun[rows]]


def _maps(model: QuickModel, naming: Naming | None, scores: np.ndarray, row: int) -> np.ndarray:
    """Spreads a photo's logits over its cells, by what each cell adds to the probe and the names.

    As in a trained head, the log-mean-exp of a class's cells is its logit.
    """
    cells = model.evidence(row)
    if naming:
        seen = tf.image.resize(naming.evidence(row), cells.shape[:2]).numpy()
        cells += seen * model.blend.trust.name
    cells -= logsumexp(cells, axis=(0, 1)) - 2 * np.log(len(cells))
    return expit(cells + logit(scores[row].clip(1e-6, 1 - 1e-6))).astype(np.float32)
