"""The class names' scores on a pool of photos that grows while it is being encoded."""

import numpy as np

from mlcls_tf.active.blend import Named
from mlcls_tf.active.pool import CHUNK, Pool, read
from mlcls_tf.heads.names import NameScores
from mlcls_tf.training.names import threshold_shift


class Naming:
    """Scores each photo once. The pool's last encoder must give SigLIP's windows."""

    def __init__(self, scores: NameScores, pool: Pool) -> None:
        self._scores, self._pool = scores, pool
        shape = len(pool.encoded), scores.rivals.shape[1]
        self._named = Named(np.zeros(shape, np.float32), np.zeros(shape, np.float32))
        self._is_scored = np.zeros(len(pool.encoded), bool)

    def named(self, encoded: np.ndarray) -> Named:
        """The scores of all the photos, which mean nothing outside the `encoded` [N] ones."""
        new = np.flatnonzero(encoded & ~self._is_scored)
        for start in range(0, len(new), CHUNK):
            rows = new[start : start + CHUNK]
            found = self._scores(self._windows(rows))
            self._named.logits[rows], self._named.alone[rows] = found["logits"], found["alone"]
            self._is_scored[rows] = True
        shift = threshold_shift(*self._named.rows(encoded)) if encoded.any() else np.float32(0)
        return Named(self._named.logits + shift, self._named.alone)

    def evidence(self, row: int) -> np.ndarray:
        """[H, W, C]: the logits of a photo's smallest windows, less those of the whole photo."""
        found = self._scores(self._windows(np.array([row])))
        return (found["evidence"] - found["logits"]).numpy()[0]

    def _windows(self, rows: np.ndarray) -> np.ndarray:
        return read(self._pool.features, -1, rows).astype(np.float32)
