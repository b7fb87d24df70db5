"""The photos of a source and the labels that it brings, read without converting anything."""

import dataclasses
import hashlib
import os
from pathlib import Path

import numpy as np

from mlcls_tf.active.audit import audit_order
from mlcls_tf.jobs.labelling.folder import LabelFolder, Notes
from mlcls_tf.jobs.labelling.options import LabelOptions
from mlcls_tf.jobs.labelling.sheet import UNTAGGED, Row, Sheet
from mlcls_tf.metrics.wording import counted
from tfrecords_tools.base import files, text
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.conversion.encoding import class_states
from tfrecords_tools.conversion.origin import Origin, unpack_all
from tfrecords_tools.images import decoding, jpeg
from tfrecords_tools.records.states import ABSENT, UNKNOWN
from tfrecords_tools.sources.annotated import AnnotatedImage
from tfrecords_tools.sources.class_list import with_classes
from tfrecords_tools.sources.image_finder import export_root
from tfrecords_tools.sources.image_names import portable
from tfrecords_tools.sources.options import SourceOptions
from tfrecords_tools.sources.split_names import split_named_by
from tfrecords_tools.sources.tables.class_columns import mark_of
from tfrecords_tools.sources.vocabulary import Vocabulary


@dataclasses.dataclass(frozen=True, eq=False)
class Photos:
    """A source. Everywhere in this package, a photo's row is its position in `paths`.

    Attributes:
        paths: The photos that may be shown, which are all those outside the test split.
        ids: The source's name for each.
        keys: A name for each that no other has, and that stays if the source is moved.
        order: The rows in the random order that the estimate of accuracy draws from.
        sheet: The source's labels. Its first rows are `paths`, and the test split follows.
        root: The folder of the photos, as the sheet's names begin.
        format: The format that it was read in.
        classes: The classes that the user named, each with its description.
    """

    paths: list[Path]
    ids: list[str]
    keys: list[str]
    order: np.ndarray
    sheet: Sheet
    root: str
    format: str
    classes: dict[str, str]


def read_photos(options: LabelOptions, folder: LabelFolder, notes: Notes) -> Photos:
    """Reads the source. Without --classes, it is read with those of the last run."""
    shared = {name: value for name, value in vars(options).items() if hasattr(SourceOptions, name)}
    given = SourceOptions(**shared)
    origin = Origin.of(given)
    if not origin.classes and notes.classes:
        origin = dataclasses.replace(origin, classes=notes.classes)
        given = dataclasses.replace(given, classes="\n".join(notes.classes))
    path = _unpacked(origin, given, folder)
    root = _name_of(export_root(path), folder)
    if not origin.format and (root, notes.format) == (notes.root, "photos"):
        origin = dataclasses.replace(origin, format="photos")
    format, dataset = origin.read(path, given, notes.format)
    dataset = with_classes(dataset, origin.classes)
    vocabulary = Vocabulary(dataset)

    found: dict[str, tuple[Row, Path, AnnotatedImage, np.ndarray]] = {}
    unnameable = []
    for image in dataset.images:
        file = image.image if isinstance(image.image, Path) else _copy(image.image, folder)
        name, states = _name_of(file, folder), class_states(image, vocabulary)
        if not dataset.explicit_absence:
            stated = [vocabulary.index[tag] for tag in dataset.ruled_out.get(image.source_id, ())]
            states[states == ABSENT] = UNTAGGED
            states[stated] = ABSENT
        if name != portable(text.printable_path(name)) or "\r" in name:
            unnameable.append(text.printable_path(file))
        elif name not in found or _split_of(image, states) == "test":
            # A column of groups such as 0 and 1 would be taken for a class.
            is_mark = image.group and mark_of(image.group) is not None
            group = f"group {image.group}" if is_mark else image.group
            found[name] = Row(name, _split_of(image, states), group), file, image, states
    dataset.findings.raise_problems()
    if unnameable:
        count = counted(len(unnameable), "photo")
        print(f"Left out: {count} whose path a table cannot hold, such as {unnameable[0]!r}.")
    ordered = sorted(found.values(), key=lambda each: each[0].split == "test")
    shown = [(file, image) for row, file, image, _ in ordered if row.split != "test"]
    if not shown:
        raise UserError(f"{options.source} has no photos to label outside its test split.")
    marks = np.stack([states for *_, states in ordered])
    return Photos(
        [file for file, _ in shown],
        [image.source_id for _, image in shown],
        [f"{image.split}/{image.source_id}" for _, image in shown],
        audit_order([file for file, _ in shown]),
        Sheet(tuple(row for row, *_ in ordered), vocabulary.classes, marks),
        root,
        format,
        origin.classes,
    )


def _split_of(image: AnnotatedImage, states: np.ndarray) -> str:
    """Photos labelled on the page all train: a few of them would make a poor validation split."""
    split = split_named_by([image.split]) or "train"
    return split if split == "test" or (states != UNKNOWN).any() else "train"


def _name_of(path: Path, folder: LabelFolder) -> str:
    """The path from the model folder, so that the two can be moved together."""
    try:
        return os.path.relpath(path, folder.path).replace(os.sep, "/")
    except ValueError:  # On Windows, the two may be on different drives.
        return path.as_posix()


def _unpacked(origin: Origin, options: SourceOptions, folder: LabelFolder) -> Path:
    """The source or, for an archive, a lasting copy whose photos labels.csv can name."""
    packed = origin.packed_files(options)
    if not packed:
        return Path(origin.source)
    stamp = Origin(origin.source, None, {}).stamp(packed, SourceOptions())
    target, scratch = folder.copies / stamp[:12], folder.copies / f"{files.PARTIAL}unpacked"
    if not target.exists():
        folder.copies.mkdir(exist_ok=True)
        files.remove(scratch)
        try:
            unpack_all(packed, scratch).rename(target)
        finally:
            files.remove(scratch)
    return target


def _copy(data: bytes, folder: LabelFolder) -> Path:
    """A file for a photo that the source holds inside another file."""
    stored = decoding.normalise(data).data
    suffix = ".jpg" if stored.startswith(jpeg.START) else ".png"
    path = folder.copies / (hashlib.sha256(stored).hexdigest()[:24] + suffix)
    if not path.exists() or path.stat().st_size != len(stored):
        with files.replacing(path, durable=False) as scratch:
            scratch.write_bytes(stored)
    return path
