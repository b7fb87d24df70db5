"""What is written of a prediction. Importing this does not import TensorFlow."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol, TypeVar

import numpy as np

from tfrecords_tools.base.errors import UserError

DECIMALS = 6
_UNIT = 10**DECIMALS

Item = TypeVar("Item")


class DamagedImageError(UserError):
    """A file was read whole and cannot be decoded, so trying it again would not help."""


class Tags(Protocol):
    """The part of a `Prediction` that tables and other tools get."""

    @property
    def labels(self) -> list[str]: ...

    @property
    def scores(self) -> dict[str, float]: ...


@dataclasses.dataclass(frozen=True, eq=False)
class Row:
    """A photo's labels, surest first, and its scores as they are written.

    Attributes:
        classes: The names, in the order of the scores.
        labels: The classes that are present.
        units: The scores in units of their last decimal, uint32 [C].
    """

    classes: Sequence[str]
    labels: list[str]
    units: np.ndarray

    @classmethod
    def of(cls, found: Tags) -> "Row":
        """Rounds the scores of labels up and all others down, so that none crosses a threshold."""
        if isinstance(found, Row):
            return found
        classes, labels = list(found.scores), set(found.labels)
        exact = np.fromiter(found.scores.values(), float, len(classes))
        if np.isnan(exact).any():
            raise UserError("The model's scores are NaN. Train again with a lower learning rate.")
        is_label = np.array([name in labels for name in classes])
        units = np.rint(exact * _UNIT)
        nearest = units / _UNIT
        units += is_label & (nearest < exact)
        units -= ~is_label & (nearest > exact)
        return cls(classes, found.labels, units.astype("<u4"))

    @property
    def values(self) -> np.ndarray:
        """The scores, float64 [C]."""
        return self.units / _UNIT

    @functools.cached_property
    def scores(self) -> dict[str, float]:
        return dict(zip(self.classes, self.values.tolist(), strict=True))


def batched(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    """Lists of `size` items, of which the last may be shorter."""
    rest = iter(items)
    while batch := list(itertools.islice(rest, size)):
        yield batch
