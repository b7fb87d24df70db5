"""A trunk at one size and in one arithmetic: what turns images into features."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from mlcls_tf.data import preprocessing
from mlcls_tf.encoders import eight_bits, weights
from mlcls_tf.encoders.layers import named_blocks
from mlcls_tf.encoders.spec import EncoderSpec
from mlcls_tf.encoders.transformer import Block
from mlcls_tf.runtime.precision import Runtime
from tfrecords_tools.base.errors import UserError


class Encoder:
    """An image's features depend on its pixels alone, and never on the rest of its batch.

    Attributes:
        spec: What it is built from.
        runtime: Its arithmetic.
        trunk: The Keras model from images of the spec's `image_size` to features.
        first_neck: Pretrained weights for a new neck on this encoder, by name.
    """

    def __init__(
        self, spec: EncoderSpec, runtime: Runtime, trunk: keras.Model | None = None
    ) -> None:
        """Builds a trunk with untrained weights, unless it is given one to share."""
        self.spec, self.runtime = spec, runtime
        self.trunk = trunk or spec.module.build(spec, runtime)
        self.first_neck: dict[str, np.ndarray] = {}
        if spec.facts.any_size:
            self.trunk.input_spec = keras.InputSpec(ndim=4)

    def __call__(self, images: tf.Tensor) -> tf.Tensor:
        """For inference: RGB images [N, S, S, 3] of the `input_size`, 0 to 255, to features."""
        if self.spec.runs_in_8_bits(self.runtime):
            return eight_bits.image_by_image(self._features, images)
        return self._features(images)

    def _features(self, images: tf.Tensor) -> tf.Tensor:
        size = self.spec.image_size
        if self.spec.input_size > 2 * size:  # Past a factor of two, a bilinear resize aliases.
            window = self.spec.input_size // size
            images = tf.nn.avg_pool2d(images, window, window, "SAME")
        if images.shape[1] != size:
            images = tf.image.resize(images, [size, size])
        if self.spec.mirrored:
            images = tf.reverse(images, [2])
        return self.trunk(images, training=False)

    @functools.cached_property
    def shape(self) -> tuple[int, ...]:
        """The shape of one image's features."""
        size = self.spec.image_size
        if size == self.trunk.input.shape[1]:
            return tuple(self.trunk.output.shape[1:])
        images = tf.TensorSpec([None, size, size, 3])
        traced = tf.function(self.trunk, autograph=False).get_concrete_function(images)
        return tuple(traced.output_shapes[1:])

    def summary(self, features: tf.Tensor) -> tf.Tensor:
        """One float32 vector [N, D] for each whole image: its first token, or its cells' mean."""
        features = tf.cast(features, tf.float32)
        return features[:, 0] if self.spec.facts.gives_tokens else tf.reduce_mean(features, [1, 2])

    def like(self, spec: EncoderSpec) -> "Encoder":
        """An encoder with the same trunk, which is fed as `spec` says."""
        other = Encoder(spec, self.runtime, self.trunk)
        other.first_neck = self.first_neck
        return other

    def unresized(self) -> "Encoder":
        """The same encoder, given images of the size that its trunk sees."""
        return self.like(dataclasses.replace(self.spec, input_size=self.spec.image_size))

    def named_weights(self, prefix: str = "") -> weights.Variables:
        return weights.named_weights(self.trunk, prefix)

    def cache_key(self) -> str:
        """Changes with anything that changes the features, the weights as they are now included."""
        spec = self.spec
        facts = [spec.image_size, spec.input_size, spec.mirrored, spec.output_stride, spec.settings]
        facts.append(spec.least_side)
        if spec.tiles > 1 or len(spec.layers) > 1:  # One layer alone shows in the weights.
            facts += [spec.tiles, spec.layers[:-1]]
        values = weights.digest_of(weights.values_of(self.named_weights()))
        text = json.dumps(
            [preprocessing.VERSION, self.runtime.policy, facts, values], sort_keys=True
        )
        return f"{spec.kind}-{hashlib.sha256(text.encode()).hexdigest()[:16]}"

    def freeze_blocks(self, count: int) -> None:
        """Keeps the trunk's first blocks out of training."""
        blocks = getattr(self.spec.module, "blocks", named_blocks)(self.trunk) if count else []
        if count > len(blocks):
            raise UserError(
                f"--frozen_blocks={count}, but this trunk has only {len(blocks)} blocks."
            )
        for block in blocks[:count]:
            for layer in block:
                layer.trainable = False

    def round_kernels(self) -> None:
        """Rounds the kernels that compute in 8 or 16 bits, so that float32 exports match them."""
        for _, layer in weights.named_layers(self.trunk):
            if self.spec.is_quantized:  # Only the blocks' kernels compute in fewer bits.
                if isinstance(layer, Block):
                    layer.round_to_integers()
            elif isinstance(kernel := getattr(layer, "kernel", None), keras.Variable):
                kernel.assign(tf.cast(tf.cast(kernel, layer.compute_dtype), kernel.dtype))


def build_encoders(specs: Sequence[EncoderSpec], runtime: Runtime) -> list[Encoder]:
    """A model's encoders, with untrained weights."""
    first = Encoder(specs[0], runtime)
    others = (
        first.like(each) if each.shares_trunk else Encoder(each, runtime) for each in specs[1:]
    )
    return [first, *others]
