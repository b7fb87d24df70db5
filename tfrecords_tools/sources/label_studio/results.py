"""The tags and boxes in one Label Studio annotation."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

from tfrecords_tools.sources import outlines
from tfrecords_tools.sources.annotated import Box


@dataclasses.dataclass
class Answer:
    """What one annotator said about one image.

    Attributes:
        choices: Each ticked choice, after the name of the control that offered it.
        tags: The labels of regions that have no box, such as keypoints and brush strokes.
    """

    choices: list[tuple[str, str]] = dataclasses.field(default_factory=list)
    tags: list[str] = dataclasses.field(default_factory=list)
    boxes: list[Box] = dataclasses.field(default_factory=list)


def has_labels(value: Any) -> bool:
    """Whether a result's value holds choices or labelled regions, and not text or a rating."""
    return isinstance(value, dict) and any(
        key in ("choices", "taxonomy") or key.endswith("labels") for key in value
    )


def answer_of(results: Iterable[tuple[str, dict[str, Any]]]) -> Answer:
    """Gathers pairs of a control's name and a result's value."""
    answer = Answer()
    for control, value in results:
        leaves = [path[-1] for path in value.get("taxonomy") or ()]
        answer.choices += [(control, name) for name in _names(value.get("choices"), leaves)]
        labels = list(_names(*(value[key] for key in value if key.endswith("labels"))))
        if labels and (points := _outline(value)):
            answer.boxes += [outlines.box_around(name, points, relative=True) for name in labels]
        else:
            answer.tags += labels
    return answer


def _names(*lists: Any) -> Iterator[str]:
    for names in lists:
        for name in [names] if isinstance(names, str) else names or ():
            yield str(name[-1] if isinstance(name, list) else name)  # A nested choice is a path.


def _outline(value: dict[str, Any]) -> list[outlines.Point]:
    """Points around the region, as fractions of the image. Label Studio gives percentages."""
    if "points" in value:
        return [(x / 100, y / 100) for x, y in outlines.points_of(value["points"])]
    is_ellipse = "radiusX" in value
    if not is_ellipse and "height" not in value:
        return []
    # A region is turned in pixels, so x is stretched to the scale of y meanwhile.
    degrees = outlines.number(value.get("rotation") or 0)
    width, height = (
        outlines.number(value.get(f"original_{side}") or 1) for side in ("width", "height")
    )
    aspect = width / height if degrees else 1
    keys = ("x", "y", "radiusX", "radiusY") if is_ellipse else ("x", "y", "width", "height")
    x, y, across, down = (outlines.number(value.get(key)) / 100 for key in keys)
    x, across = x * aspect, across * aspect
    if is_ellipse:
        points = outlines.ellipse((x, y), across, down, degrees)
    else:
        points = outlines.rectangle(x, y, x + across, y + down, degrees, (x, y))
    return [(x / aspect, y) for x, y in points]
