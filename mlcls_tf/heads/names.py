"""The head of a model that keeps its class names: it compares windows of the image with texts."""

import dataclasses
from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from mlcls_tf.encoders import weights
from mlcls_tf.encoders.encoder import Encoder
from mlcls_tf.encoders.siglip import WINDOWS
from mlcls_tf.heads.head import Head, Outputs
from mlcls_tf.heads.spec import HeadSpec

# A photo is likelier to show one of the user's classes than a given word of the background.
_BACKGROUND_DISCOUNT = 4.0
# Where no class scores this much against the background, the photo shows none of them.
SOMETHING = -1.8
NO_CEILING = 1e4
# A ceiling lifts quickly above `SOMETHING`. Below, it sinks slowly, to keep the ranking of scores.
_LIFT, _SINK = 8.0, 0.5


class NameScores(keras.layers.Layer):
    """Each class's log-odds against its rivals, in its best window of each size.

    Attributes:
        texts: [D, V], the embeddings of the classes and then the background, times SigLIP's scale.
        rivals: [V, C], 1 where a text speaks against a class.
        shift: Added to the logits, so that 0 is their threshold.
    """

    def __init__(self, depth: int, texts: int, classes: int) -> None:
        super().__init__(name="names", dtype="float32")
        self.texts = self.add_weight((depth, texts), "zeros", trainable=False, name="texts")
        self.rivals = self.add_weight((texts, classes), "ones", trainable=False, name="rivals")
        self.shift = self.add_weight((1,), "zeros", trainable=False, name="shift")
        self.built = True

    def call(self, windows: tf.Tensor, texts: tf.Tensor | None = None) -> Outputs:
        """From the embeddings [N, W, D] of SigLIP's windows, by its own or other `texts`.

        Returns:
            `logits` [N, C]; `evidence` [N, H, W, C], the same for each of the smallest windows; and
            `alone` [N, C], each class's log-odds against the background only.
        """
        (_, count, depth), (words, classes) = windows.shape, self.rivals.shape
        flat = tf.reshape(windows, [-1, depth])
        flat /= tf.sqrt(tf.reduce_sum(flat**2, axis=1, keepdims=True) + 1e-12)
        fits = tf.reshape(flat @ (self.texts if texts is None else texts), [-1, count, words])
        fits -= tf.reduce_max(fits, axis=2, keepdims=True)
        # A product with a constant would be rounded to 8 bits in a quantized export, which would
        # turn the small sums into 0. So each image gets its own copy of the rivals.
        rivals = tf.ones_like(fits[:, :1, :1]) * self.rivals
        own, odds = fits[..., :classes], tf.exp(fits)
        others = odds[..., :classes] @ rivals[:, :classes]
        background = odds[..., classes:] @ rivals[:, classes:] + 1e-30
        discounted = background * np.float32(np.exp(-_BACKGROUND_DISCOUNT))
        cells, side = own - tf.math.log(others + discounted) + self.shift, WINDOWS[-1][1]
        return {
            "logits": _pooled(cells),
            "evidence": tf.reshape(cells[:, -side * side :], [-1, side, side, classes]),
            "alone": _pooled(own - tf.math.log(background)),
        }


class Blend(keras.layers.Layer):
    """Each class's weights [C] for the trained head and for its name, its bias and its ceiling.

    The ceiling is the most that the class's logit can be in a photo where the names see nothing.
    """

    def __init__(self, classes: int) -> None:
        super().__init__(name="blend", dtype="float32")
        self.of_head, self.of_name, self.bias, self.ceiling = (
            self.add_weight((classes,), "zeros", trainable=False, name=name)
            for name in ("of_head", "of_name", "bias", "ceiling")
        )
        self.built = True


class NamedHead:
    """Stands in for a `Head`. Its last encoder gives SigLIP's windows.

    Attributes:
        spec: What it is built from.
        trained: The head that reads the other encoders, unless the model is the names alone.
        names: Scores the names.
        blend: Weighs the two.
        grid: The side of the maps.
    """

    annotator = None

    def __init__(
        self, spec: HeadSpec, encoders: Sequence[Encoder], trained: Head | None = None
    ) -> None:
        """Builds an untrained head for the other encoders, unless it is given one."""
        if len(encoders) > 1 and not trained:
            trained = Head(dataclasses.replace(spec, texts=0), encoders[:-1])
        self.spec, self.trained = spec, trained
        self.names = NameScores(encoders[-1].shape[-1], spec.texts, spec.classes)
        self.blend = Blend(spec.classes)
        self.grid = trained.grid if trained else WINDOWS[-1][1]

    def named_weights(self) -> weights.Variables:
        """Every weight, by its name in a model folder."""
        return {
            **(self.trained.named_weights() if self.trained else {}),
            **weights.named_weights(self.names, "names/"),
            **weights.named_weights(self.blend, "blend/"),
        }

    def __call__(self, features: Sequence[tf.Tensor], annotate: bool = True) -> Outputs:
        """As `Head.__call__`."""
        windows, blend = tf.cast(features[-1], tf.float32), self.blend
        named = self.names(windows)
        logits, evidence = (named[k] * blend.of_name + blend.bias for k in ("logits", "evidence"))
        if self.trained:
            found = self.trained(features[:-1], annotate=False)
            logits += found["cnn"] * blend.of_head
            evidence = tf.image.resize(evidence, found["evidence"].shape[1:3])
            evidence += found["evidence"] * blend.of_head
        logits = limited(logits, named["alone"], blend.ceiling)
        return {"cnn": logits, "evidence": evidence, "embedding": windows[:, 0]}


AnyHead = Head | NamedHead


def build_head(spec: HeadSpec, encoders: Sequence[Encoder]) -> AnyHead:
    """The head that a spec describes, with untrained weights."""
    return NamedHead(spec, encoders) if spec.texts else Head(spec, encoders)


def limited(logits: tf.Tensor, alone: tf.Tensor, ceiling: tf.Tensor) -> tf.Tensor:
    """Keeps `logits` [N, C] under the `ceiling` [C] where no class stands out in `alone` [N, C]."""
    margin = tf.reduce_max(alone, axis=1, keepdims=True) - SOMETHING
    return tf.minimum(logits, tf.maximum(_LIFT * margin, _SINK * margin) + ceiling)


def _pooled(scores: tf.Tensor) -> tf.Tensor:
    """[N, W, C] to [N, C]: the mean, over the sizes of window, of the best window."""
    sizes = tf.split(scores, [count**2 for _, count in WINDOWS], axis=1)
    return tf.add_n([tf.reduce_max(each, axis=1) for each in sizes]) / len(sizes)
