"""The layers that vision transformers share.

A trunk's `settings` give their sizes: `hidden_dim`, `num_heads`, `intermediate_dim` and, if it is
not `gelu`, the `activation`. With `quantized`, inference uses 8-bit products.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from PIL import Image

from mlcls_tf.encoders import eight_bits
from mlcls_tf.encoders.layers import Projection, layer_norm
from mlcls_tf.encoders.spec import EncoderSpec
from mlcls_tf.runtime.precision import Runtime
from tfrecords_tools.base.errors import UserError

_EPSILON = 1e-6


class _SteadyProjection(Projection):
    """For blocks in 8 bits, which would magnify a last digit of its result.

    TensorFlow's sums depend on whether oneDNN is on, so ONNX Runtime multiplies. Like the blocks,
    it takes its kernel when it is traced.
    """

    def product(self, windows: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        with tf.init_scope():
            run = eight_bits.float_product(self.kernel.numpy().reshape(kernel.shape))
        return tf.numpy_function(run, [windows], tf.float32, stateful=False)


def patches(spec: EncoderSpec, runtime: Runtime) -> Projection:
    """The layer that embeds the patches."""
    layer = _SteadyProjection if spec.runs_in_8_bits(runtime) else Projection
    return layer(spec.settings["hidden_dim"], spec.settings["patch_size"], name="block1_patches")


class Tokens(keras.layers.Layer):
    """Patches [N, H, W, D] to tokens [N, leading + H * W, D].

    Its `offsets` hold the `leading` tokens, such as a class token, and then the positions.
    """

    def __init__(self, leading: int, name: str) -> None:
        super().__init__(name=name)
        self.leading = leading

    def build(self, input_shape: tuple[int, ...]) -> None:
        _, height, width, depth = input_shape
        shape = (self.leading + height * width, depth)
        self.offsets = self.add_weight(shape, "zeros", name="offsets")

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return (input_shape[0], *self.offsets.shape)

    def call(self, patches: tf.Tensor) -> tf.Tensor:
        count, depth = self.offsets.shape
        tokens = tf.reshape(patches, [-1, count - self.leading, depth])
        return tf.pad(tokens, [[0, 0], [self.leading, 0], [0, 0]]) + self.offsets


class Normalise(keras.layers.Layer):
    """LayerNorm, in half as many operations as Keras's layer."""

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        self.gamma = self.add_weight(input_shape[-1:], "ones", name="gamma")
        self.beta = self.add_weight(input_shape[-1:], "zeros", name="beta")

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return layer_norm(x, _EPSILON) * self.gamma + self.beta


class _Arithmetic(NamedTuple):
    """How a block computes: the dtypes of its products' `factors` and `results`."""

    heads: int
    activation: str
    factors: str
    results: str
    compiled: bool


class Block(keras.layers.Layer):
    """Attention and an MLP, each after a LayerNorm, on float32 tokens [N, T, D].

    Only the matrix products follow the runtime's policy. In inference their results stay in
    float32, which halves the distance from the float32 exports' scores. Only XLA can give such
    products, so inference without it is float32 throughout. Its `gains` are LayerScale's.
    A `quantized` block takes its weights when it is traced, and is float32 in an export's graph.
    """

    def __init__(self, settings: Mapping[str, Any], runtime: Runtime, name: str) -> None:
        super().__init__(name=name)
        self.runtime, self.heads = runtime, settings["num_heads"]
        self.quantized = settings.get("quantized", False)
        self.activation, self.width = (
            settings.get("activation", "gelu"),
            settings["intermediate_dim"],
        )
        depth, dense = (
            settings["hidden_dim"],
            {"dtype": runtime.policy, "kernel_initializer": "zeros"},
        )
        gates = 2 if self.activation == "swiglu" else 1
        self.norm1 = Normalise(name="norm1")
        self.qkv = keras.layers.Dense(3 * depth, name="qkv", **dense)
        self.mix = keras.layers.Dense(depth, name="mix", **dense)
        self.norm2 = Normalise(name="norm2")
        self.fc1 = keras.layers.Dense(gates * self.width, name="fc1", **dense)
        self.fc2 = keras.layers.Dense(depth, name="fc2", **dense)

    def build(self, input_shape: tuple[int, ...]) -> None:
        for layer in (self.norm1, self.qkv, self.mix, self.norm2, self.fc1):
            layer.build((None, input_shape[-1]))
        self.fc2.build((None, self.width))
        self.gains = self.add_weight((2, input_shape[-1]), "ones", name="gains")

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return input_shape

    def call(self, tokens: tf.Tensor, training: bool = False) -> tf.Tensor:
        compiled = self.runtime.xla and not training
        if compiled and self.quantized:
            return self._in_eight_bits(tokens)
        factors = self.qkv.compute_dtype if training or compiled else "float32"
        results = factors if training else "float32"
        how = _Arithmetic(self.heads, self.activation, factors, results, compiled)
        weights = [[tf.convert_to_tensor(each) for each in layer.weights] for layer in self._parts]
        function = _compiled_block(how) if compiled else functools.partial(_block, how)
        return function(tokens, weights, tf.convert_to_tensor(self.gains))

    def round_to_integers(self) -> None:
        """Gives the kernels the values that 8-bit products use, for float32 exports to share."""
        for layer in (self.qkv, self.mix, self.fc1, self.fc2):
            layer.kernel.assign(np.multiply(*eight_bits.quantized(layer.kernel.numpy())))

    @property
    def _parts(self) -> tuple[keras.layers.Layer, ...]:
        return self.norm1, self.qkv, self.mix, self.norm2, self.fc1, self.fc2

    def _in_eight_bits(self, tokens: tf.Tensor) -> tf.Tensor:
        with tf.init_scope():
            weights, gains = [layer.get_weights() for layer in self._parts], self.gains.numpy()
        run = eight_bits.block(weights, gains, self.heads, self.activation, _EPSILON)
        result = tf.numpy_function(run, [tokens], tf.float32, stateful=False)
        return tf.ensure_shape(result, tokens.shape)


