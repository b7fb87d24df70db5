"""The rows of cells in a text file, a workbook or a list of JSON objects."""

import csv
import io
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import python_calamine

from tfrecords_tools.base.errors import UserError
from tfrecords_tools.base.limits import read_annotation
from tfrecords_tools.sources.tables.header import (
    LABEL_HEADERS,
    TITLE_LINES,
    Header,
    column_key,
    find_header,
)
from tfrecords_tools.sources.text_files import parse_json, read_json, read_lines, read_text

TEXT_SUFFIXES = (".csv", ".tsv")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
NOT_LABELLED = "?"  # In a tags column.
_DELIMITERS = ",;\t|"


class Grid(NamedTuple):
    """A table before it is checked.

    Attributes:
        sheet: The worksheet's name, or empty for a file that is one table.
        header: None if none was found.
        rows: The cells of each row below the header, with the number of its last line.
    """

    sheet: str
    header: Header | None
    rows: Iterable[tuple[int, list[str]]]


def read_grids(path: Path) -> list[Grid]:
    """The tables in a file: one, or one for each visible sheet of a workbook."""
    suffix = path.suffix.lower()
    if suffix in WORKBOOK_SUFFIXES:
        return list(_worksheets(path))
    if suffix in JSON_SUFFIXES:
        return [_json_grid(path)]
    return [text_grid(path, read_text(path))]


def text_grid(path: Path, text: str) -> Grid:
    """The table in `text`, which is the content of `path` or its start."""
    lines = io.StringIO(text, newline=None).readlines()
    header = find_header(
        {each: [_cells(line, each) for line in lines[:TITLE_LINES]] for each in _DELIMITERS}
    )
    return Grid("", header, _text_rows(path, lines, header) if header else ())


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []


def _text_rows(path: Path, lines: list[str], header: Header) -> Iterator[tuple[int, list[str]]]:
    line, body = header.end, lines[header.end :]
    reader = csv.reader(body, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            line = header.end + reader.line_num
            yield line, row
    except csv.Error as error:
        raise UserError(f"{path}, line {line + 1}: {error}. Check its quotation marks.") from None


def _worksheets(path: Path) -> Iterator[Grid]:
    try:
        book = python_calamine.load_workbook(io.BytesIO(read_annotation(path)))
        for about in book.sheets_metadata:
            if about.visible == python_calamine.SheetVisibleEnum.Visible:
                rows = _sheet_rows(book.get_sheet_by_name(about.name, load_merged_cells=True))
                header = find_header({";": rows[:TITLE_LINES]})
                end = header.end if header else len(rows)
                yield Grid(about.name, header, enumerate(rows[end:], end + 1))
    except python_calamine.CalamineError as error:
        raise UserError(
            f"{path}: it is not a readable workbook ({error}). Save it again, without a password."
        ) from None


def _sheet_rows(sheet: Any) -> list[list[str]]:
    rows = [list(map(_text, row)) for row in sheet.to_python(skip_empty_area=False)]
    # Cells that are merged downwards show one value on all their rows, but only the first holds it.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    margin = sheet.start[1] if sheet.start else 0
    return [row[margin:] for row in rows]


def _json_grid(path: Path) -> Grid:
    if path.suffix.lower() == ".json":
        document = read_json(path)
        objects = list(enumerate(document if isinstance(document, list) else [document], 1))
    else:
        objects = [(n, parse_json(line, f"{path}, line {n}")) for n, line in read_lines(path)]
    rows = []
    for number, fields in objects:
        if not isinstance(fields, dict):
            raise UserError(f"{path}, line {number}: it is not an object with an image and labels.")
        # Hugging Face keeps the classes of boxes inside `objects`.
        inner = fields.get("objects")
        rows.append((number, inner | fields if isinstance(inner, dict) else fields))
    names = list(dict.fromkeys(name for _, fields in rows for name in fields))
    nulls = [NOT_LABELLED * (column_key(name) in LABEL_HEADERS) for name in names]
    columns = list(zip(names, nulls, strict=True))
    cells = [
        (
            number,
            [
                null if (value := fields.get(name)) is None else _text(value)
                for name, null in columns
            ],
        )
        for number, fields in rows
    ]
    found = find_header({";": [names, *(row for _, row in cells[:1])]})
    return Grid("", Header(names, ";", 0) if found else None, cells)


def _text(value: Any) -> str:
    """A typed cell as a text file would hold it. Workbooks store whole numbers as floats."""
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
