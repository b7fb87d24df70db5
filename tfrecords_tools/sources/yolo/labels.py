"""The lines of a YOLO label file."""

import math
import re
import urllib.parse
from pathlib import Path

from tfrecords_tools.base.errors import UserError
from tfrecords_tools.sources.annotated import Box
from tfrecords_tools.sources.findings import Findings
from tfrecords_tools.sources.image_names import folded
from tfrecords_tools.sources.text_files import read_lines
from tfrecords_tools.sources.yolo.config import Config

_LARGEST_FRACTION = 2  # A box may overhang its image, but numbers past this are pixels.


def label_stem(path: Path) -> str:
    """What an image and its label file share. Label Studio percent-encodes the latter's name."""
    return folded(urllib.parse.unquote(path.stem))


def read_boxes(path: Path, config: Config, findings: Findings) -> tuple[Box, ...]:
    """The file's boxes, in fractions of the image. A polygon gives its bounding box."""
    try:
        lines = [(number, line) for number, line in read_lines(path) if line[0] != "#"]
    except UserError as error:
        findings.problems.append(str(error))
        return ()
    if not lines:
        findings.repair("empty label file, every class absent", path)
    boxes = (_box(line, f"{path}, line {number}", config, findings) for number, line in lines)
    return tuple(box for box in boxes if box)


def _box(line: str, where: str, config: Config, findings: Findings) -> Box | None:
    index, *values = _numbers(line) or [math.nan]
    is_box = (
        len(values) in (4, 5)
        or (config.keypoints and len(values) > 4)
        or _are_keypoints(values[4:])
    )
    is_polygon = len(values) >= 6 and len(values) % 2 == 0
    if not (is_box or is_polygon):
        cause = "is neither `class x_centre y_centre width height` nor a class and a polygon."
        findings.problem(where, f"{line[:80]!r} {cause}")
        return None
    if index not in config.names:
        findings.problem(where, f"the class {index:g} is not in {config.path}, which starts at 0.")
        return None
    if max(map(abs, values[:4] if is_box else values)) > _LARGEST_FRACTION:
        findings.problem(where, "these look like pixels. Divide them by the image's size.")
        return None
    if is_box:
        x, y, width, height, *rest = values
        if rest:
            findings.repair("score or keypoints after a box, left out", where)
        corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    else:
        findings.repair("polygon read as its bounding box", where)
        corners = min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
    return Box(config.names[int(index)], *corners, relative=True)


def _are_keypoints(values: list[float]) -> bool:
    """Whether these are triples of x, y and a visibility, which no polygon's fractions could be.

    Label Studio writes `x y 2` for a keypoint that is placed, and `0 0 0` for one that is not.
    """
    visibilities = set(values[2::3])
    if not values or len(values) % 3 or not visibilities <= {0, 1, 2}:
        return False
    return 2 in visibilities or not any(values)


def _numbers(line: str) -> list[float] | None:
    """The line's numbers. A comma is a decimal mark, unless only commas separate them."""
    fields = re.split(r"[,;]?\s+|;", line)
    fields = line.split(",") if len(fields) == 1 else [f.replace(",", ".") for f in fields]
    try:
        numbers = list(map(float, fields))
    except ValueError:
        return None
    return numbers if all(map(math.isfinite, numbers)) else None
