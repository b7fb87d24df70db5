"""Reading an annotation file as text or as JSON."""

import json
import os
from pathlib import Path
from typing import Any

from tfrecords_tools.base.errors import UserError
from tfrecords_tools.base.limits import read_annotation


def read_text(path: Path) -> str:
    """The file's text. It is UTF-8 unless a byte-order mark says UTF-16 or UTF-32."""
    data = read_annotation(path)
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise UserError(f"{path}: not UTF-8 text (byte {error.start}). Save it as UTF-8.") from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise UserError(f"{path}, line {line}: a NUL character. Save the file as plain UTF-8 text.")
    return text


def read_start(path: Path, size: int = 1 << 16) -> str:
    """The start of a file as text, to tell what kind of file it is. Empty if it cannot be read."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):  # noqa: PTH113
        return ""
    with path.open("rb") as file:
        data = file.read(size)
    return data.decode(json.detect_encoding(data), errors="replace")


def read_json(path: Path, **hooks: Any) -> Any:
    """The file's JSON document. `hooks` go to `json.loads`."""
    return parse_json(read_text(path), path, **hooks)


def parse_json(text: str, where: object, **hooks: Any) -> Any:
    """The JSON document in `text`, which is at `where`."""
    try:
        return json.loads(text, **hooks)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{where}: not valid JSON ({error}). Export it again.") from None


def read_lines(path: Path) -> list[tuple[int, str]]:
    """The lines that are not blank, stripped, each with its number from 1."""
    lines = enumerate(map(str.strip, read_text(path).splitlines()), start=1)
    return [(number, line) for number, line in lines if line]
