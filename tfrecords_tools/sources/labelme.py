"""LabelMe: a JSON file for each image, with its flags and shapes."""

import base64
import dataclasses
import math
from pathlib import Path
from typing import Any

from tfrecords_tools.sources import outlines, signatures
from tfrecords_tools.sources.annotated import AnnotatedImage, Dataset
from tfrecords_tools.sources.findings import Findings
from tfrecords_tools.sources.image_finder import ImageFinder, check_annotated_once
from tfrecords_tools.sources.image_names import portable
from tfrecords_tools.sources.options import SourceOptions
from tfrecords_tools.sources.split_names import by_split_folder
from tfrecords_tools.sources.text_files import read_json

_NO_CLASSES = ("__ignore__", "_background_")  # LabelMe's examples start their lists with these.
_NO_AREA = ("point", "points", "line", "linestrip")


def read(source: Path, options: SourceOptions) -> Dataset:
    """Reads a folder of LabelMe files. A flag that an image's file lacks is unknown there."""
    findings = Findings()
    root = source if source.is_dir() else source.parent
    finder = ImageFinder(root, findings)
    paths = signatures.files_of("labelme", source, findings)
    images = []
    for path, split, _ in by_split_folder(root, paths):
        with findings.collecting():
            document = read_json(path)
            try:
                if picture := _picture(document, path, split, finder, findings):
                    name = finder.id_of(picture if isinstance(picture, Path) else path)
                    images.append(
                        _labelled(AnnotatedImage(name, split, picture, str(path)), document)
                    )
            except (ValueError, TypeError, AttributeError, LookupError) as error:
                findings.problem(path, f"cannot read it as LabelMe's ({error}). Save it again.")
    finder.count_unused(everywhere=source.is_dir())
    check_annotated_once(images, findings)
    flags = sorted({name for image in images for name in image.absent})
    for index, image in enumerate(images):
        if lacking := tuple(name for name in flags if name not in (*image.absent, *image.present)):
            findings.repair("file without some flags, which are unknown there", image.origin)
            images[index] = dataclasses.replace(image, unknown=lacking)
    return Dataset.of(images, findings, paths)


def _picture(
    document: dict[str, Any], path: Path, split: str, finder: ImageFinder, findings: Findings
) -> Path | bytes | None:
    """The image with the file's own name, else the one that it names, else its embedded copy."""
    named = portable(document.get("imagePath") or path.stem)
    beside = path.with_suffix(Path(named).suffix)
    name = beside.name if beside.is_file() else named
    if document.get("imageData") and not finder.has(name, [path.parent], split):
        findings.repair("image missing, the copy in its JSON file used", path)
        return base64.b64decode(document["imageData"])
    return finder.find(name, [path.parent], split, str(path))


def _labelled(image: AnnotatedImage, document: dict[str, Any]) -> AnnotatedImage:
    flags = {
        name: on for name, on in (document.get("flags") or {}).items() if name not in _NO_CLASSES
    }
    if not all(on in (True, False) for on in flags.values()):
        raise ValueError("each flag should be true or false")
    boxes, tags = [], [name for name, on in flags.items() if on]
    for shape in document.get("shapes") or ():
        if shape.get("label") in (None, ""):
            raise ValueError("a shape has no label")
        label, kind = str(shape["label"]), shape.get("shape_type")
        if label in _NO_CLASSES:
            continue
        if kind in _NO_AREA:
            tags.append(label)
            continue
        points = outlines.points_of(shape["points"])
        if kind == "circle":  # Its centre, and a point on its edge.
            radius = math.dist(*points)
            points = outlines.ellipse(points[0], radius, radius)
        boxes.append(outlines.box_around(label, points))
    width, height = (
        round(outlines.number(document.get(key) or 0)) for key in ("imageWidth", "imageHeight")
    )
    return dataclasses.replace(
        image,
        boxes=tuple(boxes),
        present=tuple(tags),
        absent=tuple(name for name, on in flags.items() if not on),
        size=(width, height) if boxes and width and height else None,
    )
