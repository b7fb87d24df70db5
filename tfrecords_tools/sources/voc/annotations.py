"""One VOC XML file."""

import dataclasses
import math
from pathlib import Path
from xml.etree import ElementTree

import defusedxml
import defusedxml.ElementTree

from tfrecords_tools.base import limits
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.sources.annotated import Box
from tfrecords_tools.sources.findings import Findings

_TRUE = ("1", "1.0", "true", "yes")


@dataclasses.dataclass(frozen=True, slots=True)
class Annotation:
    """What an XML file says. `present` and `unknown` hold the objects that have no box."""

    filename: str = ""
    size: tuple[int, int] | None = None
    boxes: tuple[Box, ...] = ()
    present: tuple[str, ...] = ()
    unknown: tuple[str, ...] = ()


def read_xml(path: Path, findings: Findings) -> Annotation | None:
    """The annotation, or None for XML of another kind. A broken file is a problem, and empty."""
    try:
        root = _parse(limits.read_annotation(path, limits.MAX_XML_BYTES))
    except UserError as error:
        findings.problems.append(str(error))
    except defusedxml.DefusedXmlException:
        findings.problem(path, "it declares XML entities, which are not expanded. Remove them.")
    except (ElementTree.ParseError, ValueError, LookupError, OSError) as error:
        findings.problem(path, f"it is not readable XML ({error}). Correct it, or export it again.")
    else:
        return _annotation(root, path, findings) if root.tag == "annotation" else None
    return Annotation()


def _parse(data: bytes) -> ElementTree.Element:
    # defusedxml is several times slower, and a file with no declaration has nothing to defuse.
    # In UTF-16, zero bytes would hide one.
    suspect = b"<!" in data or b"\0" in data
    root = (defusedxml.ElementTree if suspect else ElementTree).fromstring(data.lstrip())
    for element in root.iter():
        if not element.tag.islower() or "}" in element.tag:
            element.tag = element.tag.rpartition("}")[2].lower()
    return root


def _annotation(root: ElementTree.Element, path: Path, findings: Findings) -> Annotation:
    boxes: list[Box] = []
    present: list[str] = []
    unknown: list[str] = []
    for number, item in enumerate(_objects(root), 1):
        try:
            name, difficult = _name(item), _difficult(item)
            found = [_box(corners, name, difficult) for corners in item.findall("bndbox")]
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
    filename = root.findtext("filename", "").strip()
    return Annotation(filename, size, tuple(boxes), tuple(present), tuple(unknown))


def _objects(root: ElementTree.Element) -> list[ElementTree.Element]:
    """Objects at any depth, since some tools wrap them, but not those inside another object."""
    found = []
    pending = list(root)[::-1]
    while pending:
        element = pending.pop()
        if element.tag == "object":
            found.append(element)
        else:
            pending += element[::-1]
    return found


def _name(item: ElementTree.Element) -> str:
    if name := item.findtext("name", "").strip():
        return name
    raise ValueError("it has no <name>. Give it its class, or remove it.")


def _difficult(item: ElementTree.Element) -> bool:
    return item.findtext("difficult", "").strip().lower() in _TRUE


def _box(corners: ElementTree.Element, name: str, difficult: bool) -> Box:
    values = [_number(corners, tag) for tag in ("xmin", "ymin", "xmax", "ymax")]
    if all(value.is_integer() for value in values):
        # Whole numbers count pixels from 1 and include both ends; a 0 is the edge itself.
        for axis in (0, 1):
            low = axis if values[axis] < values[axis + 2] else axis + 2
            if values[axis] != values[axis + 2] and values[low] >= 1:
                values[low] -= 1
    xmin, ymin, xmax, ymax = values
    return Box(name, xmin, ymin, xmax, ymax, difficult=difficult)


def _size(size: ElementTree.Element | None) -> tuple[int, int] | None:
    if size is None or not all(size.findtext(tag, "").strip() for tag in ("width", "height")):
        return None
    width, height = round(_number(size, "width")), round(_number(size, "height"))
    return (width, height) if width > 0 and height > 0 else None


def _number(parent: ElementTree.Element, tag: str) -> float:
    text = parent.findtext(tag, "").strip()
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise ValueError(f"<{tag}> should be a number such as 12 or 12.5, and is {text[:40]!r}.")
