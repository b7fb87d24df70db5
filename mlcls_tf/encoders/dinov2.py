"""DINOv2 (Oquab et al., 2023), with the weights of a KerasHub preset.

KerasHub's layers are not used as they stand, for three reasons. They resize the position
embeddings unlike the reference; under mixed precision they keep the residual stream in 16 bits,
which moves scores; and importing KerasHub would add seconds to every `predict`.
"""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from mlcls_tf.encoders.layers import Projection, image_input, layer_norm
from mlcls_tf.model.architecture import Architecture
from mlcls_tf.runtime.precision import Runtime


class Tokens(keras.layers.Layer):
    """Patches [N, H, W, D] to tokens [N, 1 + H * W, D], the class token first, with positions."""

    def build(self, input_shape: tuple[int, ...]) -> None:
        _, height, width, depth = input_shape
        self.offsets = self.add_weight((1 + height * width, depth), "zeros", name="offsets")

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return (input_shape[0], *self.offsets.shape)

    def call(self, patches: tf.Tensor) -> tf.Tensor:
        count, depth = self.offsets.shape
        tokens = tf.pad(tf.reshape(patches, [-1, count - 1, depth]), [[0, 0], [1, 0], [0, 0]])
        return tokens + self.offsets


class Normalise(keras.layers.Layer):
    """LayerNorm, with half of the ops in Keras's."""

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        self.gamma = self.add_weight(input_shape[-1:], "ones", name="gamma")
        self.beta = self.add_weight(input_shape[-1:], "zeros", name="beta")

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return layer_norm(x, 1e-6) * self.gamma + self.beta


class Block(keras.layers.Layer):
    """Attention and an MLP on float32 tokens [N, T, D]. Only the products run under `policy`."""

    def __init__(self, preset: dict[str, Any], policy: str, name: str) -> None:
        super().__init__(name=name)
        self.heads, depth = preset["num_heads"], preset["hidden_dim"]
        dense = {"dtype": policy, "kernel_initializer": "zeros"}
        self.norm1 = Normalise(name="norm1")
        self.qkv = keras.layers.Dense(3 * depth, name="qkv", **dense)
        self.mix = keras.layers.Dense(depth, name="mix", **dense)
        self.norm2 = Normalise(name="norm2")
        self.fc1 = keras.layers.Dense(preset["intermediate_dim"], name="fc1", **dense)
        self.fc2 = keras.layers.Dense(depth, name="fc2", **dense)

    def build(self, input_shape: tuple[int, ...]) -> None:
        for layer in (self.norm1, self.qkv, self.mix, self.norm2, self.fc1):
            layer.build((None, input_shape[-1]))
        self.fc2.build((None, self.fc1.units))
        self.gains = self.add_weight((2, input_shape[-1]), "ones", name="gains")

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return input_shape

    def call(self, tokens: tf.Tensor, training: bool = False) -> tf.Tensor:
        # Scores must stay near the float32 export's. Products that come out in 16 bits move them
        # twice as far, and only XLA can avoid that: other inference is float32 throughout.
        is_compiled = tf.__internal__.get_enclosing_xla_context() is not None
        factors = self.qkv.compute_dtype if training or is_compiled else "float32"
        results = factors if training else "float32"

        def product(left: tf.Tensor, right: tf.Tensor, **options: bool) -> tf.Tensor:
            left, right = tf.cast(left, factors), tf.cast(right, factors)
            return tf.matmul(left, right, output_type=results, **options)

        def dense(layer: keras.layers.Dense, x: tf.Tensor) -> tf.Tensor:
            return tf.nn.bias_add(product(x, layer.kernel), tf.cast(layer.bias, results))

        _, count, depth = tokens.shape
        x, width = tf.reshape(tokens, [-1, depth]), depth // self.heads
        packed = tf.reshape(dense(self.qkv, self.norm1(x)), [-1, count, 3 * self.heads, width])
        query, key, value = tf.split(tf.transpose(packed, [0, 2, 1, 3]), 3, axis=1)
        if factors != "float32":  # The softmax ignores what keys share, which would use up digits.
            key -= tf.reduce_mean(key[:, :, ::16], axis=2, keepdims=True)
        attention = tf.nn.softmax(product(query * width**-0.5, key, transpose_b=True))
        mixed = tf.reshape(tf.transpose(product(attention, value), [0, 2, 1, 3]), [-1, depth])
        attention_gain, mlp_gain = tf.unstack(self.gains)
        x += attention_gain * tf.cast(dense(self.mix, mixed), x.dtype)
        hidden = dense(self.fc1, self.norm2(x))
        # The same function: XLA is quicker with erf, and the converters know Keras's form.
        if is_compiled:
            hidden *= 0.5 + 0.5 * tf.math.erf(hidden * 0.5**0.5)
        else:
            hidden = tf.nn.gelu(hidden)
        x += mlp_gain * tf.cast(dense(self.fc2, hidden), x.dtype)
        return tf.reshape(x, [-1, count, depth])


