"""IAPR TC-12 with its standard split: a dictionary, two image lists and two label matrices."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tfrecords_tools.base.errors import UserError
from tfrecords_tools.base.limits import read_annotation
from tfrecords_tools.sources.annotated import AnnotatedImage, Dataset
from tfrecords_tools.sources.findings import Findings
from tfrecords_tools.sources.image_finder import ImageFinder
from tfrecords_tools.sources.image_names import portable
from tfrecords_tools.sources.listing import is_image, walk
from tfrecords_tools.sources.options import SourceOptions
from tfrecords_tools.sources.text_files import read_lines

_DICTIONARY = "iaprtc12_dictionary.txt"
_SPLIT_FILES = {
    split: (f"iaprtc12_{split}_list.txt", f"iaprtc12_{split}_annot.hvecs")
    for split in ("train", "test")
}
_FILES = (_DICTIONARY, *_SPLIT_FILES["train"], *_SPLIT_FILES["test"])


def read(source: Path, options: SourceOptions) -> Dataset:
    """Reads a folder that holds the split's five files and `iaprtc12/images`, at any depth."""
    findings = Findings()
    root = source if source.is_dir() else source.parent
    files = walk(root)
    paths = _split_files(root, files)
    homes = sorted({path.parent.parent for path in files if is_image(path)})
    if not homes:
        raise UserError(f"{root}: no images. Unpack iaprtc12.tgz there, to get iaprtc12/images.")
    homes = [home for home in homes if home.name == "images"] or homes[:1]
    words = [word for _, word in read_lines(paths[_DICTIONARY])]
    finder = ImageFinder(root, findings)
    images: list[AnnotatedImage] = []
    for split, (list_name, matrix_name) in _SPLIT_FILES.items():
        lines = read_lines(paths[list_name])
        found = list(_find(lines, paths[list_name], homes, split, finder, findings))
        try:
            matrix = _read_hvecs(paths[matrix_name], len(lines), len(words), list_name)
        except UserError as error:
            findings.problems.append(str(error))
            continue
        for row, name, path, where in found:
            present = tuple(words[column] for column in np.flatnonzero(matrix[row]))
            images.append(AnnotatedImage(name, split, path, where, present=present))
    finder.count_unused(everywhere=False)
    used = [image.image for image in images if isinstance(image.image, Path)]
    classes = tuple(dict.fromkeys(words))
    return Dataset(images, classes, findings, (*paths.values(), *used), explicit_absence=True)


def _split_files(root: Path, files: list[Path]) -> dict[str, Path]:
    paths: dict[str, Path] = {}
    for path in files:
        name = path.name.lower()
        if name in _FILES and read_annotation(paths.setdefault(name, path)) != path.read_bytes():
            raise UserError(f"{paths[name]} and {path} differ. Keep one.")
    if missing := [name for name in _FILES if name not in paths]:
        raise UserError(
            f"{root} lacks {', '.join(missing)}. Unpack the split (iaprtc12.20091111.tar.bz2) "
            "and the images (iaprtc12.tgz) into one folder, and give that as --source."
        )
    return paths


def _find(
    lines: list[tuple[int, str]],
    list_path: Path,
    homes: list[Path],
    split: str,
    finder: ImageFinder,
    findings: Findings,
) -> Iterator[tuple[int, str, Path, str]]:
    """The row, id, file and place in the list of each image that is there."""
    first_lines: dict[Path, int] = {}
    for row, (number, line) in enumerate(lines):
        name, where = portable(line), f"{list_path}, line {number}"
        is_jpg = any(os.path.isfile(home / f"{name}.jpg") for home in homes)  # noqa: PTH113
        path = finder.find(f"{name}.jpg" if is_jpg else name, homes, split, where)
        if path and first_lines.setdefault(path, number) != number:
            findings.problem(where, f"{name!r} is on line {first_lines[path]} too.")
        elif path:
            yield row, name, path, where


def _read_hvecs(path: Path, rows: int, words: int, list_name: str) -> np.ndarray:
    """uint16 [rows, words] of 0 and 1. In the file, each row follows its own length."""
    data = read_annotation(path)
    length, row_bytes = int.from_bytes(data[:2], "little"), 2 * (words + 1)
    if data and length != words:
        cause = f"its rows have {length:,} labels, but {_DICTIONARY} has {words:,}"
    elif len(data) % row_bytes:
        cause = f"it is cut short in row {len(data) // row_bytes + 1:,}"
    elif len(data) != rows * row_bytes:
        cause = f"it has {len(data) // row_bytes:,} rows, but {list_name} has {rows:,} images"
    else:
        matrix = np.frombuffer(data, "<u2").reshape(rows, words + 1)
        damaged = np.flatnonzero((matrix[:, 0] != words) | (matrix[:, 1:] > 1).any(axis=1))
        if not damaged.size:
            return matrix[:, 1:]
        cause = f"row {damaged[0] + 1:,} is not its length followed by zeros and ones"
    raise UserError(f"{path}: {cause}. Unpack the split's five files again.")
