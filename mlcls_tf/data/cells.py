"""A weighted sample of each image's cells, on which a head with boxes trains more quickly.

The losses are means over an image's cells, and a priority sample (Duffield et al., 2007) has
weights that estimate such a mean. Cells in boxes are drawn more often, so that a small object is
rarely missed, and the rest are spread evenly.
"""

import math

import numpy as np
import tensorflow as tf

from mlcls_tf.data.inference import Tensors

_BOXED_SHARE = 0.5  # Of the chances in an image that has boxes. Its classes get equal parts.
SIDE = 8  # The root of how many cells are drawn.
LEAST_BOXED = 0.8  # Unless this share of the tags has boxes, a sample would miss small objects.
# Multiples of these, modulo 1, spread over a grid more evenly than random numbers (Roberts, 2018).
_DOWN, _ACROSS = 0.7548776662, 0.5698402910


def sampled(batch: Tensors, keys: tf.Tensor, side: int, seed: int) -> Tensors:
    """A batch of tokens and `targets.load`'s masks, with `side * side` cells of each image.

    The first token stays. The batch gains the cells' `weights` [N, side, side, 1].
    """
    tokens, count = batch["inputs"], side * side
    masks = tf.reshape(batch["masks"], [-1, tokens.shape[1] - 1, batch["masks"].shape[-1]])
    cells, weights = tf.numpy_function(
        lambda masks, keys: sample(chances(masks), count, keys, seed),
        [masks, keys],
        [tf.int64, tf.float32],
    )
    cells = tf.ensure_shape(cells, [None, count])
    inputs = tf.gather(tokens, tf.pad(cells + 1, [[0, 0], [1, 0]]), batch_dims=1)
    masks = tf.gather(masks, cells, batch_dims=1)
    return batch | {
        "inputs": inputs,
        "masks": tf.reshape(masks, [-1, side, side, masks.shape[-1]]),
        "weights": tf.reshape(weights, [-1, side, side, 1]),
    }


def chances(masks: np.ndarray) -> np.ndarray:
    """How much each cell [N, T] is worth drawing, from the classes' `masks` [N, T, C]."""
    covered = masks.clip(max=1)
    boxed = np.einsum("ntc,nc->nt", covered, 1 / covered.sum(axis=1).clip(min=1e-9))
    boxed /= boxed.sum(axis=1, keepdims=True).clip(min=1e-9)
    return _BOXED_SHARE * boxed + (1 - _BOXED_SHARE) / masks.shape[1]


def sample(
    chances: np.ndarray, count: int, keys: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Draws `count` cells of each image, which depend on its (example, draw) key alone.

    Returns:
        The cells [N, count], and float32 weights for them with a mean of 1 in each image.
    """
    down, across = np.divmod(np.arange(chances.shape[1]), math.isqrt(chances.shape[1]))
    shifts = np.array([np.random.default_rng([seed, *key]).random() for key in keys])
    priorities = chances / (1 - (shifts[:, None] + _DOWN * down + _ACROSS * across) % 1)
    best = np.argpartition(-priorities, count, axis=1)
    cells, bar = best[:, :count], np.take_along_axis(priorities, best[:, count, None], axis=1)
    weights = np.maximum(bar / np.take_along_axis(chances, cells, axis=1), 1)
    return cells, (weights / weights.mean(axis=1, keepdims=True)).astype(np.float32)
