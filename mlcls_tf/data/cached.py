"""Loaders for the stages that train on what was computed once: features, or embeddings."""

import numpy as np
import tensorflow as tf

from mlcls_tf.data import augmentation, pixels
from mlcls_tf.data.inference import Loader, Tensors
from tfrecords_tools.annotated import PRESENT
from tfrecords_tools.reading import Examples


def with_targets(features: Loader, examples: Examples, grid: int | None, views: int) -> Loader:
    """Adds what `pixels.augmented` gives beside its inputs, mirrored where the cached view is."""
    classes = examples.states.shape[1]
    sparse = _sparse_masks(examples, grid) if grid else []

    def densify(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        masks = np.zeros((len(keys), grid or 0, grid or 0, classes), np.float32)
        boxed = np.zeros((len(keys), classes), bool)
        for index, (row, draw) in enumerate(keys):
            slots, values = sparse[row]
            masks[index][..., slots] = np.moveaxis(values[..., :: -1 if draw % views else 1], 0, -1)
            boxed[index, slots] = True
        return masks, boxed

    def load(keys: tf.Tensor) -> Tensors:
        batch = {**features(keys), "states": tf.cast(_rows(examples.states, keys), tf.int32)}
        if grid:
            masks, boxed = tf.numpy_function(densify, [keys], [tf.float32, tf.bool])
            batch["masks"] = tf.ensure_shape(masks, [None, grid, grid, classes])
            batch["boxed"] = tf.ensure_shape(boxed, [None, classes])
        return batch

    return load


def label_sequences(states: np.ndarray, training_rows: np.ndarray) -> np.ndarray:
    """int32 [N, T]: each image's labels, rarest in training first, then "stop" (C) to the end."""
    present, classes = states == PRESENT, states.shape[1]
    by_rarity = np.argsort(present[training_rows].sum(axis=0), kind="stable")
    sequences = np.full((len(states), present.sum(axis=1).max() + 1), classes, np.int32)
    for sequence, row in zip(sequences, present, strict=True):
        labels = by_rarity[row[by_rarity]]
        sequence[: len(labels)] = labels
    return sequences


def from_arrays(**arrays: np.ndarray) -> Loader:
    """Loads rows of arrays [N, ...], which the caller may refill between passes."""
    return lambda keys: {name: _rows(array, keys) for name, array in arrays.items()}


def _rows(array: np.ndarray, keys: tf.Tensor) -> tf.Tensor:
    values = tf.numpy_function(lambda rows: array[rows], [keys[:, 0]], tf.as_dtype(array.dtype))
    return tf.ensure_shape(values, [None, *array.shape[1:]])


def _sparse_masks(examples: Examples, grid: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each example's K boxed classes and their targets, float16 [K, grid, grid]."""

    def decode(row: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        record = pixels.read(examples, row)
        masks, _ = augmentation.mask_targets(record["masks"], augmentation.View(), grid)
        return record["mask_classes"], tf.cast(masks, tf.float16)

    decoded = tf.data.Dataset.range(len(examples)).map(decode, num_parallel_calls=tf.data.AUTOTUNE)
    return [(slots.copy(), masks.copy()) for slots, masks in decoded.as_numpy_iterator()]
