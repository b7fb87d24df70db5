"""The labels of one model folder. A change is on the disk before anyone can see it."""

import dataclasses
import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mlcls_tf.jobs.labelling.folder import LabelFolder, Notes
from mlcls_tf.jobs.labelling.photos import Photos
from mlcls_tf.jobs.labelling.sheet import UNSURE, Sheet
from mlcls_tf.jobs.labelling.sheet_file import SheetWriter, check_classes, read_sheet
from tfrecords_tools.base import files
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.records.states import UNKNOWN
from tfrecords_tools.sources.class_list import descriptions_of
from tfrecords_tools.sources.vocabulary import class_key


class Change(NamedTuple):
    """One cell of an answer: the mark that the page had for it, and the person's."""

    key: str
    tag: str
    was: int
    now: int


class Store:
    """labels.csv, which starts as the source's labels. The caller keeps other processes out.

    Attributes:
        sheet: The labels as they are on the disk. Its first rows are those of `photos`.
        notes: Likewise. Both are replaced, and never changed.
    """

    def __init__(self, folder: LabelFolder, photos: Photos, notes: Notes) -> None:
        self.folder, self.photos, self.notes = folder, photos, notes
        self._rows = {key: row for row, key in enumerate(photos.keys)}
        self._writer, self._lock = SheetWriter(folder.labels), threading.Lock()
        self._stamp: tuple[int, ...] | None = None
        sheet = photos.sheet
        if folder.labels.exists():
            saved = self._moved(read_sheet(folder.labels))
            sheet = self._under_present_names(sheet, saved).overlaid(saved)
        check_classes(sheet.classes)
        names = {name: name for name in photos.sheet.classes} | notes.names
        described = {names.get(name, name): text for name, text in photos.classes.items()}
        descriptions = notes.descriptions | descriptions_of(sheet.classes, described)
        self.sheet = sheet
        self._save(
            sheet,
            Notes(photos.root, photos.format, photos.classes, names, descriptions, notes.reviewed),
        )

    def marks(self, sheet: Sheet) -> np.ndarray:
        """int8 [photos, C]. Those that the user has moved to the test split are all UNSURE."""
        count = len(self.photos.paths)
        is_test = np.array([row.split == "test" for row in sheet.rows[:count]])
        return np.where(is_test[:, None], np.int8(UNSURE), sheet.marks[:count])

    def column_of(self, tag: str, sheet: Sheet) -> int | None:
        """The column of a tag, which may have been renamed since the caller heard of it."""
        column = sheet.column_of(tag)
        return sheet.column_of(self.notes.names.get(tag, tag)) if column is None else column

    def answer(self, changes: Sequence[Change], reviewed: bool | None = None) -> list[Change]:
        """Saves the changes, except those that it returns.

        A change is refused if it would overwrite another tab's answer, or if its photo or tag is
        gone. Sending an answer twice does no harm.

        Args:
            reviewed: Whether the doubts about these cells are now settled. None leaves that alone.
        """
        with self._lock:
            sheet = self._current()
            marks, notes, refused = sheet.marks.copy(), self.notes, []
            for change in changes:
                row, column = self._rows.get(change.key), self.column_of(change.tag, sheet)
                allowed = (change.was, change.now, UNKNOWN)
                if row is None or column is None or marks[row, column] not in allowed:
                    refused.append(change)
                    continue
                marks[row, column] = change.now
                if reviewed is not None:
                    tag = sheet.classes[column]
                    keys = [key for key in notes.reviewed.get(tag, []) if key != change.key]
                    keys += [change.key] * reviewed
                    notes = dataclasses.replace(notes, reviewed=notes.reviewed | {tag: keys})
            self._save(dataclasses.replace(sheet, marks=marks), notes)
            return refused

    def add_tag(self, name: str, description: str = "") -> str:
        """Adds a tag that is unknown in every photo, and returns its name as it is stored."""
        name, description = _tidy(name), _tidy(description)
        with self._lock:
            sheet = self._current()
            if sheet.column_of(name) is not None:
                raise UserError(f"There is a tag {name!r} already.")
            check_classes((*sheet.classes, name))
            descriptions = self.notes.descriptions | {name: description}
            notes = dataclasses.replace(self.notes, descriptions=descriptions)
            self._save(sheet.with_classes([name]), notes)
        return name

    def rename_tag(self, tag: str, name: str, *, merge: bool = False) -> str:
        """Renames a tag or, with `merge`, joins it to the tag `name`. Returns its new name.

        A merge cannot be undone, so the labels as they were before it are kept in a file.
        """
        name = _tidy(name)
        with self._lock:
            sheet = self._current()
            if (column := self.column_of(tag, sheet)) is None:
                raise UserError(f"There is no tag {tag!r}.")
            into = sheet.column_of(name)
            if into is not None and into != column:
                if not merge:
                    raise UserError(f"There is a tag {name!r} already. Merge the two instead.")
                name = sheet.classes[into]
            renamed = sheet.renamed(column, name)
            check_classes(renamed.classes)
            if len(renamed.classes) < len(sheet.classes):
                self._keep_copy(sheet)
            self._save(renamed, self.notes.after_renaming(sheet.classes[column], name))
        return name

    def refresh(self) -> None:
        """Takes in what another program has saved, and leaves the file as training wants it."""
        with self._lock:
            self._save(self._current(), self.notes)

    def _current(self) -> Sheet:
        """The labels, with any edit that was saved in labels.csv while the page was open."""
        if self._stamp_now() in (self._stamp, None):
            return self.sheet
        return self.sheet.overlaid(read_sheet(self.folder.labels))

    def _save(self, sheet: Sheet, notes: Notes) -> None:
        # The notes go first: the new name of a tag is only looked up once the old one is gone.
        if notes != self.notes:
            notes.write(self.folder.notes)
            self.notes = notes
        self._writer.write(sheet)
        self.sheet, self._stamp = sheet, self._stamp_now()

    def _stamp_now(self) -> tuple[int, ...] | None:
        try:
            status = self.folder.labels.stat()
        except FileNotFoundError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns

    def _moved(self, saved: Sheet) -> Sheet:
        """Follows the photos, if the source or the model folder has moved since the last run."""
        old, new = self.notes.root + "/", self.photos.root + "/"
        if old == new:
            return saved
        wanted = {row.image for row in self.photos.sheet.rows} - {row.image for row in saved.rows}
        rows = [
            row._replace(image=name)
            if (name := new + row.image.removeprefix(old)) in wanted
            and not (self.folder.path / row.image).exists()
            else row
            for row in saved.rows
        ]
        return dataclasses.replace(saved, rows=tuple(rows))

    def _under_present_names(self, source: Sheet, saved: Sheet) -> Sheet:
        """The source's labels, so that tags which were renamed or removed do not come back."""
        names = {class_key(name): now for name, now in self.notes.names.items()}
        for name in source.classes:
            now, column = names.get(class_key(name)), source.column_of(name)
            if now is not None and column is not None and saved.column_of(name) is None:
                is_removed = saved.column_of(now) is None
                source = source.without(column) if is_removed else source.renamed(column, now)
        return source

    def _keep_copy(self, sheet: Sheet) -> None:
        number = 1
        while (path := self.folder.work / f"before-merge-{number}.csv").exists():
            number += 1
        with files.replacing(path) as scratch:
            scratch.write_bytes(self._writer.format(sheet))


def _tidy(text: str) -> str:
    return " ".join("".join(c for c in text if not "\ud800" <= c <= "\udfff").split())
