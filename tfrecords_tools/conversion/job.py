"""From flags to finished records, converting only when that is needed."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tfrecords_tools.base import cache, cli, files
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.conversion import summary
from tfrecords_tools.conversion.origin import Origin, unpack_all
from tfrecords_tools.conversion.writing import write_shards
from tfrecords_tools.records import manifest
from tfrecords_tools.sources.annotated import Dataset
from tfrecords_tools.sources.class_list import (
    descriptions_of,
    missing_from,
    read_classes,
    with_classes,
)
from tfrecords_tools.sources.options import SourceOptions
from tfrecords_tools.sources.rows import read_rows
from tfrecords_tools.sources.vocabulary import Vocabulary

_STAGED_NAME = ".staged"
_UNPACKED_NAME = ".partial-unpacked"
_IGNORED_NAMES = (files.LOCK_NAME, _STAGED_NAME, ".DS_Store", "lost+found")


def ensure_records(options: SourceOptions) -> Path:
    """The folder of the records that `options` name, made first if they are absent or stale."""
    folder = _folder(options) or Origin.of(options).default_records_dir()
    if options.source or not manifest.is_finished(folder):
        return _convert_if_stale(Origin.of(options), options)
    existing = manifest.load(folder)
    existing.check_shards(folder)
    if lacking := missing_from(existing.classes, read_classes(options.classes)):
        raise UserError(
            f"The records in {folder} have no class {lacking[0]!r}. To add it, pass their "
            "--source too."
        )
    print(f"Records: {folder}", flush=True)
    return folder


def unlabelled_records(photos: str | Path, classes: Sequence[str]) -> Path:
    """Records in the user's cache with exactly `classes`, each unknown in every photo.

    Args:
        photos: A folder, an archive or an annotation file. Any labels there are ignored.
            Folders named `train`, `val` and `test` stay splits.
    """
    options = SourceOptions(source=str(photos), blank_labels="unknown")
    origin = dataclasses.replace(
        Origin.of(options), classes=dict.fromkeys(classes, ""), ignore_labels=True
    )
    return _convert_if_stale(origin, options)


def records_of_rows(rows: Any, options: SourceOptions | None = None) -> Path:
    """Records of the rows that `read_rows` describes. The same rows reuse the same records.

    Args:
        options: Only `records_dir`, `classes` and `tag_separator` apply.
    """
    options = options or SourceOptions()
    dataset, digest = read_rows(rows, options.tag_separator)
    origin = Origin(f"rows-{digest[:32]}", "rows", read_classes(options.classes))
    return _convert_if_stale(origin, options, ("rows", dataset))


def _folder(options: SourceOptions) -> Path | None:
    return cli.path_of(options.records_dir) if options.records_dir else None


def _convert_if_stale(
    origin: Origin, options: SourceOptions, read: tuple[str, Dataset] | None = None
) -> Path:
    """Converts the source unless its records are up to date. `read` is it, if already read."""
    folder = cache.claim(_folder(options) or origin.default_records_dir())
    _check_may_write(folder, origin)
    existing = manifest.load(folder) if manifest.is_finished(folder) else None
    earlier = existing.format if existing and options.records_dir else None
    packed = [] if read else origin.packed_files(options)
    if not packed:  # An archive is unpacked only if it has changed.
        read = read or origin.read(Path(origin.source), options, earlier)
    format, dataset = read or (origin.format, None)
    stamp = origin.stamp(packed if dataset is None else _files_of(dataset), options)
    is_current = existing and existing.stamp == stamp and format in (None, existing.format)
    if existing and is_current and _is_whole(existing, folder, dataset):
        descriptions = descriptions_of(existing.classes, origin.classes)
        if descriptions != existing.descriptions:
            manifest.save_metadata(dataclasses.replace(existing, descriptions=descriptions), folder)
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
                read = read or origin.read(unpack_all(packed, unpacked), options, earlier)
                counts = _write(*read, scratch, origin, stamp, unpacked)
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
        if made.source != origin.source and not made.format == origin.format == "rows":
            raise UserError(
                f"{folder} holds the records of another source, {made.source}, not of "
                f"{origin.source}. Pass another --records_dir, or leave out --source to use them."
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
    format: str, dataset: Dataset, folder: Path, origin: Origin, stamp: str, unpacked: Path
) -> dict[str, Any]:
    """Writes whole records into the new `folder`, and returns their summary."""
    folder.mkdir()
    dataset = with_classes(dataset, origin.classes)
    if not dataset.classes and not dataset.findings.problems:
        raise UserError(
            f"{origin.source} has no labels. Name the tags to learn, as in --classes=cat,dog."
        )
    vocabulary = Vocabulary(dataset)
    splits, counts = write_shards(dataset, vocabulary, folder)
    for repair in counts["repairs"].values():
        repair["where"] = [place.replace(str(unpacked), origin.source) for place in repair["where"]]
    (folder / summary.SUMMARY_NAME).write_text(json.dumps(counts, indent=1), encoding="utf-8")
    made = manifest.Manifest(
        vocabulary.classes,
        splits,
        format,
        origin.source,
        stamp,
        dataset.explicit_absence,
        descriptions_of(vocabulary.classes, origin.classes),
        {
            image: [vocabulary.index[name] for name in names]
            for image, names in dataset.ruled_out.items()
        },
    )
    manifest.save(made, folder)
    return counts


def _publish(staged: Path, folder: Path) -> None:
    """Swaps the new records in. If it is stopped, the next run sees unfinished records."""
    (folder / manifest.INFO_NAME).unlink(missing_ok=True)
    (staged / manifest.METADATA_NAME).replace(folder / manifest.METADATA_NAME)
    for shard in list(folder.glob(manifest.SHARD_PATTERN)):
        shard.unlink()
    for path in sorted(staged.iterdir(), key=lambda path: path.name == manifest.INFO_NAME):
        path.replace(folder / path.name)
    staged.rmdir()
