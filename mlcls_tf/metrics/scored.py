"""What a model said about one split, beside what is true of it."""

import dataclasses
from collections.abc import Sequence

import numpy as np


@dataclasses.dataclass(frozen=True, eq=False)
class Scored:
    """N images and C classes.

    Attributes:
        ids: The source's name for each image.
        classes: The model's class names.
        states: int8 [N, C].
        sizes: [N, 2], the stored image's (height, width) in pixels.
        boxes: Per image, float32 [K, 6]: class, xmin, ymin, xmax, ymax as fractions, difficult.
        logits: float [N, C] under "cnn" and, with an annotator, under "cnn_rnn".
        rnn_labels: bool [N, C], the annotator's best beam, if there is an annotator.
        rnn_scores: float [N, C], that beam's probabilities.
        peaks: float [N, C, 2], where each map is highest, as (y, x) fractions of the image.
    """

    ids: Sequence[str]
    classes: Sequence[str]
    states: np.ndarray
    sizes: np.ndarray
    boxes: Sequence[np.ndarray]
    logits: dict[str, np.ndarray]
    rnn_labels: np.ndarray | None
    rnn_scores: np.ndarray | None
    peaks: np.ndarray
