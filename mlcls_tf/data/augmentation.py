"""Random crops, flips and quarter turns.

A crop is float [5]: its top, left, bottom and right in fractions of the image, and then its
orientation: 1 if it is mirrored, plus 2 for each counter-clockwise quarter turn that follows.
"""

import numpy as np
import tensorflow as tf

# A class without a box could be cropped away unnoticed, so its image keeps this much of its area.
MILD_CROP = 0.85


def whole_crops(mirrored: np.ndarray) -> np.ndarray:
    """Crops [N, 5] of whole images."""
    return np.column_stack([np.tile([0, 0, 1, 1], (len(mirrored), 1)), mirrored]).astype(np.float32)


def random_crops(
    draws: np.ndarray, min_area: np.ndarray | float, flips: bool, turns: bool = False
) -> np.ndarray:
    """Crops [N, 5] with at least `min_area` of the image, from uniform `draws` [N, 5]."""
    area, shape, down, across, coin = draws.T
    area = min_area + (1 - min_area) * area
    height = area ** (0.25 + 0.5 * shape)
    width = area / height
    top, left = down * (1 - height), across * (1 - width)
    orientation = ((coin < 0.5) & flips) + 2 * (np.floor(8 * coin) % 4) * turns
    crops = [top, left, top + height, left + width, orientation]
    return np.column_stack(crops).astype(np.float32)


def snapped(crops: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The crops rounded to whole pixels, of images with heights and widths `sizes` [N, 2]."""
    starts = np.minimum(np.round(crops[:, :2] * sizes), sizes - 1)
    stops = np.maximum(np.round(crops[:, 2:4] * sizes), starts + 1)
    return np.column_stack([starts / sizes, stops / sizes, crops[:, 4]]).astype(np.float32)


def cut_out(image: tf.Tensor, crop: tf.Tensor) -> tf.Tensor:
    """A snapped crop of an image [H, W, D], which may have been decoded at reduced scale."""
    sides = tf.cast(tf.shape(image)[:2], tf.float32)
    starts, stops = tf.unstack(tf.cast(tf.round(tf.reshape(crop[:4], [2, 2]) * sides), tf.int32))
    window = tf.slice(image, tf.pad(starts, [[0, 1]]), tf.concat([stops - starts, [-1]], 0))
    orientation = tf.cast(crop[4], tf.int32)
    flipped = tf.cond(orientation % 2 == 1, lambda: tf.reverse(window, [1]), lambda: window)
    return tf.image.rot90(flipped, orientation // 2)
