"""The pointing game (Zhang et al., 2016), by TorchRay's rules."""

from collections.abc import Sequence

import numpy as np

from mlcls_tf.metrics.measures import ratio
from tfrecords_tools.records.states import PRESENT

TOLERANCE = 15  # Pixels of the stored image.


def pointing_game(
    peaks: np.ndarray, boxes: Sequence[np.ndarray], sizes: np.ndarray, states: np.ndarray
) -> np.ndarray:
    """Per class, the share of its boxed images whose peak is under 15 pixels from one of its boxes.

    A peak on a difficult box is a hit. An image with only difficult boxes is unknown for that
    class, and is left out.

    Args:
        peaks: float [N, C, 2], (y, x) as fractions of the image.
        boxes: Per image, float [K, 6]: class, xmin, ymin, xmax, ymax as fractions, difficult.
        sizes: [N, 2], (height, width) in pixels.
        states: int8 [N, C].

    Returns:
        float64 [C]; NaN for a class that is never present with a box.
    """
    rows = np.repeat(np.arange(len(boxes)), [len(each) for each in boxes])
    flat = np.concatenate([np.empty((0, 6)), *(each for each in boxes if len(each))])
    classes, size = flat[:, 0].astype(int), sizes[rows]
    point = peaks[rows, classes] * size
    first = np.round(flat[:, [2, 1]] * size)
    last = np.maximum(np.round(flat[:, [4, 3]] * size) - 1, first)
    near = np.square(point - np.clip(np.round(point), first, last)).sum(1) < TOLERANCE**2
    played = states[rows, classes] == PRESENT

    def images(chosen: np.ndarray) -> np.ndarray:
        cells = np.unique(rows[chosen] * states.shape[1] + classes[chosen])
        return np.bincount(cells % states.shape[1], minlength=states.shape[1])

    return ratio(images(played & near), images(played))
