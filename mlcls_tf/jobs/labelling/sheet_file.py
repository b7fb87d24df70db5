"""labels.csv: an ordinary tag table, with a column for each class."""

import csv
import io
import os
import tempfile
from pathlib import Path

import numpy as np

from mlcls_tf.jobs.labelling.sheet import UNSURE, UNTAGGED, Row, Sheet
from tfrecords_tools.base import files, limits
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.base.text import csv_cell
from tfrecords_tools.records.states import ABSENT, PRESENT, UNKNOWN
from tfrecords_tools.sources.findings import Findings
from tfrecords_tools.sources.image_names import portable
from tfrecords_tools.sources.listing import canonical_split
from tfrecords_tools.sources.split_names import SPLITS
from tfrecords_tools.sources.tables.class_columns import mark_of, states_of
from tfrecords_tools.sources.tables.layout import layout_of
from tfrecords_tools.sources.tables.table_files import Table, read_tables, text_of
from tfrecords_tools.sources.vocabulary import class_key

# Training reads both `?` and `unknown` as unknown.
_WORDS = {ABSENT: "0", PRESENT: "1", UNKNOWN: "?", UNSURE: "unknown", UNTAGGED: "untagged"}
_CELLS = np.array([_WORDS[mark] for mark in sorted(_WORDS)], object)


def read_sheet(path: Path) -> Sheet:
    """The table as a spreadsheet may have saved it. An empty cell has not been asked yet."""
    findings = Findings()
    (table,) = read_tables(path, findings)
    count = len(table.rows)
    if not count:  # Columns are told apart by their cells, so a header alone needs an example.
        example = {"image": "a.jpg", "split": "train", "group": ""}
        table.rows.append([example.pop(name, "?") for name in table.header])
        table.lines.append(2)
    layout = layout_of(table, findings)
    if layout.tags:
        header = table.header[layout.tags[0]]
        findings.problem(path, f"each tag needs a column of 1, 0 and ?. Rename {header!r}.")
    findings.raise_problems()

    meaning = states_of(map(mark_of, layout.cells), "unknown")
    ours = {word: mark for mark, word in _WORDS.items()}
    mark = {cell: ours.get(text_of(cell).lower(), meaning[mark_of(cell)]) for cell in layout.cells}
    own = (layout.image, layout.split, layout.group)
    others = sorted(set(range(len(table.header))) - {*own, *layout.classes})
    found: dict[str, tuple[Row, np.ndarray]] = {}
    for cells, line in zip(table.rows[:count], table.lines, strict=False):
        image, split, group = ("" if place is None else text_of(cells[place]) for place in own)
        extras = tuple((_header(table, at), cells[at]) for at in others if cells[at].strip())
        row = Row(portable(image), canonical_split(split) or "train", group, extras)
        marks = np.array([mark[cells[place]] for place in layout.classes], np.int8)
        first, first_marks = found.setdefault(row.image, (row, marks))
        if not image or row.split not in SPLITS:
            findings.problem(table.place(line), "it needs an image, and train, val or test.")
        elif first is not row and (first != row or (first_marks != marks).any()):
            findings.problem(table.place(line), f"{image!r} has another row too. Keep one.")
    classes = tuple(table.header[place] for place in layout.classes)
    if len(set(map(class_key, classes))) < len(classes):
        findings.problem(path, "two columns have the name of one tag. Keep one.")
    findings.raise_problems()
    marks = np.array([marks for _, marks in found.values()], np.int8).reshape(
        len(found), len(classes)
    )
    return Sheet(tuple(row for row, _ in found.values()), classes, marks)


class SheetWriter:
    """Writes the file whole each time, but formats only the rows that have changed."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._last: Sheet | None = None
        self._lines: list[bytes] = []
        self._grouped = False
        self._extras: list[str] = []

    def write(self, sheet: Sheet) -> None:
        """Returns once the file is on the disk. Rows that say nothing are left out."""
        content = self.format(sheet)
        with files.replacing(self._path) as scratch:
            scratch.write_bytes(content)
        if os.name == "posix":  # The new name must survive a power cut too.
            folder = os.open(self._path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)

    def format(self, sheet: Sheet) -> bytes:
        """The file's content."""
        last = self._last
        if last and last.rows is sheet.rows and last.classes == sheet.classes:
            changed = (last.marks != sheet.marks).any(axis=1)
        else:
            changed, self._lines = np.ones(len(sheet.rows), bool), [b""] * len(sheet.rows)
            # A tag named `group` would be taken for this column, if this one did not come first.
            self._grouped = sheet.column_of("group") is not None or any(
                row.group for row in sheet.rows
            )
            self._extras = list({name: None for row in sheet.rows for name, _ in row.extras})
        is_asked = (sheet.marks != UNKNOWN).any(axis=1)
        for at in np.flatnonzero(changed).tolist():
            row = sheet.rows[at]
            self._lines[at] = (
                self._line(row, sheet.marks[at]) if is_asked[at] or row.extras else b""
            )
        self._last = sheet
        names = map(csv_cell, (*sheet.classes, *self._extras))
        header = _csv_line(["image", "split", *["group"] * self._grouped, *names])
        content = b"".join([header, *self._lines])
        # Excel reads a file as UTF-8 only if it starts with a byte-order mark.
        return content if content.isascii() else b"\xef\xbb\xbf" + content

    def _line(self, row: Row, marks: np.ndarray) -> bytes:
        extras = dict(row.extras)
        own = [csv_cell(row.image), row.split, *[csv_cell(row.group)] * self._grouped]
        return _csv_line([*own, *_CELLS[marks], *(extras.get(name, "") for name in self._extras)])


def check_classes(classes: tuple[str, ...]) -> None:
    """Refuses tags that training would not read back from the header of labels.csv."""
    for name in classes:
        if not class_key(name) or len(name) > limits.MAX_CLASS_NAME:
            raise UserError(f"A tag's name has 1 to {limits.MAX_CLASS_NAME} characters.")
    if not _reads_back(classes):
        name = next((name for name in classes if not _reads_back((name,))), classes[-1])
        raise UserError(
            f"A tag cannot be named {name!r}, which has another meaning in the header of a table. "
            "Choose another name."
        )


def _reads_back(classes: tuple[str, ...]) -> bool:
    example = Sheet((Row("a.jpg"),), classes, np.full((1, len(classes)), PRESENT, np.int8))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "labels.csv")
        path.write_bytes(SheetWriter(path).format(example))
        try:
            return read_sheet(path).classes == classes
        except UserError:
            return False


def _header(table: Table, place: int) -> str:
    """A header for one of the user's columns that no column before it has."""
    name = table.header[place] or "column"
    return (
        f"{name} {place + 1}" if not table.header[place] or name in table.header[:place] else name
    )


def _csv_line(cells: list[str]) -> bytes:
    line = io.StringIO()
    csv.writer(line, lineterminator="\n").writerow(cells)
    return line.getvalue().encode()