def build_trunk(architecture: Architecture, runtime: Runtime) -> keras.Model:
    """Images to the last layer's tokens [N, 1 + H * W, D]."""
    preset, patch = architecture.preset, architecture.preset["patch_size"]
    images, x = image_input(architecture.image_size)
    x = Projection(preset["hidden_dim"], patch, name="block1_patches")(x)
    x = Tokens(name="block1_tokens")(x)
    for block in range(1, preset["num_layers"] + 1):
        x = Block(preset, runtime.policy, name=f"block{block}")(x)
    x = Normalise(name=f"block{block}_norm")(x)
    return keras.Model(images, x, name="trunk")


def describe(backbone: Any) -> dict[str, Any] | None:
    """The sizes of a KerasHub backbone, or None unless it is a plain DINOv2."""
    is_dinov2 = type(backbone).__name__ == "DINOV2Backbone"
    if not is_dinov2 or backbone.num_register_tokens or backbone.use_swiglu_ffn:
        return None
    sizes = ("patch_size", "num_layers", "hidden_dim", "num_heads", "intermediate_dim")
    return {name: getattr(backbone, name) for name in sizes}


def port(backbone: Any, trunk: keras.Model) -> None:
    """Copies the weights of a KerasHub `DINOV2Backbone`."""
    embeddings, depth = backbone.embeddings, backbone.hidden_dim
    patches = trunk.get_layer("block1_patches")
    patches.set_weights(embeddings.patch_embeddings.projection.get_weights())

    positions = embeddings.position_embeddings.numpy()[0]
    side = round((len(positions) - 1) ** 0.5)
    resample = bicubic_matrix(side, patches.output.shape[1])
    grid = positions[1:].reshape(side, side, depth)
    grid = np.einsum("yi,xj,ijd->yxd", resample, resample, grid, optimize=True)
    first = positions[:1] + embeddings.cls_token.numpy()[0]
    trunk.get_layer("block1_tokens").set_weights([np.vstack([first, grid.reshape(-1, depth)])])

    for index, source in enumerate(backbone.encoder.layers, start=1):
        block, attention = trunk.get_layer(f"block{index}"), source.attention.attention
        parts = (attention.query_dense, attention.key_dense, attention.value_dense)
        block.qkv.kernel.assign(
            np.hstack([part.kernel.numpy().reshape(depth, -1) for part in parts])
        )
        block.qkv.bias.assign(np.hstack([part.bias.numpy().ravel() for part in parts]))
        kernel, bias = attention.output_dense.get_weights()
        block.mix.set_weights([kernel.reshape(depth, depth), bias])
        block.gains.assign(np.stack([source.layer_scale1.lambda1, source.layer_scale2.lambda1]))
        block.norm1.set_weights(source.norm1.get_weights())
        block.norm2.set_weights(source.norm2.get_weights())
        block.fc1.set_weights(source.mlp.fc1.get_weights())
        block.fc2.set_weights(source.mlp.fc2.get_weights())
    trunk.layers[-1].set_weights(backbone.layernorm.get_weights())


def bicubic_matrix(source: int, target: int) -> np.ndarray:
    """[target, source] weights of PyTorch's bicubic resize: a = -0.75, not TensorFlow's -0.5."""
    centres = (np.arange(target) + 0.5) * source / target - 0.5
    taps = np.floor(centres)[:, None] + np.arange(-1, 3)
    gap = np.abs(taps - centres[:, None])
    near, far = (1.25 * gap - 2.25) * gap**2 + 1, -0.75 * (((gap - 5) * gap + 8) * gap - 4)
    matrix = np.zeros((target, source))
    columns = np.clip(taps, 0, source - 1).astype(int)
    np.add.at(matrix, (np.arange(target)[:, None], columns), np.where(gap <= 1, near, far))
    return matrix
