"""YOLO exports: a text file of boxes for each image, and a list of classes."""

import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path

from tfrecords_tools.base.errors import UserError
from tfrecords_tools.sources.annotated import AnnotatedImage, Dataset
from tfrecords_tools.sources.findings import Findings
from tfrecords_tools.sources.image_finder import ImageFinder, folded, portable
from tfrecords_tools.sources.listing import canonical_split, is_image, walk
from tfrecords_tools.sources.options import SourceOptions
from tfrecords_tools.sources.split_names import SPLITS, split_named_by
from tfrecords_tools.sources.text_files import read_lines
from tfrecords_tools.sources.yolo.config import Config, find_config, is_name_list
from tfrecords_tools.sources.yolo.labels import read_boxes


def read(source: Path, options: SourceOptions) -> Dataset:
    """Reads an export, given its folder, its `data.yaml` or its `classes.txt`."""
    findings = Findings()
    source = Path(os.path.normpath(source.absolute()))
    root = source if source.is_dir() else source.parent
    if source.is_file() and root.name.lower() == "labels":
        root = root.parent
    files = walk(root)
    config = find_config(files, source)
    places = dict(_split_places(config, root, findings))
    lists = [place for place in places if place.is_file()]
    declared = _declared_splits(places, root, findings)
    texts = {path for path in files if path.suffix.lower() == ".txt" and not is_name_list(path)}
    texts.difference_update(lists)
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

    has_images_folder = any("images" in _folders(path, root) for path in labels)
    images = []
    for path in photos:
        folders = _folders(path, root)
        split = next((declared[p] for p in (path, *path.parents) if p in declared), None)
        stray = has_images_folder and "images" not in folders and path not in labels
        if not split and not stray and not any(places[file] == "train" for file in lists):
            split = split_named_by(folders) or "train"
        if not split:
            findings.repair("image in none of the splits, left out", path)
            continue
        boxes = read_boxes(labels[path], config, findings) if path in labels else ()
        name, origin = path.relative_to(root).as_posix(), str(labels.get(path, path))
        images.append(AnnotatedImage(name, split, path, origin, boxes))
    images = list(_counting_unlabelled(images, labels, findings))
    classes = tuple(dict.fromkeys(config.names.values()))
    return Dataset(images, classes, findings, (config.path, *lists, *labels.values(), *photos))


def _folders(path: Path, root: Path) -> tuple[str, ...]:
    return tuple(map(folded, path.parts[len(root.parts) : -1]))


def _split_places(config: Config, root: Path, findings: Findings) -> Iterator[tuple[Path, str]]:
    """The folders and image lists of each split. One that serves two splits is the first's."""
    beside = sorted(config.path.parent.glob("*.txt"))
    seen = set()
    for split in SPLITS:
        places = [
            _locate(entry, config.path.parent, root) for entry in config.splits.get(split, [])
        ]
        lists = [path for path in beside if canonical_split(path.stem) == split]
        for place in [place for place in places if place] or filter(_lists_images, lists):
            if place in seen:
                findings.repair("folder or list of two splits, kept in the first", place)
            else:
                seen.add(place)
                yield place, split


def _lists_images(path: Path) -> bool:
    """Tells a split's list from the labels of a photo called `train.jpg`."""
    return any(is_image(Path(line)) for _, line in read_lines(path))


def _locate(entry: str, home: Path, root: Path) -> Path | None:
    """The longest ending of a path that exists here and still names the same split."""
    parts = [part for part in portable(entry).split("/") if part not in ("", "..")]
    endings = (parts[start:] for start in range(len(parts)))
    places = (
        base.joinpath(*ending)
        for ending in endings
        if split_named_by(ending) == split_named_by(parts[-2:]) or len(ending) > 1
        for base in (home, root)
    )
    return next(filter(os.path.exists, places), None)


def _declared_splits(places: dict[Path, str], root: Path, findings: Findings) -> dict[Path, str]:
    """The split of each declared folder and listed image."""
    declared = {place: split for place, split in places.items() if place.is_dir()}
    finder = ImageFinder(root, findings)
    for place in filter(Path.is_file, places):
        for number, name in read_lines(place):
            where, split = f"{place}, line {number}", places[place]
            image = finder.find(name, [place.parent, root], split, where)
            if image and not image.is_relative_to(root):
                image = finder.find(image.name, [], split, where)
            if image and declared.setdefault(image, split) != split:
                findings.repair("image listed in two splits, kept in the first", image)
    return declared


def _match_labels(
    photos: list[Path], texts: set[Path], root: Path, findings: Findings
) -> dict[Path, Path]:
    """Each image's label file: in `labels` for `images`, beside it, or in a `labels` nearby."""
    exact = {(path.parent, path.stem): path for path in texts}
    loose = {(*_folders(path, root), folded(path.stem)): path for path in sorted(texts)}
    owners: dict[Path, Path] = {}
    for photo in photos:
        folders = _folders(photo, root)
        swapped = [
            (*folders[:place], "labels", *folders[place + 1 :])
            for place in reversed(range(len(folders)))
            if folders[place] == "images"
        ]
        nearby = [] if swapped else [(*folders, "labels"), (*folders[:-1], "labels")]
        keys = ((*home, folded(photo.stem)) for home in (*swapped, folders, *nearby))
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