@functools.cache
def _compiled_block(how: _Arithmetic) -> tf.types.experimental.PolymorphicFunction:
    """The weights are arguments, so that XLA compiles one block and not each of a dozen."""
    return tf.function(functools.partial(_block, how), jit_compile=True, autograph=False)


def _block(
    how: _Arithmetic, tokens: tf.Tensor, weights: Sequence[Sequence[tf.Tensor]], gains: tf.Tensor
) -> tf.Tensor:
    norm1, qkv, mix, norm2, fc1, fc2 = weights

    def product(left: tf.Tensor, right: tf.Tensor, **options: bool) -> tf.Tensor:
        left, right = tf.cast(left, how.factors), tf.cast(right, how.factors)
        return tf.matmul(left, right, output_type=how.results, **options)

    def dense(x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
        return tf.nn.bias_add(product(x, kernel), tf.cast(bias, how.results))

    def normalise(x: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor) -> tf.Tensor:
        return layer_norm(x, _EPSILON) * gamma + beta

    _, count, depth = tokens.shape
    x, width = tf.reshape(tokens, [-1, depth]), depth // how.heads
    packed = tf.reshape(dense(normalise(x, *norm1), *qkv), [-1, count, 3 * how.heads, width])
    query, key, value = tf.split(tf.transpose(packed, [0, 2, 1, 3]), 3, axis=1)
    if how.factors != "float32":
        # The softmax ignores what all keys share, and removing it leaves more digits for the rest.
        key -= tf.reduce_mean(key[:, :, ::16], axis=2, keepdims=True)
    attention = tf.nn.softmax(product(query * width**-0.5, key, transpose_b=True))
    mixed = tf.reshape(tf.transpose(product(attention, value), [0, 2, 1, 3]), [-1, depth])
    attention_gain, mlp_gain = tf.unstack(gains)
    x += attention_gain * tf.cast(dense(mixed, *mix), x.dtype)
    hidden = _activate(dense(normalise(x, *norm2), *fc1), how)
    x += mlp_gain * tf.cast(dense(hidden, *fc2), x.dtype)
    return tf.reshape(x, [-1, count, depth])


def _activate(x: tf.Tensor, how: _Arithmetic) -> tf.Tensor:
    if how.activation == "swiglu":
        gate, values = tf.split(x, 2, axis=-1)
        return gate * tf.sigmoid(gate) * values
    if how.activation == "gelu" and how.compiled:  # XLA is quicker with erf than with erfc.
        return x * (0.5 + 0.5 * tf.math.erf(x * 0.5**0.5))
    return tf.nn.gelu(x, approximate=how.activation == "gelu_tanh")


def grid_side(image_size: int, patch_size: int, tiles: int = 1) -> int:
    """How many patches fit along the side of the image, or of each of its `tiles` a side."""
    if image_size % (step := patch_size * tiles):
        across = f", times --tiles={tiles}" if tiles > 1 else ""
        raise UserError(
            f"--image_size={image_size} is not a multiple of this trunk's {patch_size}-pixel "
            f"patches{across}. Try {max(round(image_size / step), 1) * step}."
        )
    return image_size // step


def resize_positions(positions: np.ndarray, side: int, antialias: bool = False) -> np.ndarray:
    """A square grid of position embeddings [S * S, D] to [side * side, D], as PyTorch does it."""
    source, depth = round(len(positions) ** 0.5), positions.shape[1]
    matrix = (_antialiased_bicubic if antialias else _bicubic)(source, side)
    grid = positions.reshape(source, source, depth)
    resized = np.einsum("yi,xj,ijd->yxd", matrix, matrix, grid, optimize=True)
    return resized.reshape(-1, depth).astype(np.float32)


def _bicubic(source: int, target: int) -> np.ndarray:
    """[target, source] weights of PyTorch's bicubic resize: a = -0.75, not TensorFlow's -0.5."""
    centres = (np.arange(target) + 0.5) * source / target - 0.5
    taps = np.floor(centres)[:, None] + np.arange(-1, 3)
    gap = np.abs(taps - centres[:, None])
    near, far = (1.25 * gap - 2.25) * gap**2 + 1, -0.75 * (((gap - 5) * gap + 8) * gap - 4)
    matrix = np.zeros((target, source))
    columns = np.clip(taps, 0, source - 1).astype(int)
    np.add.at(matrix, (np.arange(target)[:, None], columns), np.where(gap <= 1, near, far))
    return matrix


def _antialiased_bicubic(source: int, target: int) -> np.ndarray:
    """With antialiasing, PyTorch follows Pillow, whose resized identity matrix is the weights."""
    identity = Image.fromarray(np.eye(source, dtype=np.float32))
    return np.asarray(identity.resize((source, target), Image.Resampling.BICUBIC), np.float64)
