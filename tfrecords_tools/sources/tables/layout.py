"""What each column of a tag table is for."""

import dataclasses
import re

from tfrecords_tools.sources.findings import Findings
from tfrecords_tools.sources.image_names import names_an_image
from tfrecords_tools.sources.tables.class_columns import BLANK, mark_of
from tfrecords_tools.sources.tables.header import (
    IMAGE_HEADERS,
    LABEL_HEADERS,
    VAGUE_IMAGE_HEADERS,
    label_key,
)
from tfrecords_tools.sources.tables.table_files import Table

_SCORE = re.compile(r"(0|1)([.,]\d*)?|\d([.,]\d+)?[eE]-\d+|")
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
        scored: The classes that head columns of scores, in a table that `predict` wrote.
    """

    image: int
    split: int | None
    group: int | None
    tags: list[int]
    verdict: int | None
    classes: list[int]
    cells: set[str]
    scored: list[str]


def layout_of(table: Table, findings: Findings) -> Layout:
    """Tells the columns apart by header and content, and counts those that it leaves out."""
    cells = [set(column) for column in zip(*table.rows, strict=True)]
    marks = [set(map(mark_of, column)) - {BLANK} for column in cells]
    # A column of marks such as 0 and 1 is a class, even if its header is `photo` or `tag`.
    marked = {place for place, found in enumerate(marks) if found and None not in found}
    scores = _score_columns(table, cells, marks)
    marked -= scores
    free = [place for place in range(len(cells)) if place not in scores]

    def column(*keys: str) -> int | None:
        return next((place for key in keys for place in free if table.keys[place] == key), None)

    image = _image_column(table, free, marked, findings)
    split, group = column("split", "set", "subset"), column("group")
    split = None if split in marked else split
    rest = [place for place in free if place not in (image, split, group)]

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
    verdict = column(*_VERDICT_HEADERS) if tags else None
    verdict = verdict if verdict in marked else None
    if tags and key in _VAGUE_HEADERS and len(marked.intersection(rest) - {*tags, verdict}) > 1:
        findings.problem(
            table.name,
            f"are the labels under {table.header[tags[0]]!r}, or in the 0/1 columns? "
            "Head that column `labels`, or remove it.",
        )
    classes = [] if tags else _class_columns(table, rest, marks, findings)

    if classes and group in marked:
        findings.problem(table.name, "is `group` a class? Rename it, or give the groups names.")
    left_out = sorted(set(rest) - {*tags, *classes, verdict})
    for place in left_out:
        findings.repair("column left out", f"{table.name}, {table.header[place]!r}")
    if not tags and not classes and any(table.keys[p] not in _ROW_NUMBERS for p in left_out):
        findings.problem(
            table.name,
            "no `labels` column and no 0/1 columns. Head the tags' column `labels`, "
            "as in `image,labels`.",
        )
    read = classes if verdict is None else [verdict]
    used = set().union(*(cells[place] for place in read))
    scored = [table.header[place] for place in sorted(scores)]
    return Layout(image, split, group, tags, verdict, classes, used, scored)


def _score_columns(table: Table, cells: list[set[str]], marks: list[set[int | None]]) -> set[int]:
    """The columns of scores that `predict` puts beside `image,labels`, whatever their headers."""
    if "image" not in table.keys or "labels" not in table.keys:
        return set()
    image, labels = table.keys.index("image"), table.keys.index("labels")
    scores = {
        place
        for place in range(len(cells))
        if marks[place] and all(_SCORE.fullmatch(cell.strip()) for cell in cells[place])
    } - {image, labels}
    # Numbers such as a `quality` are no scores: some of the headers must be among the tags.
    tags = "".join(cells[labels]).strip().casefold()
    are_classes = not tags or any(table.header[place].casefold() in tags for place in scores)
    return scores if are_classes and any(None in marks[place] for place in scores) else set()


def _image_column(table: Table, places: list[int], marked: set[int], findings: Findings) -> int:
    """The column with an image's header or, where that is just `id` or missing, with file names."""
    headed = [place for key in IMAGE_HEADERS for place in places if table.keys[place] == key]
    best = min(headed, key=marked.__contains__, default=None)
    if best is not None and table.keys[best] not in VAGUE_IMAGE_HEADERS:
        return best
    first = table.rows[:20]
    named = [place for place in places if any(names_an_image(row[place]) for row in first)]
    if best is not None:  # Photos that were downloaded from a column of addresses go by their ids.
        named = [place for place in named if not any("://" in row[place] for row in first)]
        if best in named or not named:
            return best
    if len(named) != 1:
        options = " or ".join(repr(table.header[place]) for place in named) or "which header"
        findings.problem(
            table.name, f"are the images under {options}? Give each its own row, under `image`."
        )
    return named[0] if named else 0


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
            findings.problem(table.name, f"column {place + 1} has no header. Name its class.")
        elif None in marks[place]:
            row = next(i for i, cells in enumerate(table.rows) if mark_of(cells[place]) is None)
            findings.problem(
                table.place(table.lines[row]),
                f"{table.rows[row][place]!r} under {name!r} is neither present nor absent. "
                "Write 1 or 0, or remove the column if it is not a class.",
            )
        classes.append(place)
    return classes
