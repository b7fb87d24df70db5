"""The hidden layers between a trunk's features and the class maps. Each gives [N, H, W, D]."""

import math

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from mlcls_tf.encoders.convolution import Conv3x3
from mlcls_tf.encoders.encoder import Encoder
from mlcls_tf.encoders.layers import Projection, on_padded_batch
from mlcls_tf.heads.spec import HeadSpec
from tfrecords_tools.base.errors import UserError


class ChannelDropout(keras.layers.Dropout):
    """Drops whole channels, because a dropped cell could be guessed from its neighbours."""

    def call(self, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        if not (training and self.rate):
            return inputs
        # A product is several times quicker than Keras's `where` with a noise shape.
        return inputs * super().call(tf.ones_like(inputs[:, :1, :1]), training)


class Standardise(keras.layers.Layer):
    """Gives each channel a mean of 0 and a deviation near 1 over the training images.

    Photos of one kind, such as microscope slides, share most of their features. LayerNorm leaves
    that shared part in, and it drowns what tells the classes apart.
    """

    def build(self, input_shape: tuple[int, ...]) -> None:
        self.mean = self.add_weight(input_shape[-1:], "zeros", trainable=False, name="mean")
        self.gain = self.add_weight(input_shape[-1:], "ones", trainable=False, name="gain")

    def adapt(self, mean: np.ndarray, mean_square: np.ndarray) -> None:
        """Sets the weights from the features' moments [D]. A floor limits a dead channel's gain."""
        variance = np.maximum(mean_square - mean**2, 0)
        self.mean.assign(mean)
        self.gain.assign((variance + 0.01 * variance.mean() + 1e-12) ** -0.5)

    def call(self, features: tf.Tensor) -> tf.Tensor:
        return (features - self.mean) * self.gain


class Square(keras.layers.Layer):
    """Cells [N, S * S, D] to [N, S, S, D], for any S, because training may give a sample."""

    def call(self, cells: tf.Tensor) -> tf.Tensor:
        side = math.isqrt(cells.shape[1])
        return tf.reshape(cells, [-1, side, side, cells.shape[2]])


def _tokens(x: keras.KerasTensor, spec: HeadSpec, encoder: Encoder) -> keras.KerasTensor:
    """Standardisation and a 1x1 layer of 512 units, on the tokens of a large pretrained trunk."""
    side, depth, policy = math.isqrt(x.shape[1]), x.shape[2], encoder.runtime.policy
    tokens = ops.cast(x, "float32")
    grid = Square(name="square")(tokens[:, 1:])
    if cells := spec.map_size:
        if side % cells:
            raise UserError(f"--map_size={cells} does not divide the trunk's grid of {side} cells.")
        pool = keras.layers.AveragePooling2D(side // cells, name="shrink")
        grid = on_padded_batch(pool, grid, encoder.runtime)
    norm = Standardise(name="standardise")
    x = Projection(512, name="hidden", dtype=policy)(norm(grid))
    if spec.context:
        summary = norm(ops.reshape(tokens[:, :1], (-1, 1, 1, depth)))
        x += Projection(
            512, name="context", use_bias=False, kernel_initializer="zeros", dtype=policy
        )(summary)
    x = keras.layers.ReLU(name="hidden_relu", dtype=policy)(x)
    return ChannelDropout(spec.dropout, name="hidden_dropout", dtype=policy)(x)


def _hidden(x: keras.KerasTensor, spec: HeadSpec, encoder: Encoder) -> keras.KerasTensor:
    """A 1x1 layer of 256 units."""
    policy = encoder.runtime.policy
    x = Projection(256, activation="relu", name="hidden", dtype=policy)(x)
    return ChannelDropout(spec.dropout, name="hidden_dropout", dtype=policy)(x)


def _fc6_fc7(x: keras.KerasTensor, spec: HeadSpec, encoder: Encoder) -> keras.KerasTensor:
    """DeepLab-LargeFOV's dilated 3x3 layer and its 1x1 layer, of 1,024 units each."""
    policy = encoder.runtime.policy
    x = Conv3x3(1024, 96 // encoder.spec.output_stride, encoder.runtime, "fc6")(x)
    x = ChannelDropout(spec.dropout, name="fc6_dropout", dtype=policy)(x)
    x = Projection(1024, activation="relu", name="fc7", dtype=policy)(x)
    return ChannelDropout(spec.dropout, name="fc7_dropout", dtype=policy)(x)


NECKS = {"tokens": _tokens, "hidden": _hidden, "fc6_fc7": _fc6_fc7}
