"""What a model said about one split, beside what is true of it."""

import dataclasses
from collections.abc import Sequence
from itertools import compress
from typing import Literal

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

    def rows(self, chosen: np.ndarray) -> "Scored":
        """The same for the `chosen` images, bool [N]."""
        lists: dict = {k: list(compress(getattr(self, k), chosen)) for k in ("ids", "boxes")}
        logits = {name: each[chosen] for name, each in self.logits.items()}
        return dataclasses.replace(self, logits=logits, **lists, **_arrays_of(self, chosen))


@dataclasses.dataclass(frozen=True, eq=False)
class About:
    """Where the N images of an evaluation come from, and what that means for its figures.

    Attributes:
        subject: A phrase for what was scored, such as "the split test of /data/birds".
        role: What these images are to the model. Labels are doubted only outside a test.
        cross_fit: Whether these images fitted the thresholds and the calibration. If so, each
            image is judged by a fit on the others.
        note: A sentence on where the scores come from.
        shared: bool [N], the images that are copies, near copies or group mates of images that
            trained the weights. The figures are then given without them too.
        families: int [N], equal for images that are near copies of each other. A family counts
            as one image in the intervals, and stays together in cross-fitting.
        caveat: A sentence on what these figures cannot tell.
        chances: float [N, C], the chance that each class is truly present, where tags are known
            to be missing; NaN where the label stands. It ranks the doubts, and cross-fitting
            fits on it.
        judged: bool [N], the images by which a search chose the model. They would flatter it, so
            the figures leave them out.
    """

    subject: str
    role: Literal["validation", "training", "test"]
    cross_fit: bool = False
    note: str = ""
    shared: np.ndarray | None = None
    families: np.ndarray | None = None
    caveat: str = ""
    chances: np.ndarray | None = None
    judged: np.ndarray | None = None

    def rows(self, chosen: np.ndarray) -> "About":
        """The same for the `chosen` images, bool [N]."""
        return dataclasses.replace(self, **_arrays_of(self, chosen))


def _arrays_of(whole: Scored | About, chosen: np.ndarray) -> dict:
    return {k: each[chosen] for k, each in vars(whole).items() if isinstance(each, np.ndarray)}
