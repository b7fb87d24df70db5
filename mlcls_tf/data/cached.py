"""Loaders of arrays that are held in memory, and the annotator's label sequences."""

import numpy as np
import tensorflow as tf

from mlcls_tf.data.inference import Loader
from tfrecords_tools.records.states import PRESENT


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
