"""The quick model, which stands in for a trained one: a linear probe and its blend."""

import dataclasses
import math

import numpy as np

from mlcls_tf.active.blend import Blend, Named
from mlcls_tf.active.pool import Pool, read
from mlcls_tf.active.probe import Probe, fit_probe
from mlcls_tf.active.space import Space
from mlcls_tf.data import near_copies
from mlcls_tf.metrics.histogram import positive_shares
from tfrecords_tools.records.states import ABSENT, PRESENT, UNKNOWN

_MOST_LABELLED = 2000  # The probe's time grows with the cube of this.
_FOLDS = 4
_PRESUMED = 16  # How many photos are presumed to lack a class that has few ordinary negatives.


@dataclasses.dataclass(frozen=True, eq=False)
class QuickModel:
    """Scores the photos of a pool.

    Attributes:
        pool: The photos.
        space: Where the probe works.
        named: The names' scores on all the photos, if the names are used.
        taught: The M rows that it learnt from.
        states: int8 [M, C], what it learnt.
        families: int [M], which numbers the near copies among them.
        probe: Predicts the states from the vectors.
        blend: Turns that and the names into scores.
    """

    pool: Pool
    space: Space
    named: Named | None
    taught: np.ndarray
    states: np.ndarray
    families: np.ndarray
    probe: Probe
    blend: Blend

    @classmethod
    def fit(
        cls,
        pool: Pool,
        rows: np.ndarray,
        named: Named | None,
        states: np.ndarray,
        sample: np.ndarray,
    ) -> "QuickModel":
        """Learns the `states` [N, C] of the encoded `rows`, which are in a random order.

        A person who goes through a class's likeliest photos gives it many positives, and no
        negatives but look-alikes. A model of those would tag everything. So where the states of
        the random `sample` have too few answers for such a class, the less likely half of a few
        unanswered photos is presumed to lack it.
        """
        model = cls._of_states(pool, rows, named, states)
        positives, known = (states == PRESENT).sum(axis=0), (states != UNKNOWN).sum(axis=0)
        is_lopsided = (positives >= np.maximum(known / 3, 4)) & (
            (sample != UNKNOWN).sum(axis=0) < known / 8
        )
        presumed = states.copy()
        for column in np.flatnonzero(is_lopsided):
            some = rows[states[rows, column] == UNKNOWN][-2 * _PRESUMED :]
            by_score = np.argsort(model.scores(some)[:, column], kind="stable")
            presumed[some[by_score[: len(some) // 2]], column] = ABSENT
        if np.array_equal(presumed, states):
            return model
        return cls._of_states(pool, rows, named, presumed)

    @classmethod
    def _of_states(
        cls, pool: Pool, rows: np.ndarray, named: Named | None, states: np.ndarray
    ) -> "QuickModel":
        space, taught = Space.of(pool.vectors, rows, pool.widths), _teaching_rows(rows, states)
        points, states = space(pool.vectors[taught]), states[taught]
        if len(taught):
            digests = [pool.files.examples.digests[row] for row in taught]
            signatures = pool.files.signatures[taught]
            families = near_copies.families(signatures, [""] * len(taught), digests)
            probe = fit_probe(points, positive_shares(states), families)
        else:
            families, weights = taught, np.zeros((points.shape[1], states.shape[1]), np.float32)
            probe = Probe(weights, weights[0], weights[:0])
        blend = Blend.fit(probe.held_out, named and named.rows(taught), states)
        return cls(pool, space, named, taught, states, families, probe, blend)

    def scores(self, rows: np.ndarray) -> np.ndarray:
        """[len(rows), C], calibrated."""
        predicted = self.space(self.pool.vectors[rows]) @ self.probe.weights + self.probe.bias
        return self.blend.scores(predicted, self._named(rows))

    def held_out(self) -> np.ndarray:
        """[M, C]: each known state's score by a probe that was fitted without its family."""
        return self.blend.scores(self.probe.held_out, self._named(self.taught))

    def places(self, rows: np.ndarray) -> np.ndarray:
        """The positions of some rows in `taught`."""
        by_row = np.argsort(self.taught)
        return by_row[np.searchsorted(self.taught, rows, sorter=by_row)]

    def cross_fitted(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Scores and labels for some of the taught `rows`, each by a blend fitted without it."""
        places = self.places(rows)
        folds, drawn = np.full(len(self.taught), -1), np.unique(self.families[places])
        folds[drawn] = np.arange(len(drawn)) % _FOLDS
        predicted, states = self.probe.held_out, self.states
        scores, labels = np.zeros(states.shape), np.zeros(states.shape, bool)
        for fold in np.unique(folds[drawn]):
            held = folds[self.families] == fold
            blend = Blend.fit(predicted[~held], self._named(self.taught[~held]), states[~held])
            scores[held] = blend.scores(predicted[held], self._named(self.taught[held]))
            labels[held] = blend.decision.labels(scores[held])
        return scores[places], labels[places]

    def evidence(self, row: int) -> np.ndarray:
        """[H, W, C]: what each cell of the first encoder adds to the logits, up to a constant."""
        # The second part of a vector is the mean of those cells.
        part = slice(self.pool.widths[0], 2 * self.pool.widths[0])
        weights = self.space.gain[part, None] * self.probe.weights[part]
        cells = read(self.pool.features, 0, [row])[0, 1:].astype(np.float32) @ weights
        side = math.isqrt(len(cells))
        return cells.reshape(side, side, -1) * self.blend.trust.head

    def _named(self, rows: np.ndarray) -> Named | None:
        return self.named and self.named.rows(rows)


def _teaching_rows(rows: np.ndarray, states: np.ndarray) -> np.ndarray:
    """Those of `rows` that have labels, in their order.

    Of too many, half the places go to the first and the rest to those with the rarest classes.
    """
    rows = rows[(states[rows] != UNKNOWN).any(axis=1)]
    present = states[rows] == PRESENT
    turns = np.where(present, present.cumsum(axis=0), len(rows)).min(axis=1)
    turns[: _MOST_LABELLED // 2] = 0
    return rows[np.sort(np.argsort(turns, kind="stable")[:_MOST_LABELLED])]
