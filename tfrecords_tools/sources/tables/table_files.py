"""The header and rows of a table, as spreadsheets and scripts save it."""

import csv
import dataclasses
import io
import itertools
import re
from pathlib import Path

from tfrecords_tools.base.errors import UserError
from tfrecords_tools.sources.findings import Findings
from tfrecords_tools.sources.text_files import read_start, read_text

# Headers, as `column_key` reduces them, from the surest to the least sure.
IMAGE_HEADERS = (
    *("image", "images", "imagepath", "imgpath", "filepath", "path", "imagefile", "imagefilename"),
    *("filename", "filenames", "fname", "file", "imagename", "imgname", "img", "imageid", "imgid"),
    *("imageindex", "photoid", "id", "name", "photo", "picture"),
)
LABEL_HEADERS = (
    *("labels", "tags", "label", "tag", "classes", "class", "labelname", "classname", "keywords"),
    *("categories", "category", "findinglabels", "attributeids", "target", "targets"),
)
TABLE_SUFFIXES = (".csv", ".tsv")
_DELIMITERS = ",;\t|"
_TITLE_LINES = 30


@dataclasses.dataclass(frozen=True)
class Table:
    """A table whose every row is as long as its header.

    Attributes:
        keys: The header, reduced by `column_key`.
        rows: The cells as they are in the file; `text_of` gives what one says.
        lines: The line on which each row ends, from 1.
    """

    path: Path
    header: list[str]
    keys: list[str]
    rows: list[list[str]]
    lines: list[int]

    def column(self, *keys: str) -> int | None:
        """The place of the first of `keys` that heads a column."""
        return next((self.keys.index(key) for key in keys if key in self.keys), None)


def column_key(header: str) -> str:
    """A header without case, spaces or punctuation: `File Name` and `file_name` are one."""
    return re.sub(r"[\W_]", "", header.casefold())


def label_key(key: str) -> str:
    """A key without its number, since `tag1`, `tag2` and so on all hold tags."""
    return key.rstrip("0123456789")


def text_of(cell: str) -> str:
    """A cell without stray spaces, or the apostrophe that keeps a spreadsheet from running it."""
    cell = cell.strip()
    return cell[1:] if cell.startswith(("'=", "'+", "'-", "'@")) else cell


def is_tag_table(path: Path) -> bool:
    """Whether the file starts with a header that has an image column."""
    try:
        _find_header(path, read_start(path).splitlines())
    except UserError:
        return False
    return True


def read_table(path: Path, findings: Findings) -> Table:
    """Reads the table, leaving out a title, blank rows and repeats of the header."""
    lines = io.StringIO(read_text(path), newline=None).readlines()
    start, delimiter, header = _find_header(path, lines)
    table = Table(path, list(map(text_of, header)), list(map(column_key, header)), [], [])
    # Only where no free text comes before the tags can surplus cells be nothing but tags.
    open_ended = table.keys[-1] in LABEL_HEADERS and all(
        key in (*IMAGE_HEADERS, "split", "group") for key in table.keys[:-1]
    )
    width, line = len(header), start + 1
    reader = csv.reader(lines[line:], delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            line = start + 1 + reader.line_num
            where = f"{path}, line {line}"
            if not any(map(str.strip, row)):
                continue
            if row[:width] == header:
                findings.repair("repeated header left out", where)
                continue
            if len(row) < width:
                findings.repair("short row filled with empty cells", where)
                row += [""] * (width - len(row))
            elif any(map(str.strip, row[width:])):
                if not open_ended:
                    cause = f"{len(row)} cells under {width} headers."
                    findings.problem(where, f"{cause} Quote any cell that holds {delimiter!r}.")
                    continue
                findings.repair("cells past the last header read as tags", where)
                row[width - 1] = delimiter.replace("\t", ";").join(row[width - 1 :])
            table.rows.append(row[:width])
            table.lines.append(line)
    except csv.Error as error:
        raise UserError(f"{path}, line {line + 1}: {error}. Check its quotation marks.") from None
    return table


def _find_header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """The index, delimiter and cells of the line that looks most like a header."""
    candidates = []
    for (index, line), delimiter in itertools.product(enumerate(lines[:_TITLE_LINES]), _DELIMITERS):
        try:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        except csv.Error:
            continue
        while cells and not cells[-1].strip():
            cells.pop()
        keys = set(map(column_key, cells))
        if keys.intersection(IMAGE_HEADERS):
            has_labels = not set(map(label_key, keys)).isdisjoint(LABEL_HEADERS)
            # A row with the tags `photo` and `tag` names an image file; no header does.
            names_file = re.search(r"\.(jpe?g|png)\b", line, re.IGNORECASE) is not None
            rank = (not names_file, has_labels, len(cells) > 1, -index, len(cells))
            candidates.append((rank, index, delimiter, cells))
    if not candidates:
        raise UserError(
            f"{path}: no header with an `image` column. Start the table with a row such as "
            "`image,labels`, or `image` and a column for each class."
        )
    return max(candidates, key=lambda candidate: candidate[0])[1:]
