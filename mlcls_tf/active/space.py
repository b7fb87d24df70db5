"""The space in which photos are compared: their vectors, centred and scaled on the pool."""

import dataclasses
from collections.abc import Sequence

import numpy as np

_SAMPLE = 2000


@dataclasses.dataclass(frozen=True, eq=False)
class Space:
    """Gives every part of a vector the same weight, and the average vector a length of 1.

    Attributes:
        mean: float32 [D].
        gain: float32 [D].
    """

    mean: np.ndarray
    gain: np.ndarray

    @classmethod
    def of(cls, vectors: np.ndarray, rows: np.ndarray, widths: Sequence[int]) -> "Space":
        """From some `rows` of `vectors` [N, D], which have parts of these `widths`."""
        sample = vectors[rows[:: -(-len(rows) // _SAMPLE)]].astype(np.float32)
        gains = []
        for variance in np.split(sample.var(axis=0), np.cumsum(widths)[:-1]):
            floored = variance + 0.1 * variance.mean() + 1e-12
            gains.append((floored * len(variance) * len(widths)) ** -0.5)
        return cls(sample.mean(axis=0), np.concatenate(gains))

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        """float32 [N, D]."""
        points = vectors.astype(np.float32)
        points -= self.mean
        points *= self.gain
        return points
