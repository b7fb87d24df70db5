"""The part of a model that is trained for its classes: a neck, the maps and the annotator."""

from collections.abc import Sequence

import keras
import tensorflow as tf

from mlcls_tf.encoders import weights
from mlcls_tf.encoders.encoder import Encoder
from mlcls_tf.heads import maps
from mlcls_tf.heads.annotator import Annotator
from mlcls_tf.heads.beam_search import beam_search
from mlcls_tf.heads.necks import NECKS
from mlcls_tf.heads.spec import HeadSpec

Outputs = dict[str, tf.Tensor]


class Head:
    """From the features of a model's encoders to uncalibrated scores and maps.

    Attributes:
        spec: What it is built from.
        top: The neck and the maps as a Keras model, from one encoder's features to `activation`
            and `evidence` [N, H, W, C], `classification` logits [N, C] and the `embedding` [N, D],
            which is the neck's mean over the cells.
        grid: The side H of the first encoder's maps.
        annotator: The LSTM, if there is one.
    """

    def __init__(self, spec: HeadSpec, encoders: Sequence[Encoder]) -> None:
        first = encoders[0]
        self.spec, self._runtime = spec, first.runtime
        self._mirrored = [encoder.spec.mirrored for encoder in encoders]

        features = keras.Input(first.shape, name="features")
        neck = NECKS[first.spec.facts.neck](features, spec, first)
        embedding = keras.layers.GlobalAveragePooling2D(name="embedding")(neck)
        outputs = {**maps.class_maps(neck, spec.classes), "embedding": embedding}
        self.top = keras.Model(features, outputs, name="top")
        self.grid: int = neck.shape[1]
        self.top.input_spec = keras.InputSpec(ndim=len(features.shape))  # For other grids too.
        pretrained = weights.named_weights(self.top).items()
        weights.assign({k: v for k, v in pretrained if k in first.first_neck}, first.first_neck)

        self.annotator: Annotator | None = None
        if width := spec.annotator_width:
            self.annotator = Annotator(
                spec.classes, neck.shape[-1], width, spec.dropout, first.runtime.unroll
            )

    @property
    def class_weights(self) -> list[keras.Variable]:
        """The weights above the neck, which have the classes on their last axis."""
        layers = map(self.top.get_layer, ("activation", "evidence", "classification"))
        return [weight for layer in layers for weight in layer.weights]

    def named_weights(self) -> weights.Variables:
        """Every weight, by its name in a model folder."""
        named = weights.named_weights(self.top, "head/")
        return named | (
            weights.named_weights(self.annotator, "annotator/") if self.annotator else {}
        )

    def __call__(self, features: Sequence[tf.Tensor], annotate: bool = True) -> Outputs:
        """For inference, from the features of all the encoders or of the first alone.

        Several sizes of one trunk are averaged, on the grid of the last.

        Returns:
            `cnn`, log-odds [N, C]; `evidence` [N, H, W, C], log-odds for each cell of the whole
            image; `embedding` [N, D]. With an annotator, and `annotate`, also `rnn_labels`, bool
            [N, C]; `rnn_scores`, probabilities [N, C]; and `cnn_rnn`, log-odds [N, C].
        """
        tops = [self.top(tf.cast(each, tf.float32), training=False) for each in features]
        grid = tops[-1]["evidence"].shape[1:3]
        for top, mirrored in zip(tops, self._mirrored, strict=False):
            if mirrored:
                top["evidence"] = tf.reverse(top["evidence"], [2])
            if top["evidence"].shape[1:3] != grid:
                top["evidence"] = tf.image.resize(top["evidence"], grid)
        cnn, evidence, embedding = (
            _mean([top[name] for top in tops])
            for name in ("classification", "evidence", "embedding")
        )
        if self.spec.exclusive:
            cnn = maps.softmax_log_odds(cnn)
        outputs = {"cnn": cnn, "evidence": evidence, "embedding": embedding}
        if self.annotator and annotate:
            classes, longest = self.spec.classes, self.spec.max_labels
            labels, peaks = beam_search(
                self.annotator, embedding, classes, longest, unroll=self._runtime.unroll
            )
            # Log-odds are in the order of their probabilities, and do not round to ties near 1.
            fused = tf.maximum(cnn, maps.log_odds(peaks))
            outputs |= {"rnn_labels": labels, "rnn_scores": peaks, "cnn_rnn": fused}
        return outputs


def _mean(values: list[tf.Tensor]) -> tf.Tensor:
    return values[0] if len(values) == 1 else sum(values[1:], values[0]) / len(values)
