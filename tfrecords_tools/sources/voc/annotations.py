"""One VOC XML file."""

import dataclasses
import math
from pathlib import Path

from tfrecords_tools.sources.annotated import Box
from tfrecords_tools.sources.findings import Findings
from tfrecords_tools.sources.xml_files import Element, read_xml, simplify_tags

_TRUE = ("1", "1.0", "true", "yes")


@dataclasses.dataclass(frozen=True, slots=True)
class Annotation:
    """What an XML file says. `present` and `unknown` hold the objects that have no box."""

    filename: str = ""
    size: tuple[int, int] | None = None
    boxes: tuple[Box, ...] = ()
    present: tuple[str, ...] = ()
    unknown: tuple[str, ...] = ()


def read_annotation(path: Path, findings: Findings) -> Annotation | None:
    """The annotation, or None for XML of another kind. A broken file is noted as a problem."""
    with findings.collecting():
        root = simplify_tags(read_xml(path))
        return _annotation(root, path, findings) if root.tag == "annotation" else None
    return Annotation()


def _annotation(root: Element, path: Path, findings: Findings) -> Annotation:
    boxes: list[Box] = []
    present: list[str] = []
    unknown: list[str] = []
    for number, item in enumerate(_objects(root), 1):
        try:
            name, difficult = _name(item), _difficult(item)
            found = [_box(corners, name, difficult) for corners in item.iterchildren("bndbox")]
        except ValueError as error:
            findings.problem(path, f"object {number}: {error}")
            continue
        boxes += found
        if not found:
            (unknown if difficult else present).append(name)
            findings.repair("object without a box, its label kept", path)
    try:
        size = _size(root.find("size"))
    except ValueError as error:
        findings.problem(path, str(error))
        size = None
    if size is None:
        findings.repair("size missing or 0, the image's own used", path)
    filename = _text(root, "filename")
    return Annotation(filename, size, tuple(boxes), tuple(present), tuple(unknown))


def _objects(root: Element) -> list[Element]:
    """Objects at any depth, since some tools wrap them, but not those inside another object."""
    return [
        item for item in root.iter("object") if next(item.iterancestors("object"), None) is None
    ]


def _text(parent: Element, tag: str) -> str:
    """The text of the first such child. `findtext` does the same, at several times the cost."""
    for child in parent.iterchildren(tag):
        return (child.text or "").strip()
    return ""


def _name(item: Element) -> str:
    if name := _text(item, "name"):
        return name
    raise ValueError("it has no <name>. Give it its class, or remove it.")


def _difficult(item: Element) -> bool:
    return _text(item, "difficult").lower() in _TRUE


def _box(corners: Element, name: str, difficult: bool) -> Box:
    values = [_number(corners, tag) for tag in ("xmin", "ymin", "xmax", "ymax")]
    if all(value.is_integer() for value in values):
        # Whole numbers count pixels from 1 and include both ends; a 0 is the edge itself.
        for axis in (0, 1):
            low = axis if values[axis] < values[axis + 2] else axis + 2
            if values[axis] != values[axis + 2] and values[low] >= 1:
                values[low] -= 1
    xmin, ymin, xmax, ymax = values
    return Box(name, xmin, ymin, xmax, ymax, difficult=difficult)


def _size(size: Element | None) -> tuple[int, int] | None:
    if size is None or not all(_text(size, tag) for tag in ("width", "height")):
        return None
    width, height = round(_number(size, "width")), round(_number(size, "height"))
    return (width, height) if width > 0 and height > 0 else None


def _number(parent: Element, tag: str) -> float:
    text = _text(parent, tag)
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise ValueError(f"<{tag}> should be a number such as 12 or 12.5, and is {text[:40]!r}.")
