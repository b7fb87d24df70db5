"""What each column of a tag table is for."""

import dataclasses

from tfrecords_tools.sources.findings import Findings
from tfrecords_tools.sources.tables.class_columns import BLANK, mark_of
from tfrecords_tools.sources.tables.table_files import (
    IMAGE_HEADERS,
    LABEL_HEADERS,
    Table,
    label_key,
)

_ROW_NUMBERS = ("", "unnamed0", "index", "id")
_VAGUE_HEADERS = ("class", "category", "categories", "keywords", "target")
_VERDICT_HEADERS = ("confidence", "present", "state", "value")


@dataclasses.dataclass(frozen=True)
class Layout:
    """The places of a table's columns. With neither tags nor classes, it has no labels.

    Attributes:
        tags: Columns whose cells list tags.
        verdict: Says whether the row's tags are present, as Open Images' `Confidence` does.
        classes: Columns that are headed by a class and hold marks such as 0 and 1.
        cells: Every different cell of `verdict` and `classes`.
    """

    image: int
    split: int | None
    group: int | None
    tags: list[int]
    verdict: int | None
    classes: list[int]
    cells: set[str]


def layout_of(table: Table, findings: Findings) -> Layout:
    """Tells the columns apart by header and content, and counts those that it leaves out."""
    cells = [set(column) for column in zip(*table.rows, strict=True)]
    marks = [set(map(mark_of, column)) - {BLANK} for column in cells]
    # A column of marks is a class's, even where the class is called `photo` or `tag`.
    marked = {place for place, found in enumerate(marks) if found and None not in found}
    images = [table.keys.index(key) for key in IMAGE_HEADERS if key in table.keys]
    image = min(images, key=marked.__contains__)
    split, group = table.column("split", "set", "subset"), table.column("group")
    split = None if split in marked else split
    rest = [place for place in range(len(cells)) if place not in (image, split, group)]

    tags: list[int] = []
    for key in LABEL_HEADERS:
        found = [place for place in rest if label_key(table.keys[place]) == key]
        one_of_the_classes = all(None not in marks[place] for place in found) and any(
            table.keys[place] not in (*_ROW_NUMBERS, *_VERDICT_HEADERS)
            for place in marked.intersection(rest)
            if place not in found or len(found) > 1
        )
        if found and not one_of_the_classes:
            tags = found
            break
    verdict = table.column(*_VERDICT_HEADERS) if tags else None
    verdict = verdict if verdict in marked else None
    if tags and key in _VAGUE_HEADERS and len(marked.intersection(rest) - {*tags, verdict}) > 1:
        findings.problem(
            table.path,
            f"are the labels under {table.header[tags[0]]!r}, or in the 0/1 columns? "
            "Head that column `labels`, or remove it.",
        )
    classes = [] if tags else _class_columns(table, rest, marks, findings)

    if classes and group in marked:
        findings.problem(table.path, "is `group` a class? Rename it, or give the groups names.")
    left_out = sorted(set(rest) - {*tags, *classes, verdict})
    for place in left_out:
        findings.repair("column left out", f"{table.path}, {table.header[place]!r}")
    if not tags and not classes and any(table.keys[p] not in _ROW_NUMBERS for p in left_out):
        findings.problem(
            table.path, "no `labels` column and no 0/1 columns. Head the tags' column `labels`."
        )
    read = classes if verdict is None else [verdict]
    return Layout(
        image, split, group, tags, verdict, classes, set().union(*(cells[p] for p in read))
    )


def _class_columns(
    table: Table, places: list[int], marks: list[set[int | None]], findings: Findings
) -> list[int]:
    classes = []
    for place in places:
        name = table.header[place]
        numbers_rows = table.keys[place] in _ROW_NUMBERS and (
            place == 0 or None in marks[place] or not (name or marks[place])
        )
        no_tags = not marks[place] and table.keys[place] in ("labels", "tags")
        if numbers_rows or no_tags or marks[place] == {None}:
            continue
        if not name:
            findings.problem(table.path, f"column {place + 1} has no header. Name its class.")
        elif None in marks[place]:
            row = next(i for i, cells in enumerate(table.rows) if mark_of(cells[place]) is None)
            findings.problem(
                f"{table.path}, line {table.lines[row]}",
                f"{table.rows[row][place]!r} under {name!r} is neither present nor absent. "
                "Write 1 or 0, or remove the column if it is not a class.",
            )
        classes.append(place)
    return classes
