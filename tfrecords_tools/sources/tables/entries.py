"""Bringing together the rows of each image."""

import dataclasses
from pathlib import Path
from typing import NamedTuple

from tfrecords_tools.sources.annotated import AnnotatedImage
from tfrecords_tools.sources.findings import Findings
from tfrecords_tools.sources.image_finder import ImageFinder
from tfrecords_tools.sources.image_names import portable
from tfrecords_tools.sources.listing import canonical_split
from tfrecords_tools.sources.split_names import SPLITS
from tfrecords_tools.sources.tables.layout import Layout
from tfrecords_tools.sources.tables.table_files import Table, text_of


class Sheet(NamedTuple):
    """A table, what its columns are for, and the split that its path or sheet names."""

    table: Table
    layout: Layout
    split: str | None


@dataclasses.dataclass
class ImageRows:
    """An image, its rows in one table, and their places."""

    image: AnnotatedImage
    sheet: Sheet
    rows: list[tuple[list[str], str]]


def gather(
    sheets: list[Sheet], finder: ImageFinder, root: Path, findings: Findings
) -> list[ImageRows]:
    """Brings together the rows of each image in each split."""
    entries: dict[tuple[str, Path], ImageRows] = {}
    for sheet in sheets:
        table, layout, _ = sheet
        for row, line in zip(table.rows, table.lines, strict=True):
            where = table.place(line)
            name, split, group = (
                "" if place is None else text_of(row[place])
                for place in (layout.image, layout.split, layout.group)
            )
            split = _split_of(split, name, sheet)
            if split not in SPLITS:
                findings.problem(where, f"the split {split!r} is not train, val or test.")
                continue
            if not name:
                findings.problem(where, "the row names no image. Name it, or remove the row.")
                continue
            # A missing image is a problem already; its rows stay, to find their problems too.
            path = finder.find(name, [table.path.parent, root], split, where) or Path(name)
            image = AnnotatedImage(portable(name), split, path, where, group=group)
            entry = entries.setdefault((split, path), ImageRows(image, sheet, []))
            if entry.sheet is not sheet:
                findings.problem(where, f"{name!r} is in {entry.image.origin} too. Keep one.")
                continue
            if group and not entry.image.group:
                entry.image = dataclasses.replace(entry.image, group=group)
            elif group and group != entry.image.group:
                findings.problem(where, f"{name!r} is in the group {entry.image.group!r} too.")
            entry.rows.append((row, where))
    return list(entries.values())


def _split_of(cell: str, image: str, sheet: Sheet) -> str:
    """The row's split: its cell's, else its table's. Empty if it has none where others do."""
    if split := canonical_split(cell) or sheet.split:
        return "train" if split == "unassigned" else split  # Vertex AI's word for any split.
    if sheet.layout.split is not None:
        return ""
    # Hugging Face's metadata file may stand above the folders of the splits.
    folder = canonical_split(portable(image).partition("/")[0])
    return folder if sheet.table.path.stem == "metadata" and folder in SPLITS else "train"
