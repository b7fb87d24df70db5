"""A stratified sample of each image's cells, for a head that has no boxes to draw them by.

An image's cells are grouped by likeness, and each step draws one cell of each group, weighted by
the group's size. A small object is unlike its surroundings, so it has groups of its own, while a
wall or a sky has few.
"""

import numpy as np
import tensorflow as tf

from mlcls_tf.data import cells
from mlcls_tf.data.inference import Tensors

_SHARE = 4 / 9  # Of the grid's side, which gives about a fifth of the cells.


class Strata:
    """Samples batches of tokens on a `grid` of that side, and remembers each image's groups."""

    def __init__(self, grid: int, seed: int) -> None:
        self._side, self._seed = max(round(_SHARE * grid), cells.SIDE), seed
        self._groups: dict[tuple[int, int], np.ndarray] = {}

    def sampled(self, batch: Tensors, keys: tf.Tensor, mirrored: tf.Tensor) -> Tensors:
        """As `cells.sampled`, without masks. `mirrored` [N] is 1 for a mirror image's tokens."""
        tokens, side = batch["inputs"], self._side
        inputs, weights = tf.numpy_function(
            self._draw, [tokens, keys, mirrored], [tokens.dtype, tf.float32]
        )
        return batch | {
            "inputs": tf.ensure_shape(inputs, [None, 1 + side**2, tokens.shape[2]]),
            "weights": tf.reshape(weights, [-1, side, side, 1]),
        }

    def _draw(
        self, tokens: np.ndarray, keys: np.ndarray, mirrored: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        count = self._side**2
        drawn = np.zeros((len(tokens), 1 + count), int)
        sizes = np.zeros((len(tokens), count), np.float32)
        for at, (row, draw) in enumerate(keys.tolist()):
            if (image := (row, int(mirrored[at]))) not in self._groups:
                self._groups[image] = group(tokens[at, 1:], count)
            groups = self._groups[image]
            luck = np.random.default_rng([self._seed, row, draw]).random(len(groups))
            sizes[at] = counts = np.bincount(groups)
            drawn[at, 1:] = 1 + np.argsort(groups + luck)[counts.cumsum() - 1]
        return tokens[np.arange(len(tokens))[:, None], drawn], sizes * count / (tokens.shape[1] - 1)


def group(tokens: np.ndarray, count: int) -> np.ndarray:
    """int16 [T]: which of `count` groups each of an image's `tokens` [T, D] is in. None is empty.

    Each group's centre is the token that is least like the centres before it (Gonzalez, 1985).
    """
    points = tokens.astype(np.float32)
    points /= np.linalg.norm(points, axis=1, keepdims=True).clip(min=1e-9)
    likeness = points @ points.T
    np.fill_diagonal(likeness, np.inf)  # A centre stays in its own group, even among equal tokens.
    centres, nearest = [0], likeness[0]
    while len(centres) < count:
        centres.append(int(nearest.argmin()))
        nearest = np.maximum(nearest, likeness[centres[-1]])
    return likeness[centres].argmax(axis=0).astype(np.int16)
