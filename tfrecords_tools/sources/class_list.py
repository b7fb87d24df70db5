"""The classes that the user names with --classes."""

import dataclasses
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from tfrecords_tools.base import cli
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.sources.annotated import AnnotatedImage, Dataset
from tfrecords_tools.sources.text_files import read_lines
from tfrecords_tools.sources.vocabulary import class_key

_SEPARATOR = re.compile("[,;\n\uff0c\uff1b\u3001]")  # With their East Asian forms.
# A colon needs a space after it, so that `colour:red` is a name. A spreadsheet writes a tab.
_BEFORE_DESCRIPTION = re.compile(r":\s|:$|\uff1a|\t")
_FILE_SUFFIXES = (".txt", ".names", ".csv", ".tsv", ".yaml", ".yml", ".json")


def read_classes(value: str | None) -> dict[str, str]:
    """Each class's name and its description, which may be empty, in the user's order.

    Args:
        value: Names with commas between them, or the path of a file that has `name` or
            `name: description` on each line. None gives no classes.
    """
    if value is None:
        return {}
    path = cli.path_of(value) if value.startswith("~/") else Path(value)
    if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises for a long list of names.)
        entries = list(_read_file(path))
    elif path.suffix.lower() in _FILE_SUFFIXES:
        raise UserError(f"--classes={value}: there is no such file.")
    else:
        entries = [(name, "") for name in _SEPARATOR.split(value.strip().strip("[]"))]
    classes: dict[str, tuple[str, str]] = {}
    for name, description in (map(_unquoted, entry) for entry in entries):
        first, known = classes.get(class_key(name), (name, ""))
        if known and description and known != description:
            raise UserError(f"{path}: {name!r} has two descriptions. Keep one.")
        classes[class_key(name)] = first, known or description
    classes.pop("", None)
    if not classes:
        raise UserError(f"--classes={value} names no class. Write it as --classes=cat,dog.")
    return dict(classes.values())


def descriptions_of(classes: Iterable[str], named: Mapping[str, str]) -> dict[str, str]:
    """The descriptions in `named` that are not empty, under the spellings of `classes`."""
    by_key = {class_key(name): description for name, description in named.items()}
    return {name: text for name in classes if (text := by_key.get(class_key(name)))}


def missing_from(classes: Iterable[str], named: Iterable[str]) -> tuple[str, ...]:
    """The names in `named` that are none of `classes`, however they are spelled."""
    keys = set(map(class_key, classes))
    return tuple(name for name in named if class_key(name) not in keys)


def with_classes(dataset: Dataset, named: Iterable[str]) -> Dataset:
    """Adds the classes that the dataset lacks, as unknown in every image."""
    added = missing_from(dataset.classes, named)
    if not added:
        return dataset
    images: Iterable[AnnotatedImage] = (
        dataclasses.replace(image, unknown=(*image.unknown, *added)) if image.labelled else image
        for image in dataset.images
    )
    if isinstance(dataset.images, Sequence):
        images = list(images)
    return dataclasses.replace(dataset, images=images, classes=(*dataset.classes, *added))


def without_numbers(lines: list[str]) -> list[str]:
    """The lines without their numbers, if they count up from 0 as `0: cat` or `0 cat`."""
    numbered = [re.fullmatch(rf"{i}\s*[:\s]\s*(.+)", line) for i, line in enumerate(lines)]
    return [match[1] for match in numbered if match] if all(numbered) else lines


def _read_file(path: Path) -> Iterator[tuple[str, str]]:
    lines = [line for _, line in read_lines(path) if not re.match(r"#(\s|$)", line)]
    if len(lines) == 1 and not _BEFORE_DESCRIPTION.search(lines[0]):
        lines = _SEPARATOR.split(lines[0])
    for line in without_numbers(lines):
        line = _unquoted(line.rstrip(",;")).removeprefix("- ")
        name, *description = _BEFORE_DESCRIPTION.split(line, maxsplit=1)
        yield name, " ".join("".join(description).split())


def _unquoted(text: str) -> str:
    return re.sub(r"""^(["'])((?:(?!\1).)*)\1$""", r"\2", text.strip()).strip()
