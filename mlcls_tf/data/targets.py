"""What the losses compare a crop of an image with: its classes' states, and their masks.

A target is the area average of the record's mask. That mask is a sum of boxes, so the average is
worked out from their corners, many times faster than its PNG decodes.
"""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from mlcls_tf.data.inference import Tensors
from tfrecords_tools.reading import Examples
from tfrecords_tools.records.masks import pixel_edges
from tfrecords_tools.records.states import ABSENT, PRESENT, UNKNOWN


def load(examples: Examples, rows: tf.Tensor, crops: tf.Tensor, grid: int | None) -> Tensors:
    """`compute` in the graph. Without a `grid`, only the `states`."""
    classes = examples.states.shape[1]
    states, masks, boxed = tf.numpy_function(
        lambda rows, crops: compute(examples, rows, crops, grid or 1),
        [rows, crops],
        [tf.int32, tf.float32, tf.bool],
    )
    batch = {"states": tf.ensure_shape(states, [None, classes])}
    if grid:
        batch["masks"] = tf.ensure_shape(masks, [None, grid, grid, classes])
        batch["boxed"] = tf.ensure_shape(boxed, [None, classes])
    return batch


def compute(
    examples: Examples, rows: Sequence[int] | np.ndarray, crops: np.ndarray, grid: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The targets of snapped `crops` [N, 5] of some examples.

    Returns:
        `states`, int32 [N, C], where a boxed class with nothing left is absent, and one with under
        a quarter left is unknown; `masks` [N, grid, grid, C], in instances a pixel, averaged so
        that no small object vanishes; and `boxed`, bool [N, C], whether a class has a mask.
    """
    states = examples.states[rows].astype(np.int32)
    boxes = np.concatenate([np.zeros((0, 6)), *(examples.boxes[row] for row in rows)])
    owners = np.repeat(np.arange(len(rows)), [len(examples.boxes[row]) for row in rows])
    labels, sizes, crops = boxes[:, 0].astype(int), examples.sizes[rows][owners], crops[owners]

    # From here on, an array is [box, axis, ...], with y before x.
    starts, stops = pixel_edges(boxes[:, [2, 1]], boxes[:, [4, 3]], sizes)
    first, last = np.round(crops[:, :2] * sizes), np.round(crops[:, 2:4] * sizes)
    edges = np.linspace(first, last, grid + 1, axis=-1)
    overlaps = np.diff(edges.clip(starts[..., None], stops[..., None]))
    shares = (overlaps / np.diff(edges)).astype(np.float32)
    turns, mirrored = np.divmod(crops[:, 4].astype(int), 2)
    shares[mirrored > 0, 1] = shares[mirrored > 0, 1, ::-1]
    for turn in range(turns.max(initial=0)):
        turning = shares[turns > turn]
        shares[turns > turn] = np.stack([turning[:, 1, ::-1], turning[:, 0]], axis=1)
    masks = np.zeros((len(rows), grid, grid, states.shape[1]), np.float32)
    for owner, label, (down, across) in zip(owners, labels, shares, strict=True):
        masks[owner, :, :, label] += down[:, None] * across

    whole, kept = np.zeros((2, *states.shape))
    np.add.at(whole, (owners, labels), (stops - starts).prod(axis=1))
    np.add.at(kept, (owners, labels), overlaps.sum(axis=2).prod(axis=1))
    states[(kept < whole / 4) & (states == PRESENT)] = UNKNOWN
    states[(kept == 0) & (whole > 0)] = ABSENT
    return states, masks, whole > 0
