"""The labels in memory. A sheet never changes, so any thread may read one."""

import dataclasses
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from tfrecords_tools.records.states import ABSENT, PRESENT, UNKNOWN
from tfrecords_tools.sources.vocabulary import class_key

# A cell that the person could not decide. It trains as UNKNOWN, and is not asked again.
UNSURE = 3
# A tag that the source did not give. It counts as ABSENT, but nobody has confirmed that.
UNTAGGED = 4
_STATES = np.array([ABSENT, PRESENT, UNKNOWN, UNKNOWN, ABSENT], np.int8)  # Of each mark.


class Row(NamedTuple):
    """What labels.csv says of a photo, apart from its labels.

    Attributes:
        image: Its path from the model folder.
        extras: The cells of the columns that the user has added, by their headers.
    """

    image: str
    split: str = "train"
    group: str = ""
    extras: tuple[tuple[str, str], ...] = ()


@dataclasses.dataclass(frozen=True, eq=False)
class Sheet:
    """Photos and their labels.

    Attributes:
        marks: int8 [rows, classes], each ABSENT, PRESENT, UNKNOWN (not asked yet), UNSURE or
            UNTAGGED.
    """

    rows: tuple[Row, ...]
    classes: tuple[str, ...]
    marks: np.ndarray

    def column_of(self, name: str) -> int | None:
        """The column of the tag with this name, however it is spelled."""
        if name in self.classes:
            return self.classes.index(name)
        keys = list(map(class_key, self.classes))
        return keys.index(class_key(name)) if class_key(name) in keys else None

    def with_classes(self, names: Iterable[str]) -> Self:
        """With a column, unknown in every row, for each of the names that has none."""
        spellings = {class_key(name): name for name in self.classes}
        for name in names:
            spellings.setdefault(class_key(name), name)
        added = (0, len(spellings) - len(self.classes))
        marks = np.pad(self.marks, ((0, 0), added), constant_values=UNKNOWN)
        return dataclasses.replace(self, classes=tuple(spellings.values()), marks=marks)

    def without(self, column: int) -> Self:
        classes = self.classes[:column] + self.classes[column + 1 :]
        return dataclasses.replace(self, classes=classes, marks=np.delete(self.marks, column, 1))

    def renamed(self, column: int, name: str) -> Self:
        """With a new name for a column. If another has that name, the two become one.

        Merged tags are taken to mean the same. The result is present where either was, and else
        absent where either was.
        """
        into = self.column_of(name)
        if into is None or into == column:
            classes = (*self.classes[:column], name, *self.classes[column + 1 :])
            return dataclasses.replace(self, classes=classes)
        marks, order = self.marks.copy(), [PRESENT, ABSENT, UNTAGGED, UNSURE]
        found = [(marks[:, [column, into]] == mark).any(axis=1) for mark in order]
        marks[:, into] = np.select(found, order, UNKNOWN)
        return dataclasses.replace(self, marks=marks).without(column)

    def overlaid(self, top: "Sheet") -> "Sheet":
        """With the rows and columns of `top` too. Its own rows stay in place.

        The cells of `top` win, except that UNTAGGED, which is nobody's answer, only fills a gap.
        """
        wide = top.with_classes(self.classes)
        rows, place = list(self.rows), {row.image: at for at, row in enumerate(self.rows)}
        for row in top.rows:
            if (at := place.setdefault(row.image, len(rows))) == len(rows):
                rows.append(row)
            else:  # A photo that has been a test photo never trains.
                rows[at] = row._replace(split="test") if rows[at].split == "test" else row
        marks = np.full((len(rows), len(wide.classes)), UNKNOWN, np.int8)
        columns = np.array(list(map(wide.column_of, self.classes)), int)
        marks[: len(self.rows), columns] = self.marks
        covered = [place[row.image] for row in top.rows], slice(len(top.classes))
        stands = (top.marks == UNTAGGED) & (marks[covered] != UNKNOWN)
        marks[covered] = np.where(stands, marks[covered], top.marks)
        return Sheet(tuple(rows), wide.classes, marks)


def states_of(marks: np.ndarray) -> np.ndarray:
    """The marks as training sees them."""
    return _STATES[marks]
