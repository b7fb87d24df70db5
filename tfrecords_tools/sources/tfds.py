"""tensorflow-datasets datasets with labels or objects: a prepared folder, or a name."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tfrecords_tools.base.errors import UserError
from tfrecords_tools.sources.annotated import AnnotatedImage, Box, Dataset
from tfrecords_tools.sources.findings import Findings
from tfrecords_tools.sources.listing import canonical_split, walk
from tfrecords_tools.sources.options import SourceOptions
from tfrecords_tools.sources.tfds_offline import tfds

_INFO_NAME = "dataset_info.json"
_ID_KEYS = ("image/filename", "file_name", "filename", "image_id", "image/id", "id")
_LABEL_KEYS = ("labels", "label")


@dataclasses.dataclass(frozen=True)
class _Keys:
    """Where an example keeps what we read, and the class names of its labels."""

    image: str
    name: str | None
    labels: str | None
    label_names: list[str]
    objects: str | None
    object_label: str | None
    object_names: list[str]


def read(source: Path, options: SourceOptions) -> Dataset:
    """Reads a prepared dataset. One given by name is prepared first, if it has not been."""
    findings = Findings()
    builder = _from_folder(source) if source.exists() else _from_name(source.as_posix())
    keys = _keys_of(builder.info.features, source, findings)
    images = (
        image for split in builder.info.splits for image in _images(builder, split, keys, findings)
    )
    classes = tuple(dict.fromkeys([*keys.label_names, *keys.object_names]))
    return Dataset(images, classes, findings, tuple(walk(Path(builder.data_dir))))


def _from_folder(source: Path) -> Any:
    files = walk(source if source.is_dir() else source.parent)
    folders = [path.parent for path in files if path.name == _INFO_NAME]
    if not folders:
        raise UserError(f"{source}: no {_INFO_NAME}. Give a prepared dataset's folder, or a name.")
    if len(folders) > 1:
        raise UserError(
            f"{source} holds several datasets. Give one: {', '.join(map(str, folders))}"
        )
    try:
        return tfds.builder_from_directory(folders[0])
    except Exception as error:  # Damaged metadata raises whatever its parser does.
        raise UserError(f"{folders[0]}: cannot read its metadata: {_brief(error)}") from error


def _from_name(name: str) -> Any:
    visibility = tfds.core.visibility
    try:
        # Community datasets are code from elsewhere, and even listing them opens a connection.
        with visibility.set_availables_tmp([visibility.DatasetType.TFDS_PUBLIC]):
            builder = tfds.builder(name)
    except (tfds.core.registered.DatasetNotFoundError, ValueError, TypeError) as error:
        raise UserError(
            f"{name} is neither a folder nor a dataset of tensorflow-datasets: {_brief(error)}"
        ) from error
    _keys_of(builder.info.features, name, Findings())  # Refuses before any download.
    if not builder.is_prepared():
        try:
            config = tfds.download.DownloadConfig(try_download_gcs=False)
            builder.download_and_prepare(download_config=config)
        except Exception as error:  # Each dataset has its own code, and its own ways to fail.
            raise UserError(f"Cannot prepare {name}: {error}") from error
    return builder


def _brief(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def _of_kind(features: Any, kind: type) -> dict[str, Any]:
    """The features of one kind, alone or in a sequence."""
    inner = {
        key: feature.feature if isinstance(feature, tfds.features.Sequence) else feature
        for key, feature in features.items()
    }
    return {key: feature for key, feature in inner.items() if isinstance(feature, kind)}


def _keys_of(features: Any, source: object, findings: Findings) -> _Keys:
    kinds = tfds.features
    if not isinstance(features, kinds.FeaturesDict):
        raise UserError(f"{source}: its examples have no named features.")

    def choose(found: dict[str, Any], *preferred: str) -> str | None:
        key = next((key for key in preferred if key in found), None)
        if key is None and len(found) > 1:
            raise UserError(f"{source}: cannot choose among the features {', '.join(found)}.")
        key = key or next(iter(found), None)
        for other in sorted(found.keys() - {key}):
            findings.repair("feature left out", f"{source}, {other}")
        return key

    image = choose({k: f for k, f in features.items() if isinstance(f, kinds.Image)}, "image")
    label_features = _of_kind(features, kinds.ClassLabel)
    labels = choose(label_features, *_LABEL_KEYS)
    groups = {
        key: group
        for key, group in _of_kind(features, kinds.FeaturesDict).items()
        if _of_kind(group, kinds.ClassLabel)
    }
    boxed = {key: group for key, group in groups.items() if _of_kind(group, kinds.BBoxFeature)}
    objects = choose(groups, *(["objects"] if "objects" in boxed else boxed), "objects")
    object_labels = _of_kind(groups[objects], kinds.ClassLabel) if objects else {}
    object_label = choose(object_labels, "label", "category", "type")
    if image is None or not (labels or objects):
        raise UserError(
            f"{source}: needs an image, and class labels or objects with a class. "
            f"Its features are {', '.join(features.keys())}."
        )
    for key in _of_kind(features, kinds.BBoxFeature):
        findings.repair("feature left out", f"{source}, {key}")
    return _Keys(
        image,
        next((key for key in _ID_KEYS if key in features), None),
        labels,
        label_features[labels].names if labels else [],
        objects,
        object_label,
        object_labels[object_label].names if object_label else [],
    )


def _examples(builder: Any, split: str, keys: _Keys) -> Iterator[dict[str, Any]]:
    """The split's examples as NumPy values, with each image still encoded."""
    import tensorflow as tf

    skipped = _of_kind(builder.info.features, tfds.features.Image)
    decoders = {key: tfds.decode.SkipDecoding() for key in (*skipped, keys.image)}
    if not builder.info.splits[split].num_examples:
        return
    try:
        if builder.info.file_format in tfds.core.FileFormat.with_random_access():
            yield from builder.as_data_source(split, decoders=decoders)
        else:
            config = tfds.ReadConfig(try_autocache=False, interleave_cycle_length=1)
            yield from tfds.as_numpy(
                builder.as_dataset(split, decoders=decoders, read_config=config)
            )
    except tf.errors.OpError as error:
        raise UserError(
            f"{builder.data_dir}: the split {split} is damaged, so prepare it again: "
            f"{_brief(error)}"
        ) from error


