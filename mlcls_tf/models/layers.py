"""Pieces that several trunks share."""

from collections.abc import Sequence

import keras

from mlcls_tf.models.architecture import IMAGENET_MEAN, IMAGENET_STD

_SCALE = tuple(1 / (255 * std) for std in IMAGENET_STD)
_OFFSET = tuple(-mean / std for mean, std in zip(IMAGENET_MEAN, IMAGENET_STD, strict=True))


def image_input(
    size: int, scale: Sequence[float] = _SCALE, offset: Sequence[float] = _OFFSET
) -> tuple[keras.KerasTensor, keras.KerasTensor]:
    """A trunk's input, RGB [N, size, size, 3] from 0 to 255, and the same normalised."""
    images = keras.Input((size, size, 3), name="images")
    return images, keras.layers.Rescaling(list(scale), list(offset), name="normalise")(images)


def channel_dropout(rate: float, name: str, dtype: str = "float32") -> keras.layers.Layer:
    """Drops whole channels: neighbouring cells are too alike for dropping single ones to bite."""
    return keras.layers.Dropout(rate, noise_shape=(None, 1, 1, None), name=name, dtype=dtype)


def named_blocks(trunk: keras.Model) -> list[list[keras.layers.Layer]]:
    """A trunk's layers, grouped by the prefixes `block1`, `block2`, ... of their names."""
    blocks: dict[str, list[keras.layers.Layer]] = {}
    for layer in trunk.layers:
        if layer.name.startswith("block"):
            blocks.setdefault(layer.name.split("_")[0], []).append(layer)
    return list(blocks.values())
