"""The first three stages of ResNet-18 (He et al., 2016): a small pretrained network to tune whole.

The fourth stage would halve the maps' side, and holds three quarters of the weights.
"""

from collections.abc import Iterator
from pathlib import Path

import keras
import numpy as np
import safetensors.numpy
import tensorflow as tf

from mlcls_tf.encoders.convolution import direct, fastest
from mlcls_tf.encoders.layers import image_input, on_padded_batch
from mlcls_tf.encoders.spec import EncoderSpec, Pretrained
from mlcls_tf.runtime.precision import Runtime

_FILTERS = (64, 128, 256)
_EPSILON = 1e-5  # That of the batch normalisations.


class _Convolution(keras.layers.Layer):
    """A convolution of [N, S, S, D] with its batch normalisation, whose statistics stay fixed.

    That tunes as well as fresh statistics and sooner, and takes the same step on any number of
    devices. The normalisation's `gain` stays out of the kernel, as Adam's steps would otherwise be
    far too large for some channels. It is a power of two, so their product needs no rounding.
    """

    def __init__(self, filters: int, window: int, stride: int, runtime: Runtime, name: str) -> None:
        super().__init__(name=name, dtype=runtime.policy)
        self.filters, self.window, self.stride, self.runtime = filters, window, stride, runtime

    def build(self, input_shape: tuple[int, ...]) -> None:
        shape = (self.window, self.window, input_shape[-1], self.filters)
        self.kernel = self.add_weight(shape, "zeros", name="kernel")
        self.gain = self.add_weight((self.filters,), "ones", trainable=False, name="gain")
        self.bias = self.add_weight((self.filters,), "zeros", name="bias")

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        side = -(-input_shape[1] // self.stride)
        return input_shape[0], side, side, self.filters

    def call(self, images: tf.Tensor) -> tf.Tensor:
        kernel = tf.multiply(self.kernel, self.gain)
        if self.stride == 1:
            return tf.nn.bias_add(
                fastest(self.runtime, images.shape[-1])(images, kernel, 1), self.bias
            )
        # PyTorch pads both sides alike, which "SAME" does not at a stride of two.
        margins = [self.window // 2] * 2
        padded = tf.pad(images, [[0, 0], margins, margins, [0, 0]])
        return tf.nn.bias_add(tf.nn.conv2d(padded, kernel, self.stride, "VALID"), self.bias)


def build(spec: EncoderSpec, runtime: Runtime) -> keras.Model:
    """Images to [N, H, W, 256], with 16 pixels to a cell."""

    def convolved(
        x: keras.KerasTensor, filters: int, window: int, stride: int, name: str
    ) -> keras.KerasTensor:
        layer = _Convolution(filters, window, stride, runtime, name)
        is_native = stride > 1 or fastest(runtime, x.shape[-1]) is direct
        return on_padded_batch(layer, x, runtime) if is_native else layer(x)

    images, x = image_input(spec.image_size)
    x = keras.ops.relu(convolved(x, _FILTERS[0], 7, 2, "block1_stem"))
    x = keras.layers.ZeroPadding2D(1, name="block1_pad", dtype=runtime.policy)(x)
    pool = keras.layers.MaxPooling2D(3, 2, name="block1_pool", dtype=runtime.policy)
    x = on_padded_batch(pool, x, runtime)
    for name, _, filters, halves in _units():
        y = keras.ops.relu(convolved(x, filters, 3, 1 + halves, f"{name}_conv1"))
        if halves:
            x = convolved(x, filters, 1, 2, f"{name}_short")
        x = keras.ops.relu(x + convolved(y, filters, 3, 1, f"{name}_conv2"))
    return keras.Model(images, x, name="trunk")


def pretrained(spec: EncoderSpec, path: Path) -> Pretrained:
    """Reads timm's ResNet-18 from a safetensors file."""
    stored, layers = safetensors.numpy.load_file(path), {"block1_stem": ("conv1", "bn1")}
    for ours, theirs, _, halves in _units():
        layers |= {f"{ours}_conv{n}": (f"{theirs}.conv{n}", f"{theirs}.bn{n}") for n in (1, 2)}
        if halves:
            layers[f"{ours}_short"] = f"{theirs}.downsample.0", f"{theirs}.downsample.1"
    trunk = {}
    for name, (conv, norm) in layers.items():
        gain = stored[f"{norm}.weight"] / np.sqrt(stored[f"{norm}.running_var"] + _EPSILON)
        fraction, exponent = np.frexp(gain)
        trunk[f"{name}/kernel"] = np.transpose(stored[f"{conv}.weight"], (2, 3, 1, 0)) * fraction
        trunk[f"{name}/gain"] = np.ldexp(np.float32(1), exponent)
        trunk[f"{name}/bias"] = stored[f"{norm}.bias"] - gain * stored[f"{norm}.running_mean"]
    return Pretrained(spec, trunk)


def _units() -> Iterator[tuple[str, str, int, bool]]:
    """Each residual unit's name here and in timm, its filters, and whether it halves the side."""
    for stage, filters in enumerate(_FILTERS, start=1):
        for unit in (0, 1):
            yield f"block{stage}_{unit}", f"layer{stage}.{unit}", filters, stage > 1 and not unit
