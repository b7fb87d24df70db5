"""Reading an annotation file as text."""

from pathlib import Path

from tfrecords_tools.base.errors import UserError
from tfrecords_tools.base.limits import read_annotation


def read_text(path: Path) -> str:
    """The file's text, without a byte-order mark."""
    try:
        text = read_annotation(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path}: not UTF-8 text (byte {error.start}). Save it as UTF-8.") from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise UserError(f"{path}, line {line}: a NUL character. Save the file as plain UTF-8 text.")
    return text


def read_lines(path: Path) -> list[tuple[int, str]]:
    """The lines that are not blank, stripped, each with its number from 1."""
    lines = enumerate(map(str.strip, read_text(path).splitlines()), start=1)
    return [(number, line) for number, line in lines if line]
