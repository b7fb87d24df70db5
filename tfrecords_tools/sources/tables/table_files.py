"""The tables of a source, with their rows made regular."""

import dataclasses
import itertools
from pathlib import Path

from tfrecords_tools.base.errors import UserError
from tfrecords_tools.sources.findings import Findings
from tfrecords_tools.sources.image_names import names_an_image
from tfrecords_tools.sources.listing import canonical_split
from tfrecords_tools.sources.own_output import source_files
from tfrecords_tools.sources.split_names import SPLITS, split_named_by
from tfrecords_tools.sources.tables import containers, open_images
from tfrecords_tools.sources.tables.header import (
    IMAGE_HEADERS,
    LABEL_HEADERS,
    VAGUE_IMAGE_HEADERS,
    Header,
    column_key,
)
from tfrecords_tools.sources.text_files import read_start

TABLE_SUFFIXES = (*containers.TEXT_SUFFIXES, *containers.WORKBOOK_SUFFIXES, ".jsonl", ".ndjson")


@dataclasses.dataclass(frozen=True)
class Table:
    """A table whose every row is as long as its header.

    Attributes:
        sheet: The worksheet's name, or empty for a file that is one table.
        keys: The header, reduced by `column_key`.
        rows: The cells as they are in the file; `text_of` gives what one says.
        lines: The line on which each row ends, from 1.
    """

    path: Path
    sheet: str
    header: list[str]
    keys: list[str]
    rows: list[list[str]]
    lines: list[int]

    @property
    def name(self) -> str:
        """The file and its sheet, for messages."""
        return f"{self.path}, sheet {self.sheet!r}" if self.sheet else str(self.path)

    def place(self, line: int) -> str:
        """Where a row is, for messages."""
        return f"{self.name}, {'row' if self.sheet else 'line'} {line}"


def text_of(cell: str) -> str:
    """A cell without stray spaces, or the apostrophe that keeps a spreadsheet from running it."""
    cell = cell.strip()
    return cell[1:] if cell.startswith(("'=", "'+", "'-", "'@")) else cell


def find_tables(folder: Path, findings: Findings) -> list[Path]:
    """The tables called after a split; else those whose path mentions one; else the only one."""
    files = [
        path for path in source_files(folder) if not path.name.startswith("~$")
    ]  # Excel's locks.
    tables = [path for path in files if path.suffix.lower() in TABLE_SUFFIXES]
    tables = [path for path in tables if not open_images.is_class_descriptions(path)]
    texts = open_images.label_tables(tables) or [
        path for path in tables if path.suffix.lower() in containers.TEXT_SUFFIXES
    ]
    # A workbook beside CSV files is usually what they were saved from.
    usable = (
        texts if any(map(is_tag_table, texts)) else list(filter(is_tag_table, tables)) or tables
    )
    chosen = (
        [path for path in usable if canonical_split(path.stem) in SPLITS]
        or [path for path in usable if split_named_by(path.relative_to(folder).parts)]
        or (usable if len(usable) == 1 else [])
    )
    if not chosen and len(chosen := list(filter(is_tag_table, usable))) != 1:
        names = ", ".join(path.name for path in usable[:5]) or "it has none"
        raise UserError(
            f"{folder}: no train.csv, val.csv or test.csv among its tables ({names}). "
            "Give the table itself as --source."
        )
    for path in sorted(set(tables) - set(chosen)):
        findings.repair("table left out", path)
    return chosen


def is_tag_table(path: Path) -> bool:
    """Whether the file is a table about images, judged by its start where that is possible."""
    try:
        if path.suffix.lower() in (*containers.WORKBOOK_SUFFIXES, *containers.JSON_SUFFIXES):
            return any(map(_is_about_images, containers.read_grids(path)))
        return _is_about_images(containers.text_grid(path, read_start(path)))
    except (UserError, OSError):
        return True  # Reading it will name the damage.


def _is_about_images(grid: containers.Grid) -> bool:
    if grid.header is None:
        return False
    keys = set(map(column_key, grid.header.cells)).difference(VAGUE_IMAGE_HEADERS)
    if not keys.isdisjoint((*IMAGE_HEADERS, *LABEL_HEADERS)):
        return True
    # A list of classes has an `id` or a `name` too, but neither file names nor 0/1 columns.
    rows = [row for _, row in itertools.islice(grid.rows, 5)]
    return any(any(map(names_an_image, row)) or {"0", "1"} & set(row[1:]) for row in rows)


def read_tables(path: Path, findings: Findings) -> list[Table]:
    """The file's tables, without titles, blank rows and repeats of the header."""
    grids = containers.read_grids(path)
    tables = [_table(path, grid, grid.header, findings) for grid in grids if grid.header]
    if not tables:
        raise UserError(
            f"{path}: no header with an `image` column. Start the table with a row such as "
            "`image,labels`, or `image` and a column for each class."
        )
    for grid in grids:
        if not grid.header:
            findings.repair("sheet without an image column left out", f"{path}, {grid.sheet!r}")
    return tables


def _table(path: Path, grid: containers.Grid, header: Header, findings: Findings) -> Table:
    names, delimiter, width = header.cells, header.delimiter, len(header.cells)
    table = Table(path, grid.sheet, list(map(text_of, names)), list(map(column_key, names)), [], [])
    # Surplus cells must be tags if the tags come last and no column before them is free text.
    open_ended = table.keys[-1] in LABEL_HEADERS and all(
        key in (*IMAGE_HEADERS, "split", "group") for key in table.keys[:-1]
    )
    for line, row in grid.rows:
        if not any(map(str.strip, row)):
            continue
        if row[:width] == names:
            findings.repair("repeated header left out", table.place(line))
            continue
        if len(row) < width:
            findings.repair("short row filled with empty cells", table.place(line))
            row += [""] * (width - len(row))
        elif any(map(str.strip, row[width:])):
            if not open_ended:
                cure = "Name every column." if grid.sheet else f"Quote any cell with {delimiter!r}."
                findings.problem(
                    table.place(line), f"{len(row)} cells under {width} headers. {cure}"
                )
                continue
            findings.repair("cells past the last header read as tags", table.place(line))
            row[width - 1] = delimiter.replace("\t", ";").join(row[width - 1 :])
        table.rows.append(row[:width])
        table.lines.append(line)
    return table
