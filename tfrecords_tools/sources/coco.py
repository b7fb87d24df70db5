"""COCO instance files: the official layout, a folder for each split, or one JSON file."""

import collections
import os
import reprlib
from pathlib import Path
from typing import Any

from tfrecords_tools.base.errors import UserError
from tfrecords_tools.sources import outlines
from tfrecords_tools.sources.annotated import AnnotatedImage, Box, Dataset
from tfrecords_tools.sources.findings import Findings
from tfrecords_tools.sources.image_finder import ImageFinder, check_annotated_once
from tfrecords_tools.sources.image_names import portable
from tfrecords_tools.sources.listing import walk
from tfrecords_tools.sources.options import SourceOptions
from tfrecords_tools.sources.split_names import split_named_by
from tfrecords_tools.sources.text_files import read_json

_Json = dict[str, Any]


def read(source: Path, options: SourceOptions) -> Dataset:
    """Reads every instance file in `source`. Classes are matched by name across the files."""
    findings = Findings()
    source = Path(os.path.normpath(source.absolute()))
    root = source if source.is_dir() else source.parent
    if root.name.lower() == "annotations":
        root = root.parent
    finder = ImageFinder(root, findings)
    paths = _instance_files(source, findings) if source.is_dir() else [source]
    classes: list[str] = []
    images: list[AnnotatedImage] = []
    for path in paths:
        try:
            document = _load(path)
        except UserError as error:
            findings.problems.append(str(error))
            continue
        if document is None:
            findings.repair("JSON file that is not COCO's, left out", path)
            continue
        if len(paths) > 1 and not split_named_by(path.relative_to(root).parts):
            findings.repair("file that names no split, read as train", path)
        names = _class_names(document, path, findings)
        classes += names.values()
        images += _images(document, names, path, root, finder, findings)
    if not images and not findings.problems:
        raise UserError(f"{source}: no COCO JSON with `images`, `annotations` and `categories`.")
    finder.count_unused(everywhere=source.is_dir())
    check_annotated_once(images, findings)
    images = finder.with_unique_ids(images)
    explicit_absence = any(image.absent for image in images)
    return Dataset(images, tuple(dict.fromkeys(classes)), findings, tuple(paths), explicit_absence)


def _instance_files(folder: Path, findings: Findings) -> list[Path]:
    """Every JSON file, but only `instances_*` where captions or keypoints lie beside them."""
    paths = [path for path in walk(folder) if path.suffix.lower() == ".json"]
    instances = {path for path in paths if path.name.lower().startswith("instances")}
    folders = {path.parent for path in instances}
    others = {path for path in paths if path.parent in folders} - instances
    for path in sorted(others):
        findings.repair("JSON file beside the instance files, left out", path)
    return [path for path in paths if path not in others]


def _load(path: Path) -> _Json | None:
    """The file's three lists, or None if it is some other kind of JSON."""
    document = read_json(path, object_hook=_without_outline)
    if not isinstance(document, dict) or not document.keys() & {"images", "annotations"}:
        return None
    for key in ("images", "categories", "annotations"):
        entries = document.get(key, [] if key == "annotations" else None)
        if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
            raise UserError(f"{path}: `{key}` must be a list of objects, as in an instances file.")
    return document


def _without_outline(entry: _Json) -> _Json:
    """Drops the outlines while the file is parsed. They are not used, and fill most memory."""
    entry.pop("segmentation", None)
    return entry


def _key(identifier: object) -> str:
    """One spelling for the ids 7, 7.0 and "7"."""
    return str(identifier).removesuffix(".0")


