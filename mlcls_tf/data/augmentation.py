"""Crops and flips, applied to an image and its masks alike."""

from typing import NamedTuple

import tensorflow as tf

from tfrecords_tools.annotated import ABSENT, PRESENT, UNKNOWN

# A crop cannot tell what it cuts from a class without a box, so it keeps this much of the area.
MILD_CROP = 0.85


class View(NamedTuple):
    """A window [top, bottom) x [left, right), in fractions of the image, perhaps mirrored."""

    top: tf.Tensor | float = 0.0
    left: tf.Tensor | float = 0.0
    bottom: tf.Tensor | float = 1.0
    right: tf.Tensor | float = 1.0
    flip: tf.Tensor | bool = False


def random_view(seed: tf.Tensor, min_area: tf.Tensor | float, flips: bool) -> View:
    """A view with at least `min_area` of the image, decided by `seed` [2] alone."""
    area, shape, down, across, coin = tf.unstack(tf.random.stateless_uniform([5], seed))
    area = min_area + (1 - min_area) * area
    height = area ** (0.25 + 0.5 * shape)
    width = area / height
    top, left = down * (1 - height), across * (1 - width)
    return View(top, left, top + height, left + width, (coin < 0.5) & flips)


def crop(image: tf.Tensor, view: View) -> tf.Tensor:
    """The view of an image [H, W, D], to the nearest pixel."""
    top, bottom = _span(view.top, view.bottom, tf.shape(image)[0])
    left, right = _span(view.left, view.right, tf.shape(image)[1])
    window = image[top:bottom, left:right]
    return tf.cond(tf.convert_to_tensor(view.flip), lambda: tf.reverse(window, [1]), lambda: window)


def mask_targets(pngs: tf.Tensor, view: View, grid: int) -> tuple[tf.Tensor, tf.Tensor]:
    """Decodes masks, string [K], and area-averages their views, so that no small object vanishes.

    Returns:
        The targets [K, grid, grid], in instances a pixel, and the share [K] of each mask's area
        that the view keeps.
    """

    def target(png: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        mask = tf.cast(tf.io.decode_png(png, channels=1)[..., 0], tf.float32)
        rows, height = _cell_overlaps(view.top, view.bottom, tf.shape(mask)[0], grid)
        columns, width = _cell_overlaps(view.left, view.right, tf.shape(mask)[1], grid)
        areas = tf.matmul(rows @ mask, columns, transpose_b=True)
        kept = tf.math.divide_no_nan(tf.reduce_sum(areas), tf.reduce_sum(mask))
        return tf.where(view.flip, tf.reverse(areas, [1]), areas) / (height * width), kept

    signature = (tf.TensorSpec([grid, grid]), tf.TensorSpec([]))
    return tf.map_fn(target, pngs, fn_output_signature=signature)


def states_after_crop(states: tf.Tensor, mask_classes: tf.Tensor, kept: tf.Tensor) -> tf.Tensor:
    """A boxed class with nothing left is absent, and one with under a quarter left is unknown."""
    before = tf.gather(states, mask_classes)
    after = tf.where(
        kept == 0, ABSENT, tf.where((kept < 0.25) & (before == PRESENT), UNKNOWN, before)
    )
    return tf.tensor_scatter_nd_update(states, mask_classes[:, None], after)


def _span(start: tf.Tensor, stop: tf.Tensor, pixels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    edges = tf.stack([start, stop]) * tf.cast(pixels, tf.float32)
    first, end = tf.unstack(tf.cast(tf.round(edges), tf.int32))
    first = tf.minimum(first, pixels - 1)
    return first, tf.maximum(end, first + 1)


def _cell_overlaps(
    start: tf.Tensor, stop: tf.Tensor, pixels: tf.Tensor, cells: int
) -> tuple[tf.Tensor, tf.Tensor]:
    """How much of each pixel lies in each cell of a span, [cells, pixels], and a cell's length."""
    first, end = (tf.cast(edge, tf.float32) for edge in _span(start, stop, pixels))
    edges = tf.linspace(first, end, cells + 1)[:, None]
    covered = tf.clip_by_value(edges - tf.range(pixels, dtype=tf.float32), 0, 1)
    return covered[1:] - covered[:-1], (end - first) / cells
