"""Layers that several trunks and necks share."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from mlcls_tf.runtime.precision import Runtime

_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's.
_SCALE = tuple(1 / (255 * std) for std in _STD)
_OFFSET = tuple(-mean / std for mean, std in zip(_MEAN, _STD, strict=True))


def image_input(
    size: int, scale: Sequence[float] = _SCALE, offset: Sequence[float] = _OFFSET
) -> tuple[keras.KerasTensor, keras.KerasTensor]:
    """A trunk's input, RGB [N, size, size, 3] from 0 to 255, and the same normalised."""
    images = keras.Input((size, size, 3), name="images")
    return images, keras.layers.Rescaling(list(scale), list(offset), name="normalise")(images)


class Projection(keras.layers.Conv2D):
    """A convolution whose windows do not overlap, 1x1 by default, as one matrix product."""

    def __init__(self, filters: int, window: int = 1, **kwargs: Any) -> None:
        super().__init__(filters, window, strides=window, **kwargs)

    def convolution_op(self, inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        window, depth = kernel.shape[0], kernel.shape[2]
        side = inputs.shape[1] // window
        if window > 1:
            inputs = tf.transpose(
                tf.reshape(inputs, [-1, window, side, window * depth]), [0, 2, 1, 3]
            )
        flat = window * window * depth
        rows = self.product(tf.reshape(inputs, [-1, flat]), tf.reshape(kernel, [flat, -1]))
        return tf.reshape(rows, [-1, side, side, self.filters])

    def product(self, windows: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        """Multiplies the windows [N, I] by the layer's kernel [I, O]."""
        return windows @ kernel


def layer_norm(x: tf.Tensor, epsilon: float) -> tf.Tensor:
    """Standardises the last axis by the textbook formula, which ONNX Runtime fuses."""
    x -= tf.reduce_mean(x, -1, keepdims=True)
    return x / tf.sqrt(tf.reduce_mean(x**2, -1, keepdims=True) + epsilon)


def on_padded_batch(
    layer: Callable[[keras.KerasTensor], keras.KerasTensor], x: keras.KerasTensor, runtime: Runtime
) -> keras.KerasTensor:
    """`layer(x)`, with blank images added to a batch that is too small for the runtime."""
    if not runtime.least_batch:
        return layer(x)

    def pad(images: tf.Tensor) -> tf.Tensor:
        extra = tf.maximum(runtime.least_batch - tf.shape(images)[0], 0)
        padded = tf.pad(images, [[0, extra], [0, 0], [0, 0], [0, 0]])
        return tf.ensure_shape(padded, [None, *images.shape[1:]])

    y = layer(keras.layers.Lambda(pad, x.shape[1:], autocast=False)(x))
    cut = keras.layers.Lambda(
        lambda pair: pair[0][: tf.shape(pair[1])[0]], y.shape[1:], autocast=False
    )
    return cut([y, x])


def named_blocks(trunk: keras.Model) -> list[list[keras.layers.Layer]]:
    """A trunk's layers, grouped by the prefixes `block1`, `block2`, ... of their names."""
    blocks: dict[str, list[keras.layers.Layer]] = {}
    for layer in trunk.layers:
        if layer.name.startswith("block"):
            blocks.setdefault(layer.name.split("_")[0], []).append(layer)
    return list(blocks.values())
