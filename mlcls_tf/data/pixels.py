"""Loaders that make batches from records.

A loader takes keys, int64 [N, 2] rows of (example, draw), and returns tensors. The draw seeds the
random crop, or says whether to mirror the image. So a batch depends on its keys alone, and a
resumed run, or one on more replicas, sees the same data.
"""

import numpy as np
import tensorflow as tf

from mlcls_tf.data import augmentation, preprocessing, targets
from mlcls_tf.data.inference import Loader, Tensors
from tfrecords_tools.reading import Examples
from tfrecords_tools.records.states import PRESENT


def whole_images(examples: Examples, size: int, least_side: int = 0) -> Loader:
    """Loads `inputs` [N, size, size, 3] as serving does, mirrored where the draw is odd."""

    def load_one(pair: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
        image = preprocessing.prepare(pair[0], size, least_side)
        return tf.cond(pair[1] % 2 == 1, lambda: tf.reverse(image, [1]), lambda: image)

    def load(keys: tf.Tensor) -> Tensors:
        pairs, image = (_files(examples, keys), keys[:, 1]), tf.TensorSpec([size, size, 3])
        return {"inputs": tf.map_fn(load_one, pairs, fn_output_signature=image)}

    return load


def augmented(
    examples: Examples,
    size: int,
    grid: int | None,
    min_area: float,
    flips: bool,
    seed: int,
    turns: bool = False,
    least_side: int = 0,
) -> Loader:
    """Loads random crops for training: `inputs` [N, size, size, 3], and their `targets.load`."""
    bare_tags = examples.states == PRESENT
    for tags, boxes in zip(bare_tags, examples.boxes, strict=True):
        tags[boxes[:, 0].astype(int)] = False
    min_areas = np.where(bare_tags.any(axis=1), max(min_area, augmentation.MILD_CROP), min_area)

    def choose(rows: np.ndarray, draws: np.ndarray) -> np.ndarray:
        crops = augmentation.random_crops(draws, min_areas[rows], flips, turns)
        return augmentation.snapped(crops, examples.sizes[rows])

    def load_one(pair: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
        image = preprocessing.decode(pair[0], round(max(size, least_side) / min_area**0.5))
        return preprocessing.resize(augmentation.cut_out(image, pair[1]), size)

    def load(keys: tf.Tensor) -> Tensors:
        draws = tf.map_fn(
            lambda key: tf.random.stateless_uniform([5], key),
            keys + tf.constant([0, seed << 20], tf.int64),
            fn_output_signature=tf.TensorSpec([5]),
        )
        crops = tf.numpy_function(choose, [keys[:, 0], draws], tf.float32)
        pairs = _files(examples, keys), tf.ensure_shape(crops, [None, 5])
        images = tf.map_fn(load_one, pairs, fn_output_signature=tf.TensorSpec([size, size, 3]))
        return {"inputs": images, **targets.load(examples, keys[:, 0], crops, grid)}

    return load


def _files(examples: Examples, keys: tf.Tensor) -> tf.Tensor:
    """The stored images, string [N]."""

    def read(rows: np.ndarray) -> np.ndarray:
        return np.array([examples.image(row) for row in rows], object)

    return tf.ensure_shape(tf.numpy_function(read, [keys[:, 0]], tf.string), [None])
