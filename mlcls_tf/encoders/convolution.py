"""A 3x3 convolution, dilated or not, by whichever of three equal methods is fastest."""

import math
from collections.abc import Callable

import keras
import tensorflow as tf

from mlcls_tf.encoders.winograd import winograd
from mlcls_tf.runtime.precision import Runtime

Method = Callable[[tf.Tensor, tf.Tensor, int], tf.Tensor]

# On inputs with fewer channels, Winograd's transforms cost more than they save.
_WINOGRAD_DEPTH = {"float32": 128, "mixed_bfloat16": 256}


class Conv3x3(keras.layers.Layer):
    """Convolution with "same" padding, a bias and a ReLU, on square inputs [N, S, S, D].

    Keras's own layer runs a dilated convolution through space-to-batch, many times slower.
    """

    def __init__(self, filters: int, dilation: int, runtime: Runtime, name: str) -> None:
        super().__init__(name=name, dtype=runtime.policy)
        self.filters, self.dilation, self.runtime = filters, dilation, runtime

    def method(self, depth: int) -> Method:
        """The fastest for inputs of so many channels."""
        return fastest(self.runtime, depth, self.dilation)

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


def fastest(runtime: Runtime, depth: int, dilation: int = 1) -> Method:
    """The method for inputs of so many channels."""
    if not runtime.cpu_kernels:
        return direct
    if depth >= _WINOGRAD_DEPTH.get(runtime.policy, math.inf) and dilation <= 2:
        return winograd
    return direct if dilation == 1 else skipping_padding


def direct(images: tf.Tensor, kernel: tf.Tensor, dilation: int) -> tf.Tensor:
    """TensorFlow's native op. On a CPU without oneDNN it has no gradient when dilated."""
    return tf.nn.conv2d(images, kernel, strides=1, padding="SAME", dilations=dilation)


def skipping_padding(images: tf.Tensor, kernel: tf.Tensor, dilation: int) -> tf.Tensor:
    """One product for each tap, without the padding, which is half of the work for fc6."""
    side, (depth, filters) = images.shape[1], kernel.shape[2:]
    taps = iter(tf.unstack(tf.reshape(kernel, [9, depth, filters])))
    shifts = [(max(shift, 0), max(-shift, 0)) for shift in (-dilation, 0, dilation)]
    terms = []
    for top, bottom in shifts:
        for left, right in shifts:
            tap = next(taps)
            height, width = side - top - bottom, side - left - right
            if height > 0 and width > 0:
                # Unlike that of indexing, the gradient of this slice is quick.
                pixels = tf.slice(images, [0, top, left, 0], [-1, height, width, depth])
                term = tf.reshape(
                    tf.reshape(pixels, [-1, depth]) @ tap, [-1, height, width, filters]
                )
                terms.append(tf.pad(term, [[0, 0], [bottom, top], [right, left], [0, 0]]))
    return tf.add_n(terms)
