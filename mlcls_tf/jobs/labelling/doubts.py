"""The labels worth checking: those of the trained model's doubts.csv, then the page's own."""

import csv
import operator
from collections.abc import Iterator
from typing import NamedTuple

from mlcls_tf.jobs.labelling.coach import Advice
from mlcls_tf.jobs.labelling.sheet import Sheet, states_of
from mlcls_tf.jobs.labelling.store import Store
from tfrecords_tools.records.states import ABSENT, PRESENT, UNKNOWN
from tfrecords_tools.sources.tables.table_files import text_of

_LABELS = {"present": PRESENT, "absent": ABSENT}


class Doubt(NamedTuple):
    """A label, and the held-out score that disagrees with it."""

    row: int
    tag: str
    label: int
    score: float
    mark: int = UNKNOWN  # The cell in the sheet, once the doubt is found to be unsettled.


class DoubtList:
    """Follows MODEL_DIR/eval/val/doubts.csv, which each training writes anew."""

    def __init__(self, store: Store) -> None:
        self._store, self._path = store, store.folder.path / "eval" / "val" / "doubts.csv"
        self._filed: tuple[int, tuple[Doubt, ...]] = 0, ()
        self._last: tuple[tuple[object, ...], list[Doubt]] = (), []

    def unsettled(self, sheet: Sheet, advice: Advice | None) -> list[Doubt]:
        """Those whose label still stands and is not yet reviewed, with the tags' present names."""
        filed, (inputs, found) = self._from_file(), self._last
        now = filed, sheet, advice, self._store.notes
        if not inputs or any(map(operator.is_not, inputs, now)):  # Every tab asks twice a second.
            found = self._filter([*filed, *(_from_advice(advice) if advice else ())], sheet)
            self._last = now, found
        return found

    def _filter(self, doubts: list[Doubt], sheet: Sheet) -> list[Doubt]:
        store, found = self._store, {}
        columns = {tag: store.column_of(tag, sheet) for tag in {doubt.tag for doubt in doubts}}
        reviewed = {tag: set(keys) for tag, keys in store.notes.reviewed.items()}
        for doubt in doubts:
            row, column = doubt.row, columns[doubt.tag]
            if column is None or (row, column) in found or sheet.rows[row].split == "test":
                continue
            tag = sheet.classes[column]
            is_reviewed = store.photos.keys[row] in reviewed.get(tag, ())
            if states_of(sheet.marks[row, column]) == doubt.label and not is_reviewed:
                found[row, column] = doubt._replace(tag=tag, mark=int(sheet.marks[row, column]))
        return list(found.values())

    def _from_file(self) -> tuple[Doubt, ...]:
        try:
            if (stamp := self._path.stat().st_mtime_ns) != self._filed[0]:
                self._filed = stamp, tuple(self._read())
        except (OSError, ValueError, LookupError, TypeError, AttributeError, csv.Error):
            self._filed = 0, ()  # No training has written one, or it is no longer in our columns.
        return self._filed[1]

    def _read(self) -> Iterator[Doubt]:
        """The model may have been trained on the source itself, or on labels.csv."""
        photos = self._store.photos
        rows: dict[str, list[int]] = {}
        for row, (name, own) in enumerate(zip(photos.ids, photos.sheet.rows, strict=False)):
            for each in {name, own.image}:
                rows.setdefault(each, []).append(row)
        with self._path.open(encoding="utf-8-sig", newline="") as file:
            for cells in csv.DictReader(file):
                if named := rows.get(text_of(cells["image"])):
                    # Where two splits use one id, it is the validation split that was scored.
                    row = max(named, key=lambda row: photos.sheet.rows[row].split == "val")
                    label, score = _LABELS[cells["label"]], float(cells["score"])
                    yield Doubt(row, text_of(cells["class"]), label, score)


def _from_advice(advice: Advice) -> Iterator[Doubt]:
    for row, column in advice.doubts:
        label = states_of(advice.sheet.marks[row, column])
        score = advice.proposals.held_out[row, column]
        yield Doubt(row, advice.sheet.classes[column], int(label), float(score))
