"""Finding a table's header among its first rows."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from tfrecords_tools.sources.image_names import names_an_image
from tfrecords_tools.sources.listing import canonical_split
from tfrecords_tools.sources.split_names import SPLITS

# Headers, as `column_key` reduces them, from the surest to the least sure.
IMAGE_HEADERS = (
    *("image", "images", "imagepath", "imgpath", "filepath", "path", "imagefile", "imagefilename"),
    *("filename", "filenames", "fname", "file", "imagename", "imgname", "img", "imageid", "imgid"),
    *("imageindex", "photoid", "id", "name", "photo", "picture"),
)
VAGUE_IMAGE_HEADERS = ("id", "name")
LABEL_HEADERS = (
    *("labels", "tags", "label", "tag", "classes", "class", "labelname", "classname", "keywords"),
    *("categories", "category", "findinglabels", "attributeids", "target", "targets"),
)
TITLE_LINES = 30  # The header is looked for in so many rows.


class Header(NamedTuple):
    """A table's header, the delimiter that gave it, and the index of the row after it."""

    cells: list[str]
    delimiter: str
    end: int


def column_key(header: str) -> str:
    """A header without case, spaces or punctuation: `File Name` and `file_name` are one."""
    return re.sub(r"[\W_]", "", header.casefold())


def label_key(key: str) -> str:
    """A key without its number, since `tag1`, `tag2` and so on all hold tags."""
    return key.rstrip("0123456789")


def find_header(first_rows: Mapping[str, list[list[str]]]) -> Header | None:
    """The likeliest header, given the first rows as each possible delimiter splits them."""
    known, inferred = [], []
    for delimiter, rows in first_rows.items():
        rows = list(map(_without_empty_end, rows))
        first = next((i for i, row in enumerate(rows) if any(map(names_an_image, row))), None)
        for index, cells in enumerate(rows[:first]):
            keys = set(map(column_key, cells))
            if keys.intersection(IMAGE_HEADERS):
                has_labels = not set(map(label_key, keys)).isdisjoint(LABEL_HEADERS)
                rank = (has_labels, len(cells) > 1, -index, len(cells))
                known.append((rank, Header(cells, delimiter, index + 1)))
        if first is not None:
            inferred.append(((-first, len(rows[first])), _infer(rows, first, delimiter)))
    by_name = max(known)[1] if known else None
    by_content = max(inferred, key=lambda found: found[0])[1] if inferred else None
    if by_name and by_content and len(by_name.cells) == 1 and by_content.end > by_name.end:
        return by_content  # The row of one cell was a title, such as "Images".
    return by_name or by_content


def _infer(rows: list[list[str]], first: int, delimiter: str) -> Header | None:
    """The header of a table whose rows name image files from the index `first` on.

    It is the row above them. Without one, rows of an image and its tags explain themselves.
    """
    above = [index for index in range(first) if len(rows[index]) > 1]
    if above:
        return Header(rows[above[-1]], delimiter, above[-1] + 1)
    has_split = canonical_split(rows[first][0]) in (*SPLITS, "unassigned")
    body = [row[has_split:] for row in rows[first:] if row]
    cells = [cell for row in body for cell in row[1:]]
    has_numbers = any(re.fullmatch(r"[-+.,\s]*\d[-+.,\s\d]*", cell) for cell in cells)
    if has_numbers or not all(row and names_an_image(row[0]) for row in body):
        return None
    return Header(["split"] * has_split + ["image"] + ["labels"] * bool(cells), delimiter, first)


def _without_empty_end(cells: list[str]) -> list[str]:
    filled = [place for place, cell in enumerate(cells) if cell.strip()]
    return cells[: filled[-1] + 1] if filled else []
