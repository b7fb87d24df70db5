"""YOLO exports: a text file of boxes for each image, and a list of classes."""

import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path

from tfrecords_tools.base.errors import UserError
from tfrecords_tools.sources.annotated import AnnotatedImage, Dataset
from tfrecords_tools.sources.findings import Findings
from tfrecords_tools.sources.listing import is_image, walk
from tfrecords_tools.sources.options import SourceOptions
from tfrecords_tools.sources.yolo.config import find_config, is_name_list
from tfrecords_tools.sources.yolo.labels import label_stem, read_boxes
from tfrecords_tools.sources.yolo.splits import Splits, dataset_folder, folders_of


def read(source: Path, options: SourceOptions) -> Dataset:
    """Reads an export, given its folder, its `data.yaml` or its `classes.txt`."""
    findings = Findings()
    source = Path(os.path.normpath(source.absolute()))
    root = source if source.is_dir() else source.parent
    if source.is_file() and root.name.lower() == "labels":
        root = root.parent
    config = find_config(source)
    home = dataset_folder(config, source)
    root = home or root
    files = walk(root)
    splits = Splits(config, home or config.path.parent, root, findings)
    texts = {path for path in files if path.suffix.lower() == ".txt" and not is_name_list(path)}
    texts.difference_update(splits.lists)
    photos = [path for path in files if is_image(path)]
    labels = _match_labels(photos, texts, root, findings)
    if not labels:
        raise UserError(
            f"{root}: none of its {len(photos):,} images has a label file. The labels of "
            "images/a.jpg belong in labels/a.txt."
        )
    for path in sorted(texts.difference(labels.values())):
        if not path.name.lower().startswith("readme"):
            findings.repair("label file without an image, left out", path)

    split_of = splits.assign(photos, set(labels))
    images = []
    for path in photos:
        if not (split := split_of.get(path)):
            findings.repair("image in none of the splits, left out", path)
            continue
        boxes = read_boxes(labels[path], config, findings) if path in labels else ()
        name, origin = path.relative_to(root).as_posix(), str(labels.get(path, path))
        images.append(AnnotatedImage(name, split, path, origin, boxes))
    images = list(_counting_unlabelled(images, labels, findings))
    classes = tuple(dict.fromkeys(config.names.values()))
    return Dataset(
        images, classes, findings, (config.path, *splits.lists, *labels.values(), *photos)
    )


def _match_labels(
    photos: list[Path], texts: set[Path], root: Path, findings: Findings
) -> dict[Path, Path]:
    """Each image's label file: in `labels` for `images`, beside it, or in a `labels` nearby."""
    exact = {(path.parent, path.stem): path for path in texts}
    loose = {(*folders_of(path, root), label_stem(path)): path for path in sorted(texts)}
    owners: dict[Path, Path] = {}
    for photo in photos:
        folders = folders_of(photo, root)
        swapped = [
            (*folders[:place], "labels", *folders[place + 1 :])
            for place in reversed(range(len(folders)))
            if folders[place] == "images"
        ]
        nearby = [] if swapped else [(*folders, "labels"), (*folders[:-1], "labels")]
        keys = ((*home, label_stem(photo)) for home in (*swapped, folders, *nearby))
        if label := next(filter(None, map(loose.get, keys)), None):
            label = exact.get((label.parent, photo.stem), label)
            if owners.setdefault(label, photo) != photo:
                findings.problem(label, f"is it for {owners[label]} or {photo}? Rename one.")
    return {photo: label for label, photo in owners.items()}


def _counting_unlabelled(
    images: list[AnnotatedImage], labels: dict[Path, Path], findings: Findings
) -> Iterator[AnnotatedImage]:
    """No label file means no objects, except in a test split that has none at all."""
    test_has_labels = any(image.split == "test" and image.image in labels for image in images)
    for image in images:
        if image.split == "test" and not test_has_labels:
            findings.repair("test split without label files, every class unknown", image.image)
            image = dataclasses.replace(image, labelled=False)
        elif image.image not in labels:
            findings.repair("image without a label file, every class absent", image.image)
        yield image
