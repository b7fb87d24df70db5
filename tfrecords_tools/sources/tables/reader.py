"""Tag tables: a row an image, a row an image and label, or a column a class."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

from tfrecords_tools.records.states import ABSENT, PRESENT, UNKNOWN
from tfrecords_tools.sources.annotated import AnnotatedImage, Dataset
from tfrecords_tools.sources.findings import Findings
from tfrecords_tools.sources.image_finder import ImageFinder, export_root
from tfrecords_tools.sources.label_studio.reader import dataset_of
from tfrecords_tools.sources.label_studio.tasks import Entry, is_flat_export
from tfrecords_tools.sources.options import SourceOptions
from tfrecords_tools.sources.split_names import split_named_by
from tfrecords_tools.sources.tables import open_images
from tfrecords_tools.sources.tables.class_columns import BLANK, NOT_GIVEN, mark_of, states_of
from tfrecords_tools.sources.tables.containers import NOT_LABELLED
from tfrecords_tools.sources.tables.entries import ImageRows, Sheet, gather
from tfrecords_tools.sources.tables.layout import layout_of
from tfrecords_tools.sources.tables.table_files import Table, find_tables, read_tables, text_of
from tfrecords_tools.sources.tables.tag_cells import TagCell, split_cells
from tfrecords_tools.sources.untagged import settle_untagged
from tfrecords_tools.sources.vocabulary import class_key


def read(source: Path, options: SourceOptions) -> Dataset:
    """Reads a table, or a folder with a table for each split."""
    findings = Findings()
    paths = find_tables(source, findings) if source.is_dir() else [source]
    tables = list(_read_tables(paths, findings))
    if tables and all(is_flat_export(_as_entries(table, 100)) for table in tables):
        return dataset_of({table.path: _as_entries(table) for table in tables}, source, findings)
    root = export_root(source)
    sheets = [
        Sheet(
            table,
            layout_of(table, findings),
            split_named_by([*table.path.relative_to(root).parts, table.sheet]),
        )
        for table in tables
    ]
    finder = ImageFinder(root, findings)
    entries = gather(sheets, finder, root, findings)
    finder.count_unused(everywhere=source.is_dir())

    beside = {path for table in tables for path in table.path.parent.glob("*.csv")}
    descriptions = sorted(filter(open_images.is_class_descriptions, beside))
    tags = _tags_of_cells(entries, descriptions, options.tag_separator, findings)
    states = _states_of_cells(sheets, options.blank_labels, findings)
    denials = {
        cell
        for cell in states
        if states[cell] == ABSENT and mark_of(cell) not in (BLANK, NOT_GIVEN)
    }
    explicit_absence = bool(denials)
    columns = [sheet.table.header[place] for sheet in sheets for place in sheet.layout.classes]
    classes = tuple(dict.fromkeys([*columns, *sorted(set().union(*tags.values()))]))
    lacking = {id(sheet): _lacking(sheet, classes, findings) for sheet in sheets}
    images = [
        _labelled(entry, tags, states, lacking[id(entry.sheet)], explicit_absence, findings)
        for entry in entries
    ]
    # In `predict`'s table an empty cell is the model's answer, which the user has let stand.
    is_predicted = any(sheet.layout.scored for sheet in sheets)
    blank_labels = options.blank_labels or ("absent" if is_predicted else None)
    blank = [
        not image.present and _is_blank(entry) for image, entry in zip(images, entries, strict=True)
    ]
    images = settle_untagged(finder.with_unique_ids(images), blank, blank_labels, findings)
    # Whoever corrected such a table saw every class's score, so a tag that is not there is absent.
    explicit_absence |= all(sheet.layout.scored for sheet in sheets)
    used = (*paths, *descriptions)
    if NOT_GIVEN not in map(mark_of, states):
        return Dataset(images, classes, findings, used, explicit_absence)
    ruled_out = {
        image.source_id: names
        for image, entry in zip(images, entries, strict=True)
        if (names := _ruled_out(entry, denials))
    }
    return Dataset(images, classes, findings, used, ruled_out=ruled_out)


def _read_tables(paths: list[Path], findings: Findings) -> Iterator[Table]:
    for path in paths:
        with findings.collecting():
            tables = read_tables(path, findings)
            for table in tables:
                if table.rows:
                    yield table
                elif len(paths) > 1 or len(tables) > 1:
                    findings.repair("table without rows left out", table.name)
                else:
                    findings.problem(table.name, "no rows to read under the header.")


def _as_entries(table: Table, most: int | None = None) -> list[Entry]:
    return [
        (table.place(line), dict(zip(table.header, row, strict=True)))
        for line, row in zip(table.lines[:most], table.rows[:most], strict=True)
    ]


def _tags_of_cells(
    entries: list[ImageRows], descriptions: list[Path], separator: str | None, findings: Findings
) -> dict[str, tuple[str, ...]]:
    """The tags in each text that a tags column holds."""
    cells = [
        TagCell(text, number, where)
        for number, entry in enumerate(entries)
        for row, where in entry.rows
        for place in entry.sheet.layout.tags
        if (text := text_of(row[place])) != NOT_LABELLED
    ]
    layouts = {id(entry.sheet): entry.sheet.layout for entry in entries}.values()
    tags = split_cells(
        cells, separator, findings, (name for each in layouts for name in each.scored)
    )
    names = open_images.names_of_codes(descriptions)
    return {text: tuple(names.get(tag, tag) for tag in found) for text, found in tags.items()}


def _is_blank(entry: ImageRows) -> bool:
    """Whether the rows of an image without tags say nothing at all, not even absent or unknown."""
    layout = entry.sheet.layout
    marks = layout.classes if layout.verdict is None else [layout.verdict]
    return bool(layout.tags or layout.classes) and all(
        all(mark_of(row[place]) == BLANK for place in marks)
        and all(text_of(row[place]) != NOT_LABELLED for place in layout.tags)
        for row, _ in entry.rows
    )


def _ruled_out(entry: ImageRows, denials: set[str]) -> tuple[str, ...]:
    """The classes whose cells in an image's rows are among `denials`."""
    table, layout, _ = entry.sheet
    return tuple(
        table.header[at] for row, _ in entry.rows for at in layout.classes if row[at] in denials
    )


