"""A 3x3 convolution, dilated or not, by whichever of three equal methods is fastest."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from mlcls_tf.models.runtime import Runtime

# Winograd's F(4, 3), after Lavin and Gray (2016): 4 outputs from 6 products, where the direct
# method takes 12. Each matrix is squared by the Kronecker product to work on 2-D tiles.
_POINTS = np.array([0, 1, -1, 2, -2], float)
_INPUT = np.array(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_KERNEL = np.vstack(
    [np.vander(_POINTS, 3, increasing=True) / [[4], [-6], [-6], [24], [24]], [0, 0, 1]]
)
_OUTPUT = np.column_stack([np.vander(_POINTS, 4, increasing=True).T, [0, 0, 0, 1]])

_WINOGRAD_DEPTH = 128  # On inputs with fewer channels, the transforms eat the gain.


class Conv3x3(keras.layers.Layer):
    """Convolution with "same" padding, a bias and a ReLU, on square inputs [N, S, S, D].

    Keras's own layer runs a dilated convolution through space-to-batch, many times slower.
    """

    def __init__(self, filters: int, dilation: int, runtime: Runtime, name: str) -> None:
        super().__init__(name=name, dtype=runtime.policy)
        self.filters, self.dilation, self.runtime = filters, dilation, runtime

    def method(self, depth: int) -> Callable[[tf.Tensor, tf.Tensor, int], tf.Tensor]:
        """The fastest for inputs of so many channels. Winograd's needs float32's digits."""
        if not self.runtime.cpu_kernels:
            return direct
        if self.runtime.policy == "float32" and depth >= _WINOGRAD_DEPTH and self.dilation <= 2:
            return winograd
        return direct if self.dilation <= self.runtime.native_dilation else skipping_padding

    def build(self, input_shape: tuple[int, ...]) -> None:
        shape = (3, 3, input_shape[-1], self.filters)
        self.kernel = self.add_weight(shape, "he_uniform", name="kernel")
        self.bias = self.add_weight((self.filters,), "zeros", name="bias")

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*input_shape[:-1], self.filters)

    def call(self, images: tf.Tensor) -> tf.Tensor:
        method = self.method(images.shape[-1])
        outputs = method(images, tf.convert_to_tensor(self.kernel), self.dilation)
        return tf.nn.relu(tf.nn.bias_add(outputs, self.bias))


def direct(images: tf.Tensor, kernel: tf.Tensor, dilation: int) -> tf.Tensor:
    """TensorFlow's native op. On a CPU without oneDNN it has no gradient when dilated."""
    return tf.nn.conv2d(images, kernel, strides=1, padding="SAME", dilations=dilation)


def skipping_padding(images: tf.Tensor, kernel: tf.Tensor, dilation: int) -> tf.Tensor:
    """One product a tap, over the pixels that it reaches. At fc6's dilation, half is padding."""
    side, (depth, filters) = images.shape[1], kernel.shape[2:]
    taps = iter(tf.unstack(tf.reshape(kernel, [9, depth, filters])))
    shifts = [(max(shift, 0), max(-shift, 0)) for shift in (-dilation, 0, dilation)]
    terms = []
    for top, bottom in shifts:
        for left, right in shifts:
            tap = next(taps)
            height, width = side - top - bottom, side - left - right
            if height > 0 and width > 0:
                pixels = images[:, top : top + height, left : left + width]
                term = tf.reshape(
                    tf.reshape(pixels, [-1, depth]) @ tap, [-1, height, width, filters]
                )
                terms.append(tf.pad(term, [[0, 0], [bottom, top], [right, left], [0, 0]]))
    return tf.add_n(terms)


def winograd(images: tf.Tensor, kernel: tf.Tensor, dilation: int) -> tf.Tensor:
    """A quarter of the multiplications: 6x6 tiles in, 4x4 out, with `dilation` between pixels."""
    side, (depth, filters) = images.shape[1], kernel.shape[2:]
    batch = tf.shape(images)[0]
    starts = np.array([at for at in range(side) if at % (4 * dilation) < dilation])
    tiles = len(starts)

    def transform(matrix: np.ndarray, values: tf.Tensor, *shape: Any) -> tf.Tensor:
        square = tf.constant(np.kron(matrix, matrix), values.dtype)
        columns = tf.size(values) // square.shape[1]
        return tf.reshape(square @ tf.reshape(values, [square.shape[1], columns]), shape)

    after = int(starts[-1]) + 4 * dilation + 1 - side
    padded = tf.pad(images, [[0, 0], [dilation, after], [dilation, after], [0, 0]])
    span = side + dilation + after
    lines = (dilation * np.arange(6)[:, None] + starts).astype(np.int32)
    pixels = lines[:, None, None, :, None] * span + lines[None, :, None, None, :]
    pixels = tf.range(batch)[:, None, None] * span**2 + pixels  # [6, 6, N, tiles, tiles]
    patches = tf.gather(tf.reshape(padded, [-1, depth]), pixels)

    products = tf.matmul(
        transform(_INPUT, patches, 36, batch * tiles**2, depth),
        transform(_KERNEL, kernel, 36, depth, filters),
    )
    outputs = transform(
        _OUTPUT, products, -1, filters
    )  # Rows in the order [4, 4, N, tiles, tiles].

    at = np.arange(side, dtype=np.int32)
    within, tile = at // dilation % 4, at // (4 * dilation) * dilation + at % dilation
    rows = batch * ((within[:, None] * 4 + within) * tiles**2) + (tile[:, None] * tiles + tile)
    outputs = tf.gather(outputs, tf.range(batch)[:, None, None] * tiles**2 + rows)
    return tf.ensure_shape(outputs, [None, side, side, filters])
