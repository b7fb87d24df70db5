"""From flags to finished records, converting only when that is needed."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tfrecords_tools.base import cli, files
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.conversion import summary
from tfrecords_tools.conversion.origin import Origin, stamp, unpack_all
from tfrecords_tools.conversion.writing import write_shards
from tfrecords_tools.records import manifest
from tfrecords_tools.sources.annotated import Dataset
from tfrecords_tools.sources.options import SourceOptions
from tfrecords_tools.sources.vocabulary import Vocabulary

_STAGED_NAME = ".staged"
_UNPACKED_NAME = ".partial-unpacked"
_IGNORED_NAMES = (files.LOCK_NAME, _STAGED_NAME, ".DS_Store", "lost+found")


def ensure_records(options: SourceOptions) -> Path:
    """The folder of the records that `options` name, made first if they are absent or stale."""
    if options.records_dir:
        folder = cli.path_of(options.records_dir)
    else:
        folder = Origin.of(options).default_records_dir()
    existing = manifest.load(folder) if manifest.is_finished(folder) else None
    if existing and not options.source:
        existing.check_shards(folder)
        print(f"Records: {folder}", flush=True)
        return folder
    if existing and options.format is None:
        options = dataclasses.replace(options, format=existing.format)
    origin = Origin.of(options)
    _check_may_write(folder, origin)

    packed = origin.packed_files(options)
    dataset = None if packed else origin.read(Path(origin.source), options)
    current = stamp(packed if dataset is None else _files_of(dataset), options)
    if existing and existing.stamp == current and _is_whole(existing, folder, dataset):
        print(f"Records: {folder} (up to date)", flush=True)
        return folder

    with files.locked(folder):
        _check_may_write(folder, origin)  # Another process may have been here in the meantime.
        files.remove_partials(folder)
        files.remove(folder / _STAGED_NAME)
        print(f"Converting {origin.source}{' again' if existing else ''}", flush=True)
        unpacked = folder.resolve() / _UNPACKED_NAME
        try:
            with files.replacing(folder / _STAGED_NAME) as scratch:
                dataset = dataset or origin.read(unpack_all(packed, unpacked), options)
                counts = _write(dataset, scratch, origin, current, unpacked)
        except UserError as error:  # Users know a file by its archive, not by our scratch folder.
            raise UserError(str(error).replace(str(unpacked), origin.source)) from error
        finally:
            files.remove(unpacked)
        _publish(folder / _STAGED_NAME, folder)
    details = f"  details: {folder / summary.SUMMARY_NAME}"
    print(f"Records: {folder}", summary.describe(counts), details, sep="\n", flush=True)
    return folder


def _check_may_write(folder: Path, origin: Origin) -> None:
    if manifest.is_finished(folder):
        made = manifest.load(folder)
        if Origin(made.format, made.source) != origin:
            raise UserError(
                f"{folder} holds the records of another source, {made.source} ({made.format}), "
                f"not of {origin.source} ({origin.format}). Pass another --records_dir, or leave "
                "out --source to use them."
            )
    elif folder.is_dir() and not manifest.is_ours(folder):
        for path in folder.iterdir():
            if path.name not in _IGNORED_NAMES and not path.name.startswith(".partial-"):
                raise UserError(
                    f"{folder} holds no records, but other files such as {path.name}. "
                    "Pass a new or empty folder as --records_dir."
                )
    elif folder.is_file():
        raise UserError(f"{folder} is a file. Pass a new or empty folder as --records_dir.")


def _files_of(dataset: Dataset) -> list[Path]:
    images = dataset.images if isinstance(dataset.images, Sequence) else ()
    return [*dataset.files, *(image.image for image in images if isinstance(image.image, Path))]


def _is_whole(existing: manifest.Manifest, folder: Path, dataset: Dataset | None) -> bool:
    try:
        existing.check_shards(folder)
    except UserError:
        return False
    return dataset is None or not dataset.findings.problems


def _write(
    dataset: Dataset, folder: Path, origin: Origin, current: str, unpacked: Path
) -> dict[str, Any]:
    """Writes whole records into the new `folder`, and returns their summary."""
    folder.mkdir()
    vocabulary = Vocabulary(dataset)
    splits, counts = write_shards(dataset, vocabulary, folder)
    for repair in counts["repairs"].values():
        repair["where"] = [place.replace(str(unpacked), origin.source) for place in repair["where"]]
    (folder / summary.SUMMARY_NAME).write_text(json.dumps(counts, indent=1), encoding="utf-8")
    made = manifest.Manifest(vocabulary.classes, splits, origin.format, origin.source, current)
    manifest.save(made, folder)
    return counts


def _publish(staged: Path, folder: Path) -> None:
    """Swaps the new records in. Stopped at any point, it leaves `folder` unfinished and ours."""
    (folder / manifest.INFO_NAME).unlink(missing_ok=True)
    (staged / manifest.METADATA_NAME).replace(folder / manifest.METADATA_NAME)
    for shard in list(folder.glob(manifest.SHARD_PATTERN)):
        shard.unlink()
    for path in sorted(staged.iterdir(), key=lambda path: path.name == manifest.INFO_NAME):
        path.replace(folder / path.name)
    staged.rmdir()