def _images(builder: Any, split: str, keys: _Keys, findings: Findings) -> Iterator[AnnotatedImage]:
    def annotated() -> Iterator[AnnotatedImage]:
        for number, example in enumerate(_examples(builder, split, keys)):
            yield _image(example, number, split, keys, builder.info.features)

    # Benchmarks withhold their test labels by leaving every list empty.
    withheld = split.startswith("test") and not any(i.present or i.boxes for i in annotated())
    seen = set()
    for number, image in enumerate(annotated()):
        if withheld or not image.labelled:
            findings.repair("image without labels, every class unknown", image.origin)
            image = dataclasses.replace(image, labelled=False)
        if image.source_id in seen:
            findings.repair("repeated id, numbered", image.origin)
            image = dataclasses.replace(image, source_id=f"{number}/{image.source_id}")
        seen.add(image.source_id)
        yield image


def _image(
    example: dict[str, Any], number: int, split: str, keys: _Keys, features: Any
) -> AnnotatedImage:
    name = example[keys.name] if keys.name else number
    name = name.decode(errors="backslashreplace") if isinstance(name, bytes) else str(name)
    labels = np.ravel(example[keys.labels]) if keys.labels else np.empty(0, int)
    tags = [keys.label_names[label] for label in labels if label >= 0]
    labelled = bool((labels >= 0).all())  # -1 stands for "no label".
    boxes = []
    if keys.objects and keys.object_label:
        objects = example[keys.objects]
        classes = np.ravel(objects[keys.object_label])
        labelled &= bool((classes >= 0).all())
        box_key = min(_of_kind(features[keys.objects], tfds.features.BBoxFeature), default=None)
        difficult = np.ravel(objects.get("is_difficult", np.zeros(len(classes), bool)))
        for index in np.flatnonzero(classes >= 0):
            label = keys.object_names[classes[index]]
            if box_key:
                ymin, xmin, ymax, xmax = np.reshape(objects[box_key], (-1, 4))[index].tolist()
                boxes.append(Box(label, xmin, ymin, xmax, ymax, True, bool(difficult[index])))
            else:
                tags.append(label)
    # VOC's `labels` repeats its difficult objects, whose classes must stay unknown.
    boxed = {box.label for box in boxes}
    return AnnotatedImage(
        name,
        canonical_split(split),
        bytes(example[keys.image]),
        f"{split}, example {name}",
        boxes=tuple(boxes),
        present=tuple(tag for tag in dict.fromkeys(tags) if tag not in boxed),
        labelled=labelled,
    )
