"""The size of the input where the user gives none: a warm start's, or what the boxes call for."""

import dataclasses
import math

import numpy as np

from mlcls_tf.encoders import table
from mlcls_tf.encoders.spec import EncoderSpec
from mlcls_tf.jobs.config import TrainConfig
from tfrecords_tools.reading import Examples

_LEAST_PIXELS = 24  # The side of an object that the trunk sees well: nearly two of its patches.
_SMALL_SHARE = 0.25  # This share of the tags may have smaller objects.
_LEAST_TAGS = 20  # Fewer tags with boxes say too little about the rest.
_MOST_ENLARGED = 1.1
_MOST_TILES = 3
_MOST_CACHED_TILES = 40_000  # 20 GB, with the default trunk.


def like_parent(given: TrainConfig, parent: EncoderSpec) -> TrainConfig:
    """The flags, with those of the input that are not set taken from a warm start's encoder."""
    return dataclasses.replace(
        given,
        image_size=given.image_size or parent.image_size,
        tiles=given.tiles or parent.tiles,
        layers=given.layers or ",".join(map(str, parent.layers)) or None,
    )


def for_boxes(given: TrainConfig, examples: Examples) -> tuple[TrainConfig, str]:
    """The flags, with a larger input if the objects are small, and a sentence that says why.

    A trunk that trains keeps its size, because memory may not hold a larger one's gradients.
    """
    if given.image_size or given.tiles or given.epochs or not given.facts.divisible:
        return given, ""
    sides, tile = object_sides(examples), given.facts.image_size
    if len(sides) < _LEAST_TAGS:
        return given, ""
    small = float(np.quantile(sides, _SMALL_SHARE))
    own_pixels = np.median(np.sqrt(examples.sizes.prod(axis=1)))
    wanted = math.ceil(_LEAST_PIXELS / max(small * tile, 1))
    affordable = max(math.isqrt(_MOST_CACHED_TILES // len(examples.boxes)), 2)
    tiles = min(wanted, int(_MOST_ENLARGED * own_pixels / tile), affordable, _MOST_TILES)
    if tiles < 2:
        return given, ""
    # The middle block has detail that the last has lost.
    depth = given.facts.depths.get(given.trunk_name.removeprefix(table.HUB_PREFIX))
    layers = given.layers or (f"{depth // 2},{depth}" if depth else None)
    larger = dataclasses.replace(given, image_size=tiles * tile, tiles=tiles, layers=layers)
    reason = f"Many objects would be under {int(small * tile) + 1} pixels across at {tile}"
    if len(examples.boxes) * tiles**2 > _MOST_CACHED_TILES:
        return given, f"{reason}. With time and disk for so many images, pass {spelt(larger)}."
    return larger, f"{reason}, so this run has {spelt(larger)}, for {tiles**2} times the work."


def spelt(config: TrainConfig) -> str:
    """The flags of the input that are set, as on a command line."""
    values = {name: getattr(config, name) for name in ("image_size", "tiles", "layers")}
    return " ".join(f"--{name}={value}" for name, value in values.items() if value)


def object_sides(examples: Examples) -> np.ndarray:
    """For each tag that has boxes, the root of the largest one's share of its image.

    The largest counts, because one object is enough to earn the tag.
    """
    sides: list[float] = []
    for boxes in examples.boxes:
        clear = boxes[boxes[:, 5] == 0]
        areas = (clear[:, 3:5] - clear[:, 1:3]).prod(axis=1)
        sides += [areas[clear[:, 0] == label].max() ** 0.5 for label in np.unique(clear[:, 0])]
    return np.array(sides)
