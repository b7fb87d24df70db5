"""Puts the labels of other records in a model's order of classes."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from mlcls_tf.metrics.wording import listed
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.reading import Examples, Records
from tfrecords_tools.records.states import UNKNOWN
from tfrecords_tools.sources.vocabulary import class_key


def columns_of(names: Sequence[str], classes: Sequence[str]) -> np.ndarray:
    """int [len(names)]: the place of each name among `classes`, in any spelling, or -1."""
    places = {class_key(name): at for at, name in enumerate(classes)}
    exact = {name: at for at, name in enumerate(classes)}
    return np.array([exact.get(name, places.get(class_key(name), -1)) for name in names])


class ClassMatch:
    """Matches names as conversion does, so `Cat` is `cat`. Records must share a class to match.

    Attributes:
        note: Names the classes that only one side has, or is empty.
    """

    def __init__(self, classes: Sequence[str], records: Records) -> None:
        self._count, self._columns = len(classes), columns_of(records.classes, classes)
        extra = [name for name, at in zip(records.classes, self._columns, strict=True) if at < 0]
        lacking = [name for at, name in enumerate(classes) if at not in self._columns]
        if len(lacking) == len(classes):
            raise UserError(
                f"{records.source} has none of the model's classes. It has {listed(extra)}, and "
                f"the model has {listed(lacking)}."
            )
        sides = {"the model does not know": extra, "the source does not name": lacking}
        self.note = " ".join(
            f"Not scored, as {side} them: {listed(names)}."
            for side, names in sides.items()
            if names
        )

    def apply(self, examples: Examples) -> Examples:
        """The examples with the model's classes. Those that the records lack are unknown."""
        columns, known = self._columns, self._columns >= 0
        if np.array_equal(columns, np.arange(self._count)):
            return examples
        states = np.full((len(examples), self._count), UNKNOWN, np.int8)
        states[:, columns[known]] = examples.states[:, known]
        boxes = []
        for each in examples.boxes:
            labels = columns[each[:, 0].astype(int)]
            boxes.append(np.column_stack([labels, each[:, 1:]])[labels >= 0])
        return dataclasses.replace(examples, states=states, boxes=boxes)
