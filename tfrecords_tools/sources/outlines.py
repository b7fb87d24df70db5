"""Numbers and boxes from the shapes that labelling tools draw."""

import math
import reprlib
from collections.abc import Iterable, Sequence
from typing import Any

from tfrecords_tools.sources.annotated import Box

Point = tuple[float, float]


def number(value: Any) -> float:
    """A finite number, which may be written as text. Anything else raises ValueError."""
    try:
        if not isinstance(value, bool) and math.isfinite(found := float(value)):
            return found
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"{reprlib.repr(value)} should be a number such as 12 or 12.5")


def points_of(pairs: Iterable[Sequence[Any]]) -> list[Point]:
    """The points in a list of [x, y]."""
    return [(number(x), number(y)) for x, y in pairs]


def rectangle(
    left: float, top: float, right: float, bottom: float, degrees: float, pivot: Point
) -> list[Point]:
    """The corners of a rectangle that is turned clockwise about `pivot`."""
    corners = [(left, top), (right, top), (right, bottom), (left, bottom)]
    if not degrees:
        return corners
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    offsets = [(x - pivot[0], y - pivot[1]) for x, y in corners]
    return [(pivot[0] + x * cos - y * sin, pivot[1] + x * sin + y * cos) for x, y in offsets]


def ellipse(centre: Point, radius_x: float, radius_y: float, degrees: float = 0) -> list[Point]:
    """Two opposite corners of the box around an ellipse that is turned about its centre."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    x, y = math.hypot(radius_x * cos, radius_y * sin), math.hypot(radius_x * sin, radius_y * cos)
    return [(centre[0] - x, centre[1] - y), (centre[0] + x, centre[1] + y)]


def box_around(label: str, points: Sequence[Point], *, relative: bool = False) -> Box:
    """The smallest upright box that holds the points."""
    xs, ys = zip(*points, strict=True)
    return Box(label, min(xs), min(ys), max(xs), max(ys), relative)
