"""Puts a trunk, its neck, the head and the annotator together: the one path to a model's scores."""

from collections.abc import Callable
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from mlcls_tf.models import dilated_vgg16, dinov2, head, light_cnn, presets
from mlcls_tf.models.annotator import Annotator
from mlcls_tf.models.architecture import Architecture
from mlcls_tf.models.beam_search import beam_search
from mlcls_tf.models.layers import named_blocks
from mlcls_tf.models.runtime import Runtime

Outputs = dict[str, tf.Tensor]


class Family(NamedTuple):
    """How a kind of trunk is built. XLA speeds transformers' inference, and slows convolutions."""

    trunk: Callable[[Architecture, Runtime], keras.Model]
    neck: Callable[[keras.KerasTensor, Architecture, Runtime], keras.KerasTensor]
    blocks: Callable[[keras.Model], list[list[keras.layers.Layer]]] = named_blocks
    gains_from_xla: bool = False


FAMILIES = {
    "dilated_vgg16": Family(dilated_vgg16.build_trunk, dilated_vgg16.neck),
    "light_cnn": Family(light_cnn.build_trunk, light_cnn.neck),
    "dinov2": Family(dinov2.build_trunk, presets.neck, gains_from_xla=True),
    "keras_hub": Family(presets.build_trunk, presets.neck, presets.blocks),
}


class Network:
    """A model's Keras parts, which share their weights.

    Attributes:
        trunk: Images, RGB [N, S, S, 3] from 0 to 255, to the features that the cache holds.
        top: The neck and head: features to `activation` and `evidence` [N, H, W, C],
            `classification` logits [N, C] and the `embedding` [N, D], the neck's spatial mean.
        classifier: The whole functional model: images to `activation` and `classification`.
        annotator: The LSTM, if there is one.
    """

    def __init__(self, architecture: Architecture, runtime: Runtime) -> None:
        self.architecture, self.runtime = architecture, runtime
        self.family = FAMILIES[architecture.trunk]
        self.trunk = self.family.trunk(architecture, runtime)

        features = keras.Input(self.trunk.output.shape[1:], name="features")
        neck = self.family.neck(features, architecture, runtime)
        embedding = keras.layers.GlobalAveragePooling2D(name="embedding")(neck)
        outputs = {**head.head(neck, architecture.classes), "embedding": embedding}
        self.top = keras.Model(features, outputs, name="top")
        self.grid: int = neck.shape[1]

        outputs = self.top(self.trunk.output)
        named = {name: outputs[name] for name in ("activation", "classification")}
        self.classifier = keras.Model(self.trunk.input, named, name="classifier")

        self.annotator: Annotator | None = None
        if width := architecture.annotator_width:
            self.annotator = Annotator(
                architecture.classes, neck.shape[-1], width, architecture.dropout, runtime.unroll
            )

    @property
    def class_weights(self) -> list[keras.Variable]:
        """The head's weights, which have the classes on their last axis."""
        layers = map(self.top.get_layer, ("activation", "evidence", "classification"))
        return [weight for layer in layers for weight in layer.weights]

    def named_weights(self) -> dict[str, keras.Variable]:
        """Every weight, by its name in a model folder."""
        parts = {"trunk": self.trunk, "top": self.top, "annotator": self.annotator}
        return {
            f"{name}.{index}": weight
            for name, part in parts.items()
            for index, weight in enumerate(part.weights if part else [])
        }

    def get_weights(self) -> dict[str, np.ndarray]:
        """A copy of every weight."""
        return {name: weight.numpy() for name, weight in self.named_weights().items()}

    def feature_function(self, images: int) -> Callable[[tf.Tensor], tf.Tensor]:
        """The trunk for inference, under XLA where that repays compiling for this many images."""
        compiled = self.family.gains_from_xla and images >= 100
        return tf.function(self.trunk, jit_compile=compiled, reduce_retracing=True, autograph=False)

    def scores(self, features: tf.Tensor, annotate: bool = True) -> Outputs:
        """From the trunk's features to uncalibrated scores.

        Returns:
            `cnn`, log-odds [N, C]; `evidence` [N, H, W, C], log-odds for each cell of the whole
            image; `embedding` [N, D]. With an annotator, and `annotate`, also `rnn_labels`, bool
            [N, C]; `rnn_scores`, probabilities [N, C]; and `cnn_rnn`, log-odds [N, C].
        """
        top = self.top(tf.cast(features, tf.float32), training=False)
        cnn = top["classification"]
        if self.architecture.exclusive:
            cnn = head.softmax_log_odds(cnn)
        outputs = {"cnn": cnn, "evidence": top["evidence"], "embedding": top["embedding"]}
        if self.annotator and annotate:
            labels, peaks = beam_search(
                self.annotator,
                top["embedding"],
                self.architecture.classes,
                self.architecture.max_labels,
                unroll=self.runtime.unroll,
            )
            # The maximum of log-odds is that of the probabilities, without their saturation.
            fused = tf.maximum(cnn, head.log_odds(peaks))
            outputs |= {"rnn_labels": labels, "rnn_scores": peaks, "cnn_rnn": fused}
        return outputs
