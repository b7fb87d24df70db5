"""Tag tables: a row an image, a row an image and label, or a column a class."""

import dataclasses
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tfrecords_tools.base.errors import UserError
from tfrecords_tools.records.states import ABSENT, PRESENT, UNKNOWN
from tfrecords_tools.sources.annotated import AnnotatedImage, Dataset
from tfrecords_tools.sources.findings import Findings
from tfrecords_tools.sources.image_finder import ImageFinder, portable
from tfrecords_tools.sources.listing import canonical_split, walk
from tfrecords_tools.sources.options import SourceOptions
from tfrecords_tools.sources.split_names import SPLITS, split_named_by
from tfrecords_tools.sources.tables.class_columns import BLANK, mark_of, states_of
from tfrecords_tools.sources.tables.layout import Layout, layout_of
from tfrecords_tools.sources.tables.table_files import Table, read_table, text_of
from tfrecords_tools.sources.tables.tag_cells import TagCell, split_cells
from tfrecords_tools.sources.vocabulary import class_key


class _Sheet(NamedTuple):
    table: Table
    layout: Layout
    split: str | None  # The one that its path names.


@dataclasses.dataclass
class _Entry:
    """An image, its rows in one table, and their places."""

    image: AnnotatedImage
    sheet: _Sheet
    rows: list[tuple[list[str], str]]


def read(source: Path, options: SourceOptions) -> Dataset:
    """Reads a table, or a folder with a table for each split."""
    findings = Findings()
    root = source if source.is_dir() else source.parent
    paths = _tables_in(source, findings) if source.is_dir() else [source]
    sheets = list(_read_sheets(paths, root, findings))
    finder = ImageFinder(root, findings)
    entries = _gather(sheets, finder, root, findings)
    finder.count_unused(everywhere=source.is_dir())

    cells = [
        TagCell(text_of(row[place]), number, where)
        for number, entry in enumerate(entries)
        for row, where in entry.rows
        for place in entry.sheet.layout.tags
    ]
    tags = split_cells(cells, options.tag_separator, findings)
    states = _states_of_cells(sheets, options.blank_labels, findings)
    columns = [sheet.table.header[place] for sheet in sheets for place in sheet.layout.classes]
    classes = tuple(dict.fromkeys([*columns, *sorted(set().union(*tags.values()))]))
    lacking = {sheet.table.path: _lacking(sheet, classes, findings) for sheet in sheets}
    images = [
        _labelled(entry, tags, states, lacking[entry.sheet.table.path], findings)
        for entry in entries
    ]
    files = [image.image for image in images if isinstance(image.image, Path)]
    explicit_absence = any(states[cell] == ABSENT and mark_of(cell) != BLANK for cell in states)
    images = finder.with_unique_ids(images)
    return Dataset(images, classes, findings, (*paths, *files), explicit_absence)


def _tables_in(folder: Path, findings: Findings) -> list[Path]:
    """The tables called after a split; else those whose path mentions one; else the only one."""
    tables = [path for path in walk(folder) if path.suffix.lower() in (".csv", ".tsv")]
    chosen = (
        [path for path in tables if canonical_split(path.stem) in SPLITS]
        or [path for path in tables if split_named_by(path.relative_to(folder).parts)]
        or (tables if len(tables) == 1 else [])
    )
    if not chosen:
        raise UserError(
            f"{folder}: no train.csv, val.csv or test.csv among its {len(tables)} tables. "
            "Give the table itself as --source."
        )
    for path in sorted(set(tables) - set(chosen)):
        findings.repair("table left out", path)
    return chosen


def _read_sheets(paths: list[Path], root: Path, findings: Findings) -> Iterator[_Sheet]:
    for path in paths:
        try:
            table = read_table(path, findings)
        except UserError as error:
            findings.problems.append(str(error))
            continue
        if table.rows:
            split = split_named_by(path.relative_to(root).parts)
            yield _Sheet(table, layout_of(table, findings), split)
        elif len(paths) > 1:
            findings.repair("table without rows left out", path)
        else:
            findings.problem(path, "no rows to read under the header.")


