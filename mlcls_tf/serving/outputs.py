"""The files that `predict` writes: a table of tags, and heatmaps."""

import collections
import contextlib
import csv
import hashlib
import io
import json
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

from mlcls_tf.serving.rows import Row, Tags
from mlcls_tf.serving.tagger import Prediction
from tfrecords_tools.base import files, text, written
from tfrecords_tools.base.errors import UserError

HEATMAPS_MARK = ".heatmaps"

RowWriter = Callable[[str, Prediction], object]


@contextlib.contextmanager
def table(path: Path | None, classes: Sequence[str], overwrite: bool) -> Iterator[RowWriter]:
    """Yields a function that adds a row. The file appears whole at the end, or not at all."""
    header = text.csv_header(["image", "labels"], classes)
    if path is None:
        if isinstance(sys.stdout, io.TextIOWrapper):  # The locale may lack a name's letters.
            sys.stdout.reconfigure(encoding="utf-8")
        yield _csv(sys.stdout, header)
        return
    suffix = path.suffix.lower()
    if suffix not in (".csv", ".jsonl") or path.is_dir():
        raise UserError(
            f"--output={path} must be a file that ends in .csv or .jsonl. For Label Studio or "
            "CVAT, pass --to as well."
        )
    with (
        written.replacing(path, overwrite=overwrite) as scratch,
        scratch.open("w", encoding="utf-8", newline="") as file,
    ):
        yield _csv(file, header) if suffix == ".csv" else _jsonl(file)


def _csv(file: TextIO, header: list[str]) -> RowWriter:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(header)

    def write(image: str, found: Prediction) -> None:
        cells = map(text.csv_cell, (text.printable_path(image), ";".join(found.labels)))
        writer.writerow([*cells, *found.scores.values()])

    return write


def json_row(image: str, found: Tags) -> dict[str, Any]:
    """A line of the JSONL table."""
    return {"image": image, "labels": found.labels, "scores": Row.of(found).scores}


def _jsonl(file: TextIO) -> RowWriter:
    return lambda image, found: file.write(json.dumps(json_row(image, found)) + "\n")


class Heatmaps:
    """Writes `PHOTO-DIGEST.LABEL.jpg`. The digest of its path keeps photos of one name apart."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        if not (folder / HEATMAPS_MARK).exists() and any(folder.glob("[!.]*")):
            raise UserError(f"--heatmaps={folder} holds other files. Give a new or empty folder.")
        (folder / HEATMAPS_MARK).touch()
        self._earlier = collections.defaultdict(list)
        for path in folder.glob("*.*.jpg"):  # With the scratch files that a killed run left.
            name = files.target_of(path).name if path.name.startswith(files.PARTIAL) else path.name
            self._earlier[name.split(".")[0]].append(path)

    def write(self, photo: Path, found: Prediction) -> None:
        """Replaces the photo's overlays, and removes those of labels that it no longer gets."""
        digest = hashlib.sha256(bytes(photo.resolve())).hexdigest()[:10]
        prefix = re.sub(r"[^-\w]+", "_", photo.stem)[:32] + f"-{digest}"
        for path in self._earlier.pop(prefix, []):
            path.unlink()
        for label, picture in found.overlays().items() if found.labels else ():
            target = self._folder / f"{prefix}.{text.file_name(label)}.jpg"
            with files.replacing(target, durable=False) as scratch:
                picture.save(scratch, quality=88)
