"""Rows of images and labels that are given in Python."""

import dataclasses
import hashlib
import io
import os
import reprlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tfrecords_tools.sources.annotated import AnnotatedImage, Dataset
from tfrecords_tools.sources.findings import Findings
from tfrecords_tools.sources.listing import canonical_split
from tfrecords_tools.sources.split_names import SPLITS
from tfrecords_tools.sources.tables.tag_cells import TagCell, split_cells

_COLUMNS = ("image", "labels", "split", "group")
_Picture = Path | bytes | Image.Image | np.ndarray


def read_rows(rows: Any, tag_separator: str | None = None) -> tuple[Dataset, str]:
    """The rows' dataset, and a hex digest that is the same whenever the rows are.

    Args:
        rows: Pairs `(image, labels)`; dicts with those keys and optionally `split` and `group`;
            or a table with those columns, such as a pandas DataFrame or a dict of lists. An image
            is a path, a file's bytes, a Pillow image or a uint8 array [H, W] or [H, W, 1, 3 or 4].
            Labels are a list of names, a text such as "cat;dog", or None if they are unknown.
        tag_separator: What separates the names in a text.
    """
    findings = Findings()
    entries: list[tuple[_Picture, AnnotatedImage]] = []
    numbered = list(enumerate(_as_dicts(rows)))
    cells = [
        TagCell(row["labels"].strip(), number, f"row {number}")
        for number, row in numbered
        if isinstance(row.get("labels"), str)
    ]
    tags = split_cells(cells, tag_separator, findings)
    for number, row in numbered:
        try:
            entries.append(_entry(row, number, tags))
        except ValueError as error:
            findings.problem(f"row {number}", str(error))
    if not numbered:
        findings.problem("rows", "there are none. Give pairs such as ('a.jpg', ['cat', 'dog']).")
    findings.raise_problems()

    digest = hashlib.sha256()
    for picture, image in entries:
        digest.update(ascii((_identity(picture), image)).encode())
    images = (dataclasses.replace(image, image=_encoded(picture)) for picture, image in entries)
    classes = tuple(sorted({name for _, image in entries for name in image.present}))
    files = tuple(picture for picture, _ in entries if isinstance(picture, Path))
    return Dataset(images, classes, findings, files), digest.hexdigest()


def _as_dicts(rows: Any) -> Iterator[Mapping[str, Any]]:
    if hasattr(rows, "to_pylist"):  # An Arrow table.
        rows = rows.to_pylist()
    elif isinstance(rows, Mapping) or hasattr(rows, "columns"):
        names = [name for name in _COLUMNS if name in getattr(rows, "columns", rows)]
        columns = zip(*(rows[name] for name in names), strict=True)
        rows = [dict(zip(names, cells, strict=True)) for cells in columns] if names else [{}]
    for row in rows:
        if isinstance(row, Mapping):
            yield row
        elif hasattr(row, "_asdict") and "image" in row._fields:
            yield row._asdict()
        else:
            is_pair = isinstance(row, tuple | list) and len(row) == 2
            yield {"image": row[0], "labels": row[1]} if is_pair else {}


def _entry(
    row: Mapping[str, Any], number: int, tags: dict[str, tuple[str, ...]]
) -> tuple[_Picture, AnnotatedImage]:
    if "image" not in row or "labels" not in row:
        raise ValueError("it is neither a pair (image, labels) nor has `image` and `labels` keys.")
    picture, labels = _picture(row["image"]), row["labels"]
    split = "train" if _is_missing(row.get("split")) else canonical_split(str(row["split"]))
    if split not in SPLITS:
        raise ValueError(f"the split {split!r} is not train, val or test.")
    image = AnnotatedImage(
        str(picture) if isinstance(picture, Path) else f"row-{number}",
        split,
        b"",
        f"row {number}",
        present=tags[labels.strip()] if isinstance(labels, str) else _names(labels),
        labelled=not _is_missing(labels),
        group="" if _is_missing(row.get("group")) else str(row["group"]),
    )
    return picture, image


def _is_missing(value: Any) -> bool:
    """Whether the value is None, or what pandas puts in an empty cell."""
    is_nan = isinstance(value, float) and np.isnan(value)
    return value is None or is_nan or type(value).__name__ == "NAType"


def _names(labels: Any) -> tuple[str, ...]:
    if _is_missing(labels):
        return ()
    if isinstance(labels, Iterable) and not isinstance(labels, Mapping):
        names = list(labels)
        if all(isinstance(name, str) for name in names):
            return tuple(sorted({str(name) for name in names if name.strip()}))
    raise ValueError(
        f"the labels {reprlib.repr(labels)} are not a list of names, such as ['cat', 'dog']."
    )


def _picture(image: Any) -> _Picture:
    if isinstance(image, str | os.PathLike):
        return Path(image).expanduser().absolute()
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    if isinstance(image, Image.Image):
        return image
    array = np.asarray(image)
    if array.dtype != np.uint8 or not array.size or array.shape[2:] not in ((), (1,), (3,), (4,)):
        found = f"{array.dtype} {list(array.shape)}" if array.ndim else reprlib.repr(image)
        raise ValueError(
            f"the image is {found}. Give a path, bytes, a Pillow image or a uint8 array [H, W, 3]."
        )
    if array.ndim < 2:
        return array.tobytes()
    return array[..., 0] if array.shape[2:] == (1,) else array


def _identity(picture: _Picture) -> object:
    """What tells one picture from another, found without encoding it."""
    if isinstance(picture, Path):
        return str(picture)
    if isinstance(picture, bytes):
        return hashlib.sha256(picture).hexdigest()
    pixels = hashlib.sha256(picture.tobytes()).hexdigest()
    if isinstance(picture, np.ndarray):
        return pixels, picture.shape
    return pixels, picture.size, picture.mode, picture.getpalette(), picture.info


def _encoded(picture: _Picture) -> Path | bytes:
    """A file that holds the picture without loss, for conversion to treat like any other."""
    if isinstance(picture, Path | bytes):
        return picture
    image = Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture
    file = io.BytesIO()
    if image.mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16"):
        image.save(file, "PNG", compress_level=1, exif=image.getexif())
    else:
        image.save(file, "TIFF", exif=image.getexif())
    return file.getvalue()