def _states_of_cells(
    sheets: list[Sheet], blank_labels: str | None, findings: Findings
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
                table.place(line),
                f"{repr(cell) if cell else 'an empty cell'} under {name!r} is ambiguous, as other "
                "cells say absent outright. Pass --blank_labels=absent or --blank_labels=unknown.",
            )
    return {cell: states.get(mark, UNKNOWN) for cell, mark in marks.items()}


def _lacking(sheet: Sheet, classes: tuple[str, ...], findings: Findings) -> tuple[str, ...]:
    """The classes of other tables for which this one has no column, and so leaves unknown."""
    own = {class_key(sheet.table.header[place]) for place in sheet.layout.classes}
    lacking = tuple(name for name in classes if own and class_key(name) not in own)
    for name in lacking:
        findings.repair("class without a column, unknown there", f"{sheet.table.name}, {name!r}")
    return lacking


def _labelled(
    entry: ImageRows,
    tags: dict[str, tuple[str, ...]],
    states: dict[str, int],
    lacking: tuple[str, ...],
    explicit_absence: bool,
    findings: Findings,
) -> AnnotatedImage:
    table, layout, _ = entry.sheet
    said: dict[int, list[str]] = {PRESENT: [], ABSENT: [], UNKNOWN: []}
    # A table that rules classes out row by row, as Open Images does, leaves the others open.
    is_partial = layout.verdict is not None and explicit_absence
    for row, _ in entry.rows:
        texts = [text_of(row[place]) for place in layout.tags]
        is_partial |= NOT_LABELLED in texts
        state = PRESENT if layout.verdict is None else states[row[layout.verdict]]
        said[state] += [tag for text in texts for tag in tags.get(text, ())]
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
        labelled=bool(layout.tags or layout.classes) and not is_partial,
        absent=tuple(said[ABSENT]) if is_partial else (),
    )