def _gather(
    sheets: list[_Sheet], finder: ImageFinder, root: Path, findings: Findings
) -> list[_Entry]:
    """Brings together the rows of each image in each split."""
    entries: dict[tuple[str, Path], _Entry] = {}
    for sheet in sheets:
        table, layout, _ = sheet
        for row, line in zip(table.rows, table.lines, strict=True):
            where = f"{table.path}, line {line}"
            name, split, group = (
                "" if place is None else text_of(row[place])
                for place in (layout.image, layout.split, layout.group)
            )
            split = canonical_split(split) or sheet.split or ("train" * (layout.split is None))
            if split not in SPLITS:
                findings.problem(where, f"the split {split!r} is not train, val or test.")
                continue
            if not name:
                findings.problem(where, "the row names no image. Name it, or remove the row.")
                continue
            # A missing image is a problem already; its rows stay, to find their problems too.
            path = finder.find(name, [table.path.parent, root], split, where) or Path(name)
            image = AnnotatedImage(portable(name), split, path, where, group=group)
            entry = entries.setdefault((split, path), _Entry(image, sheet, []))
            if entry.sheet is not sheet:
                findings.problem(where, f"{name!r} is in {entry.image.origin} too. Keep one.")
                continue
            if group and not entry.image.group:
                entry.image = dataclasses.replace(entry.image, group=group)
            elif group and group != entry.image.group:
                findings.problem(where, f"{name!r} is in the group {entry.image.group!r} too.")
            entry.rows.append((row, where))
    return list(entries.values())


def _states_of_cells(
    sheets: list[_Sheet], blank_labels: str | None, findings: Findings
) -> dict[str, int]:
    """The state that each mark stands for. A source's tables share one convention."""
    marks = {cell: mark_of(cell) for sheet in sheets for cell in sheet.layout.cells}
    states = states_of(marks.values(), blank_labels)
    for table, layout, _ in sheets:
        unclear = {cell for cell in layout.cells if marks[cell] not in (*states, None)}
        if unclear:
            places = layout.classes if layout.verdict is None else [layout.verdict]
            line, name, cell = next(
                (line, table.header[place], row[place].strip())
                for row, line in zip(table.rows, table.lines, strict=True)
                for place in places
                if row[place] in unclear
            )
            findings.problem(
                f"{table.path}, line {line}",
                f"{repr(cell) if cell else 'an empty cell'} under {name!r} is ambiguous, as other "
                "cells say absent outright. Pass --blank_labels=absent or --blank_labels=unknown.",
            )
    return {cell: states.get(mark, UNKNOWN) for cell, mark in marks.items()}


def _lacking(sheet: _Sheet, classes: tuple[str, ...], findings: Findings) -> tuple[str, ...]:
    """The classes of other tables for which this one has no column, and so leaves unknown."""
    own = {class_key(sheet.table.header[place]) for place in sheet.layout.classes}
    lacking = tuple(name for name in classes if own and class_key(name) not in own)
    for name in lacking:
        findings.repair("class without a column, unknown there", f"{sheet.table.path}, {name!r}")
    return lacking


def _labelled(
    entry: _Entry,
    tags: dict[str, tuple[str, ...]],
    states: dict[str, int],
    lacking: tuple[str, ...],
    findings: Findings,
) -> AnnotatedImage:
    table, layout, _ = entry.sheet
    said: dict[int, list[str]] = {PRESENT: [], ABSENT: [], UNKNOWN: []}
    for row, _ in entry.rows:
        state = PRESENT if layout.verdict is None else states[row[layout.verdict]]
        said[state] += itertools.chain.from_iterable(tags[text_of(row[p])] for p in layout.tags)
        for place in layout.classes:
            said[states[row[place]]].append(table.header[place])
    present = dict.fromkeys(said[PRESENT])
    if disputed := present.keys() & said[ABSENT]:
        cause = f"{min(disputed)!r} is both present and absent in {entry.image.source_id!r}."
        findings.problem(entry.rows[-1][1], f"{cause} Correct one.")
    unknown = set(said[UNKNOWN]).difference(present, said[ABSENT])
    return dataclasses.replace(
        entry.image,
        present=tuple(present),
        unknown=(*sorted(unknown), *lacking),
        labelled=bool(layout.tags or layout.classes),
    )
