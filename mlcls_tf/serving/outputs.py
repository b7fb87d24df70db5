"""The table of tags that `predict` and `suggest` write."""

import contextlib
import csv
import io
import json
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

from mlcls_tf.serving.rows import DECIMALS, Row, Tags
from tfrecords_tools.base import text, written
from tfrecords_tools.base.errors import UserError

RowWriter = Callable[[str, Tags], object]


def check_name(path: Path) -> None:
    """Raises unless a table can have this name."""
    if path.suffix.lower() not in (".csv", ".jsonl", ".parquet") or path.is_dir():
        raise UserError(
            f"--output={path} must be a file that ends in .csv or .jsonl, or in .parquet. For "
            "Label Studio or CVAT, pass --to as well."
        )


@contextlib.contextmanager
def table(path: Path | None, classes: Sequence[str], overwrite: bool) -> Iterator[RowWriter]:
    """Yields a function that adds a row. The file appears whole at the end, or not at all."""
    header = text.csv_header(["image", "labels"], classes)
    if path is None:
        if isinstance(sys.stdout, io.TextIOWrapper):  # The locale may lack a name's letters.
            sys.stdout.reconfigure(encoding="utf-8")
        yield _csv(sys.stdout, header)
        return
    check_name(path)
    suffix = path.suffix.lower()
    with written.replacing(path, overwrite=overwrite) as scratch:
        if suffix == ".parquet":
            from mlcls_tf.serving import parquet  # Arrow is slow to import.

            with parquet.writer(scratch, classes) as write:
                yield write
        else:
            with scratch.open("w", encoding="utf-8", newline="") as file:
                yield _csv(file, header) if suffix == ".csv" else _jsonl(file)


def _csv(file: TextIO, header: list[str]) -> RowWriter:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(header)
    number = f"{{:.{DECIMALS}f}}".format

    def write(image: str, found: Tags) -> None:
        cells = map(text.csv_cell, (text.printable_path(image), ";".join(found.labels)))
        writer.writerow([*cells, *map(number, Row.of(found).values.tolist())])

    return write


def json_row(image: str, found: Tags) -> dict[str, Any]:
    """A line of the JSONL table."""
    return {"image": image, "labels": found.labels, "scores": Row.of(found).scores}


def _jsonl(file: TextIO) -> RowWriter:
    return lambda image, found: file.write(json.dumps(json_row(image, found)) + "\n")
