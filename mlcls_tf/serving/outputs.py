"""The files that `predict` writes: a table of tags, and heatmaps."""

import collections
import contextlib
import csv
import hashlib
import json
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TextIO

from mlcls_tf.serving.tagger import Prediction
from tfrecords_tools.base import files, text
from tfrecords_tools.base.errors import UserError

HEATMAPS_MARK = ".heatmaps"

RowWriter = Callable[[str, Prediction], object]


@contextlib.contextmanager
def table(path: Path | None, classes: Sequence[str], overwrite: bool) -> Iterator[RowWriter]:
    """Yields a function that adds a row. The file appears whole at the end, or not at all."""
    header = text.csv_header(["image", "labels"], classes)
    if path is None:
        yield _csv(sys.stdout, header)
        return
    suffix = path.suffix.lower()
    if suffix not in (".csv", ".jsonl") or path.is_dir():
        raise UserError(f"--output={path} must be a file that ends in .csv or .jsonl.")
    if (
        path.exists()
        and path.stat().st_size
        and not (overwrite or _is_earlier_output(path, header))
    ):
        raise UserError(
            f"{path} exists, and is not an earlier output for these classes. Give another "
            "--output, or pass --overwrite."
        )
    with (
        files.replacing(path) as scratch,
        scratch.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file,
    ):
        yield _csv(file, header) if suffix == ".csv" else _jsonl(file)


def _csv(file: TextIO, header: list[str]) -> RowWriter:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(header)
    return lambda image, found: writer.writerow(
        [text.csv_cell(image), text.csv_cell(";".join(found.labels)), *found.scores.values()]
    )


def _jsonl(file: TextIO) -> RowWriter:
    return lambda image, found: file.write(
        json.dumps({"image": image, "labels": found.labels, "scores": found.scores}) + "\n"
    )


def _is_earlier_output(path: Path, header: list[str]) -> bool:
    with path.open(encoding="utf-8", errors="replace", newline="") as file:
        try:
            if path.suffix.lower() == ".csv":
                return next(csv.reader(file)) == header
            return list(json.loads(file.readline())) == ["image", "labels", "scores"]
        except (csv.Error, ValueError, TypeError):
            return False


class Heatmaps:
    """Writes `PHOTO-DIGEST.LABEL.jpg`; the digest, of its path, keeps namesakes apart."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        if not (folder / HEATMAPS_MARK).exists() and any(folder.glob("[!.]*")):
            raise UserError(f"--heatmaps={folder} holds other files. Give a new or empty folder.")
        (folder / HEATMAPS_MARK).touch()
        self._earlier = collections.defaultdict(list)
        for path in folder.glob("*.*.jpg"):
            self._earlier[path.name.split(".")[0]].append(path)

    def write(self, photo: Path, found: Prediction) -> None:
        """Replaces the photo's overlays, so that none is left of a label that it no longer gets."""
        digest = hashlib.sha256(bytes(photo.resolve())).hexdigest()[:10]
        prefix = re.sub(r"[^-\w]+", "_", photo.stem)[:32] + f"-{digest}"
        for path in self._earlier.pop(prefix, []):
            path.unlink()
        for label, picture in found.overlays().items() if found.labels else ():
            target = self._folder / f"{prefix}.{text.file_name(label)}.jpg"
            with files.replacing(target, durable=False) as scratch:
                picture.save(scratch, quality=88)
