"""CVAT's own XML, which it calls "CVAT for images 1.1"."""

import dataclasses
from pathlib import Path

from tfrecords_tools.base import limits
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.sources import outlines, signatures
from tfrecords_tools.sources.annotated import AnnotatedImage, Dataset
from tfrecords_tools.sources.findings import Findings
from tfrecords_tools.sources.image_finder import ImageFinder, check_annotated_once, export_root
from tfrecords_tools.sources.options import SourceOptions
from tfrecords_tools.sources.split_names import split_named_by
from tfrecords_tools.sources.untagged import settle_untagged
from tfrecords_tools.sources.xml_files import Element, read_xml, simplify_tags


def read(source: Path, options: SourceOptions) -> Dataset:
    """Reads the export of a job, a task or a project: its folder, or its XML file."""
    findings = Findings()
    root = export_root(source)
    finder = ImageFinder(root, findings)
    paths = signatures.files_of("cvat", source, findings)
    images: list[AnnotatedImage] = []
    declared: list[str] = []
    for path in paths:
        with findings.collecting():
            document = simplify_tags(read_xml(path, limits.MAX_ANNOTATION_BYTES))
            if document.find("image") is None or document.find("track") is not None:
                raise UserError(f'{path}: it has no images. Export as "CVAT for images 1.1".')
            declared += _declared_labels(document)
            images += _images(document, path, root, finder, findings)
    finder.count_unused(everywhere=source.is_dir())
    check_annotated_once(images, findings)
    # CVAT lists every image of a task, whether or not anybody has looked at it.
    blank = [not (image.boxes or image.present) for image in images]
    images = settle_untagged(images, blank, options.blank_labels, findings)
    return Dataset.of(images, findings, paths, declared)


def _declared_labels(document: Element) -> list[str]:
    """The project's labels, without the points of skeletons, which have a parent."""
    labels = document.iterfind("meta//labels/label")
    names = (label.findtext("name", "").strip() for label in labels if not label.findtext("parent"))
    return list(filter(None, names))


def _images(
    document: Element, path: Path, root: Path, finder: ImageFinder, findings: Findings
) -> list[AnnotatedImage]:
    images, files_subset = [], document.findtext("meta/*/subset", "")
    for element in document.iterfind("image"):
        where, subset = f"{path}, line {element.sourceline}", element.get("subset", files_subset)
        split = split_named_by([*path.relative_to(root).parts, subset]) or "train"
        homes = [path.parent / "images" / subset, path.parent / "images", path.parent]
        if file := finder.find(element.get("name", ""), homes, split, where):
            for _ in element.iterfind("*[@source='auto']"):
                findings.repair("model-labelled tag or shape, which nobody changed", where)
            try:
                images.append(
                    _labelled(AnnotatedImage(finder.id_of(file), split, file, where), element)
                )
            except ValueError as error:
                findings.problem(where, f"cannot read this image's shapes: {error}.")
    return images


def _labelled(image: AnnotatedImage, element: Element) -> AnnotatedImage:
    boxes, tags = [], []
    for shape in element:
        if not (label := shape.get("label", "").strip()):
            raise ValueError(f"a <{shape.tag}> has no label")
        if points := _outline(shape):
            attributes = {each.get("name"): (each.text or "").strip().lower() for each in shape}
            difficult = attributes.get("difficult") in ("true", "1")
            boxes.append(
                dataclasses.replace(outlines.box_around(label, points), difficult=difficult)
            )
        else:
            tags.append(label)
    width, height = (round(outlines.number(element.get(side) or 0)) for side in ("width", "height"))
    size = (width, height) if boxes and width and height else None
    return dataclasses.replace(image, boxes=tuple(boxes), present=tuple(tags), size=size)


def _outline(shape: Element) -> list[outlines.Point]:
    """Points around the shape, in pixels. Tags, lines, points and skeletons have no area."""

    def numbers(*names: str) -> list[float]:
        return [outlines.number(shape.get(name)) for name in names]

    degrees = outlines.number(shape.get("rotation", 0))
    if shape.tag == "box":
        left, top, right, bottom = numbers("xtl", "ytl", "xbr", "ybr")
        centre = (left + right) / 2, (top + bottom) / 2
        return outlines.rectangle(left, top, right, bottom, degrees, centre)
    if shape.tag == "ellipse":
        x, y, radius_x, radius_y = numbers("cx", "cy", "rx", "ry")
        return outlines.ellipse((x, y), radius_x, radius_y, degrees)
    if shape.tag == "mask":
        left, top, width, height = numbers("left", "top", "width", "height")
        return [(left, top), (left + width, top + height)]
    if shape.tag == "polygon":
        return outlines.points_of(pair.split(",") for pair in shape.get("points", "").split(";"))
    return []
