"""Turns a source's boxes into fractions of the upright image, and counts each repair."""

import math

from tfrecords_tools.base import limits
from tfrecords_tools.images.decoding import StoredImage
from tfrecords_tools.sources.annotated import AnnotatedImage, Box
from tfrecords_tools.sources.findings import Findings

Corners = tuple[float, float, float, float]  # xmin, ymin, xmax, ymax

_ROUNDING = 1e-4  # A corner this far outside was rounded by its tool, and is not worth a mention.


def place_boxes(
    image: AnnotatedImage, stored: StoredImage, where: str, findings: Findings
) -> list[tuple[Box, Corners]]:
    """Each box that covers some of the image, with its corners as fractions of it, upright."""
    if len(image.boxes) > limits.MAX_BOXES:
        findings.problem(where, f"more boxes than the limit of {limits.MAX_BOXES:,} in one image")
        return []
    orientation = _frame(image, stored, where, findings)
    if orientation is None:
        return []
    size = stored.full_size[::-1] if orientation >= 5 else stored.full_size
    placed = []
    for box in image.boxes:
        if corners := _repair(box, size, where, findings):
            placed.append((box, _turn(corners, orientation)))
    return placed


def _frame(
    image: AnnotatedImage, stored: StoredImage, where: str, findings: Findings
) -> int | None:
    """The EXIF orientation to apply to the boxes, or None if the stated size is wrong."""
    upright = stored.full_size
    unturned = upright[::-1] if stored.orientation >= 5 else upright
    if image.size not in (None, upright, unturned):
        stated, real = ("x".join(map(str, size or ())) for size in (image.size, upright))
        findings.problem(
            where,
            f"it gives the size {stated}, but the image is {real}. Was the image resized or turned "
            "after labelling? Restore the image, or correct the annotation.",
        )
        return None
    if stored.orientation == 1 or not image.boxes:
        return 1
    if image.size is None:
        frames = [size for size in (upright, unturned) if _fit(image.boxes, size)]
    else:
        frames = [size for size in (upright, unturned) if size == image.size]
    if len(frames) != 1:
        findings.repair("boxes taken to be on the upright image, as no size tells", where)
    elif frames == [unturned]:
        findings.repair("boxes turned with their image", where)
        return stored.orientation
    return 1


def _fit(boxes: tuple[Box, ...], size: tuple[int, int]) -> bool:
    return all(box.relative or (box.xmax <= size[0] and box.ymax <= size[1]) for box in boxes)


def _repair(box: Box, size: tuple[int, int], where: str, findings: Findings) -> Corners | None:
    width, height = (1, 1) if box.relative else size
    given = box.xmin / width, box.ymin / height, box.xmax / width, box.ymax / height
    if not all(math.isfinite(value) and -1 <= value <= 2 for value in given):
        corners = ", ".join(f"{value:g}" for value in (box.xmin, box.ymin, box.xmax, box.ymax))
        findings.problem(
            where,
            f"the box of {box.label!r} ({corners}) is far outside the image, which runs from 0, 0 "
            f"to {width}, {height}. Correct its corners.",
        )
        return None
    x0, y0, x1, y1 = (min(max(value, 0.0), 1.0) for value in given)
    if x0 == x1 or y0 == y1:
        findings.repair("box of no area in the image left out, its label kept", where)
        return None
    if x0 > x1 or y0 > y1:
        findings.repair("box with swapped corners reordered", where)
    if min(given) < -_ROUNDING or max(given) > 1 + _ROUNDING:
        findings.repair("box clipped to the image", where)
    return min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1)


def _turn(corners: Corners, orientation: int) -> Corners:
    xmin, ymin, xmax, ymax = corners
    if orientation >= 5:
        xmin, ymin, xmax, ymax = ymin, xmin, ymax, xmax
    if orientation in (2, 3, 6, 7):
        xmin, xmax = 1 - xmax, 1 - xmin
    if orientation in (3, 4, 7, 8):
        ymin, ymax = 1 - ymax, 1 - ymin
    return xmin, ymin, xmax, ymax
