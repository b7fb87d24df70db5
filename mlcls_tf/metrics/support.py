"""Whether a set of labels has enough in it to judge a class."""

import numpy as np

from tfrecords_tools.records.states import ABSENT, PRESENT

# A class is judged only on this many images with it, and as many without. With fewer, one image
# decides its figures, and the weights that scored that image had next to none to learn from.
LEAST_IMAGES = 3


def family_numbers(images: int, families: np.ndarray | None) -> np.ndarray:
    """int [N]: `families` numbered from 0 without gaps. Without any, each image is its own."""
    return np.arange(images) if families is None else np.unique(families, return_inverse=True)[1]


def sides(states: np.ndarray, families: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Per class, how many images have it and how many lack it: int [C] each.

    The near copies that share a number in `families` [N] count as one image.
    """
    cells = [states == PRESENT, states == ABSENT]
    if families is not None and len(families):
        order = np.argsort(families)
        _, starts = np.unique(families[order], return_index=True)
        cells = [np.logical_or.reduceat(each[order], starts) for each in cells]
    return cells[0].sum(0), cells[1].sum(0)


def judged(states: np.ndarray, families: np.ndarray | None = None) -> np.ndarray:
    """bool [C]: the classes that these states [N, C] can judge."""
    return np.minimum(*sides(states, families)) >= LEAST_IMAGES
