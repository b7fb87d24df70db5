"""Generated pictures of coloured shapes with their boxes, for a first run with no download."""

import colorsys
import io
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from tfrecords_tools.sources.annotated import AnnotatedImage, Box, Dataset
from tfrecords_tools.sources.findings import Findings
from tfrecords_tools.sources.options import SourceOptions

SIZE = 96
SPLIT_SIZES = {"train": 1000, "val": 200, "test": 200}
_CANVAS = 2 * SIZE  # Drawn large and reduced, for smooth edges.


def _radial(radii: list[float]) -> np.ndarray:
    """float [N, 2]: points at equal angles round a centre, scaled to fill the unit square."""
    angles = np.linspace(0, 2 * np.pi, len(radii), endpoint=False)
    points = np.stack([np.sin(angles), -np.cos(angles)], axis=1) * np.array(radii)[:, None]
    return (points - points.min(axis=0)) / np.ptp(points, axis=0)


_CROSS_X = np.array([1, 2, 2, 3, 3, 2, 2, 1, 1, 0, 0, 1]) / 3
# Each class's outline in the unit square, and its hue. Either gives the class away.
_SHAPES = {
    "circle": (_radial([1] * 40), 0.99),
    "cross": (np.stack([_CROSS_X, np.roll(_CROSS_X, 3)], axis=1), 0.49),
    "diamond": (_radial([1] * 4), 0.80),
    "square": (np.array([(0, 0), (1, 0), (1, 1), (0, 1)]), 0.62),
    "star": (_radial([1, 0.5] * 5), 0.12),
    "triangle": (_radial([1] * 3), 0.32),
}
CLASSES = tuple(_SHAPES)


def read(source: Path, options: SourceOptions) -> Dataset:
    """The demo's pictures, the same on every run."""
    return generate(SPLIT_SIZES)


def generate(split_sizes: Mapping[str, int] = SPLIT_SIZES, seed: int = 0) -> Dataset:
    """So many pictures for each split, each with up to three shapes. They are drawn on demand."""

    def pictures() -> Iterator[AnnotatedImage]:
        for split, count in split_sizes.items():
            for index in range(count):
                data, boxes = _draw(np.random.default_rng([seed, index, *split.encode()]))
                yield AnnotatedImage(f"{split}_{index:05d}", split, data, boxes=boxes)

    return Dataset(pictures(), CLASSES, Findings(), explicit_absence=True)


def _draw(random: np.random.Generator) -> tuple[bytes, tuple[Box, ...]]:
    canvas = _background(random)
    pen = ImageDraw.Draw(canvas)
    boxes = []
    # One shape to a quarter, give or take, so that none hides another.
    for quarter in random.permutation(4)[: random.choice(4, p=[0.05, 0.3, 0.35, 0.3])]:
        label = CLASSES[random.integers(len(CLASSES))]
        outline, hue = _SHAPES[label]
        side = random.uniform(0.26, 0.44)
        centre = np.array(divmod(quarter, 2)) * 0.46 + 0.27 + random.uniform(-0.09, 0.09, 2)
        corner = (centre - side / 2).clip(0.01, 0.99 - side)
        colour = _colour(hue + random.uniform(-0.02, 0.02), *random.uniform(0.7, 0.95, 2))
        pen.polygon(((corner + outline * side) * _CANVAS).ravel().tolist(), fill=colour)
        left, top = corner.tolist()
        boxes.append(Box(label, left, top, left + side, top + side, relative=True))
    file = io.BytesIO()
    canvas.reduce(_CANVAS // SIZE).save(file, "JPEG", quality=90, subsampling=0)
    return file.getvalue(), tuple(boxes)


def _background(random: np.random.Generator) -> Image.Image:
    """A wash of muted colours, light or dark."""
    brightness = random.uniform(0.25, 0.9)
    colours = [
        _colour(random.random(), random.uniform(0, 0.2), brightness + random.uniform(-0.1, 0.1))
        for _ in range(9)
    ]
    patches = Image.fromarray(np.array(colours, np.uint8).reshape(3, 3, 3))
    return patches.resize((_CANVAS, _CANVAS), Image.Resampling.BICUBIC)


def _colour(hue: float, saturation: float, value: float) -> tuple[int, ...]:
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(hue % 1, saturation, value))