def _class_names(document: _Json, path: Path, findings: Findings) -> dict[str, str]:
    """Each category's name by its id, without the parent that Roboflow puts above the rest."""
    used = {_key(annotation.get("category_id")) for annotation in document.get("annotations", [])}
    parents = {
        str(category.get("supercategory"))
        for category in document["categories"]
        if _key(category.get("id")) != "0"
    }
    names: dict[str, str] = {}
    for category in document["categories"]:
        key, name = _key(category.get("id")), category.get("name")
        if category.get("id") is None or type(name) not in (str, int) or not str(name).strip():
            findings.problem(path, f"the category {reprlib.repr(category)} needs an id and a name.")
        elif key == "0" and key not in used and name in parents:
            findings.repair("parent category without annotations, left out", f"{path}, {name!r}")
        elif names.setdefault(key, str(name)) != str(name):
            findings.problem(path, f"the category id {key} is both {names[key]!r} and {name!r}.")
    return names


def _images(
    document: _Json,
    names: dict[str, str],
    path: Path,
    root: Path,
    finder: ImageFinder,
    findings: Findings,
) -> list[AnnotatedImage]:
    split = split_named_by(path.relative_to(root).parts) or "train"
    subset = path.stem.removeprefix("instances_")
    homes = [root / subset, root / "images" / subset, path.parent / "images", path.parent / "data"]
    homes = [home for home in dict.fromkeys([*homes, path.parent, root]) if home.is_dir()]
    boxes, tags = _objects(document, names, path, findings)
    if "annotations" not in document:
        findings.repair("file without `annotations`, every class unknown", path)

    images, keys = [], set()
    for entry in document["images"]:
        key, name = _key(entry.get("id")), entry.get("file_name", entry.get("coco_url"))
        where = f"{path}, image {key}"
        if entry.get("id") is None or not isinstance(name, str):
            findings.problem(where, "an image needs an `id` and a `file_name`.")
        elif key in keys:
            findings.problem(where, "two images have this id. Give each its own.")
        elif file := finder.find(name, homes, split, where):
            # LVIS checks only some classes in each image, and lists those that it did not find.
            negatives = entry.get("neg_category_ids")
            absent = map(_key, negatives) if isinstance(negatives, list) else ()
            image = AnnotatedImage(
                portable(name) if "file_name" in entry else file.name,
                split,
                file,
                where,
                boxes=tuple(boxes.get(key, ())),
                present=tuple(dict.fromkeys(tags.get(key, ()))),
                labelled="annotations" in document and negatives is None,
                size=_size(entry),
                absent=tuple(names[category] for category in absent if category in names),
            )
            images.append(image)
        keys.add(key)
    for key in sorted({*boxes, *tags} - keys):
        findings.problem(path, f"annotations have the `image_id` {key}, which is not in `images`.")
    return images


def _objects(
    document: _Json, names: dict[str, str], path: Path, findings: Findings
) -> tuple[dict[str, list[Box]], dict[str, list[str]]]:
    """The boxes, and the classes that have none, by image id."""
    boxes, tags = collections.defaultdict(list), collections.defaultdict(list)
    for number, annotation in enumerate(document.get("annotations", []), start=1):
        where = f"{path}, annotation {annotation.get('id', f'number {number}')}"
        image, category = _key(annotation.get("image_id")), _key(annotation.get("category_id"))
        bbox = _bbox(annotation.get("bbox"))
        if "bbox" in annotation and not bbox:
            given = reprlib.repr(annotation["bbox"])
            findings.problem(where, f"`bbox` is {given}, not four numbers: x, y, width, height.")
        if category not in names:
            findings.problem(where, f"the `category_id` {category} is not in `categories`.")
        elif bbox:
            x, y, width, height = bbox
            boxes[image].append(Box(names[category], x, y, x + width, y + height))
        else:
            findings.repair("object without a box, label kept", where)
            tags[image].append(names[category])
    return boxes, tags


def _bbox(value: Any) -> list[float] | None:
    """The four numbers, which some tools write as text."""
    try:
        return (
            list(map(outlines.number, value))
            if isinstance(value, list) and len(value) == 4
            else None
        )
    except ValueError:
        return None


def _size(entry: _Json) -> tuple[int, int] | None:
    """The stated width and height, unless they are missing or 0."""
    width, height = _key(entry.get("width")), _key(entry.get("height"))
    if width.isdecimal() and height.isdecimal() and int(width) and int(height):
        return int(width), int(height)
    return None
