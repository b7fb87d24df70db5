"""Loaders that make batches from records.

A loader takes keys, int64 [N, 2] rows of (example, draw), and returns tensors. The draw numbers
the random view, or picks the cached one, so a batch depends on its keys alone: that is what makes
a resumed run, or one on more replicas, see the same data.
"""

import numpy as np
import tensorflow as tf

from mlcls_tf.data import augmentation, preprocessing
from mlcls_tf.data.inference import Loader, Tensors
from tfrecords_tools import records
from tfrecords_tools.annotated import PRESENT
from tfrecords_tools.reading import Examples


def whole_images(examples: Examples, size: int) -> Loader:
    """Loads `inputs` [N, size, size, 3] as serving does, mirrored where the draw is odd."""

    def load(keys: tf.Tensor) -> Tensors:
        files = tf.map_fn(
            lambda key: read(examples, key[0])["image"], keys, fn_output_signature=tf.string
        )
        images = preprocessing.preprocess(files, size)
        return {
            "inputs": tf.where(
                keys[:, 1, None, None, None] % 2 == 1, tf.reverse(images, [2]), images
            )
        }

    return load


def augmented(
    examples: Examples, size: int, grid: int | None, min_area: float, flips: bool, seed: int
) -> Loader:
    """Loads random views for training.

    Returns:
        A loader of `inputs` [N, size, size, 3] and `states` [N, C]. With a `grid`, also of `masks`
        [N, grid, grid, C] and `boxed`, bool [N, C], which says where a class has a mask.
    """
    classes = examples.states.shape[1]
    signature = {
        "inputs": tf.TensorSpec([size, size, 3]),
        "states": tf.TensorSpec([classes], tf.int32),
    }
    if grid:
        signature |= {
            "masks": tf.TensorSpec([grid, grid, classes]),
            "boxed": tf.TensorSpec([classes], tf.bool),
        }

    def load_one(key: tf.Tensor) -> Tensors:
        record = read(examples, key[0])
        slots = record["mask_classes"][:, None]
        boxed = tf.scatter_nd(slots, tf.ones_like(slots[:, 0]), [classes]) > 0
        has_bare_tags = tf.reduce_any((record["states"] == PRESENT) & ~boxed)
        area = tf.where(has_bare_tags, max(min_area, augmentation.MILD_CROP), min_area)
        view = augmentation.random_view(key + tf.constant([0, seed << 20], tf.int64), area, flips)
        image = augmentation.crop(
            preprocessing.decode(record["image"], round(size / min_area**0.5)), view
        )
        masks, kept = augmentation.mask_targets(record["masks"], view, grid or 1)
        example = {
            "inputs": preprocessing.resize(image, size),
            "states": augmentation.states_after_crop(
                record["states"], record["mask_classes"], kept
            ),
        }
        if grid:
            dense = tf.scatter_nd(slots, masks, [classes, grid, grid])
            example |= {"masks": tf.transpose(dense, [1, 2, 0]), "boxed": boxed}
        return example

    return lambda keys: tf.map_fn(load_one, keys, fn_output_signature=signature)


def read(examples: Examples, row: tf.Tensor) -> Tensors:
    """The parsed record of one example."""

    def serialized(index: np.ndarray) -> np.ndarray:
        return np.array(examples.read(int(index)), object)

    return records.parse(tf.ensure_shape(tf.numpy_function(serialized, [row], tf.string), []))
