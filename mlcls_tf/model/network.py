"""Puts a trunk, its neck, the head and the annotator together: the one path to a model's scores."""

from collections.abc import Callable
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from mlcls_tf.encoders import dilated_vgg16, dinov2, light_cnn, presets
from mlcls_tf.encoders.layers import named_blocks
from mlcls_tf.heads import maps
from mlcls_tf.heads.annotator import Annotator
from mlcls_tf.heads.beam_search import beam_search
from mlcls_tf.model.architecture import Architecture
from mlcls_tf.runtime.precision import Runtime

Outputs = dict[str, tf.Tensor]
Views = list[tf.Tensor]

MANY_IMAGES = 100  # From so many, compiling a trunk repays its time.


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
        outputs = {**maps.head(neck, architecture.classes), "embedding": embedding}
        self.top = keras.Model(features, outputs, name="top")
        self.grid: int = neck.shape[1]

        outputs = self.top(self.trunk.output)
        named = {name: outputs[name] for name in ("activation", "classification")}
        self.classifier = keras.Model(self.trunk.input, named, name="classifier")

        if architecture.second_size:  # Their layers take squares of any side.
            self.trunk.input_spec = self.top.input_spec = keras.InputSpec(ndim=4)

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

    def features(self, images: tf.Tensor) -> Views:
        """For inference: the trunk's features for each view of images of the `input_size`."""
        shape = self.architecture
        if not shape.second_size:
            return [self.trunk(images, training=False)]
        first = tf.image.resize(images, [shape.image_size] * 2)
        return [self.trunk(view, training=False) for view in (first, self._mirror(images))]

    def feature_function(self, images: int, views: int = 2) -> Callable[[tf.Tensor], Views]:
        """`features`, under XLA where that repays compiling for about this many images.

        With `views` at 1, it takes images of the `image_size`, and gives their features alone.
        """
        size = self.architecture.input_size if views > 1 else self.architecture.image_size
        return tf.function(
            self.features if views > 1 else lambda batch: [self.trunk(batch, training=False)],
            [tf.TensorSpec([None, size, size, 3])],
            autograph=False,
            jit_compile=self.family.gains_from_xla and images >= MANY_IMAGES,
        )

    def round_trunk(self) -> None:
        """Rounds the kernels that compute in 16 bits, so that a float32 export has the same."""
        for layer in self.trunk._flatten_layers():
            if isinstance(kernel := getattr(layer, "kernel", None), keras.Variable):
                kernel.assign(tf.cast(tf.cast(kernel, layer.compute_dtype), kernel.dtype))

    def scores(self, *features: tf.Tensor, annotate: bool = True) -> Outputs:
        """From the `features` of the first view, or of both, to uncalibrated scores.

        Returns:
            `cnn`, log-odds [N, C]; `evidence` [N, H, W, C], log-odds for each cell of the whole
            image; `embedding` [N, D]. With an annotator, and `annotate`, also `rnn_labels`, bool
            [N, C]; `rnn_scores`, probabilities [N, C]; and `cnn_rnn`, log-odds [N, C].
        """
        top, *others = (self.top(tf.cast(each, tf.float32), training=False) for each in features)
        for second in others:
            second["evidence"] = self._mirror(second["evidence"])
            top["evidence"] = tf.image.resize(top["evidence"], second["evidence"].shape[1:3])
            top = {name: (top[name] + second[name]) / 2 for name in top if name != "activation"}
        cnn = top["classification"]
        if self.architecture.exclusive:
            cnn = maps.softmax_log_odds(cnn)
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
            fused = tf.maximum(cnn, maps.log_odds(peaks))
            outputs |= {"rnn_labels": labels, "rnn_scores": peaks, "cnn_rnn": fused}
        return outputs

    def _mirror(self, images: tf.Tensor) -> tf.Tensor:
        return tf.reverse(images, [2]) if self.architecture.second_mirrored else images
