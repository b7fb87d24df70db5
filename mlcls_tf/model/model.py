"""Encoders, a head and a decision: the one path from pixels to a model's outputs."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import scipy.special
import tensorflow as tf

from mlcls_tf.data.preprocessing import preprocess
from mlcls_tf.encoders import weights
from mlcls_tf.encoders.encoder import Encoder
from mlcls_tf.heads.head import Outputs
from mlcls_tf.heads.names import AnyHead
from mlcls_tf.metrics.decision import Decision
from mlcls_tf.metrics.exclusive import Group

# What every export gives. `Model.__call__` describes these, and the others that Python gets.
EXPORTED = ("scores", "labels", "maps")
_FAR = 1e30  # Below any log-odds, and finite for the converters.


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """A model in memory.

    Attributes:
        classes: The names, in the order of every class axis.
        encoders: Each is given the same square image.
        head: Reads their features.
        decision: The calibration and the operating point.
        output: Which of the head's logits they apply to: `cnn` or `cnn_rnn`.
    """

    classes: tuple[str, ...]
    encoders: Sequence[Encoder]
    head: AnyHead
    decision: Decision
    output: str = "cnn"

    @property
    def input_size(self) -> int:
        """The side of the square images that it takes."""
        return self.encoders[0].spec.input_size

    def preprocess(self, files: tf.Tensor) -> tf.Tensor:
        """Takes JPEG or PNG files, string [N], to its input, float32 [N, S, S, 3]."""
        return preprocess(files, self.input_size, self.encoders[0].spec.least_side)

    def named_weights(self) -> weights.Variables:
        """Every weight, by its name in a model folder."""
        named: weights.Variables = {}
        for at, encoder in enumerate(self.encoders):
            named |= {} if encoder.spec.shares_trunk else encoder.named_weights(f"encoder{at}/")
        return named | self.head.named_weights()

    def __call__(self, images: tf.Tensor) -> Outputs:
        """Tags RGB images, float32 [N, S, S, 3] from 0 to 255.

        Returns:
            `logits` [N, C], uncalibrated; `scores` [N, C], calibrated, from 0 to 1; `labels`, bool
            [N, C]; `maps` [N, H, W, C], from 0 to 1; and `embedding` [N, D], the first encoder's
            summary of the image.
        """
        features, decision = [encoder(images) for encoder in self.encoders], self.decision
        found = self.head(features, annotate=self.output != "cnn")
        odds = found[self.output] * np.float32(decision.slope) + np.float32(decision.bias)
        # Labels are decided on the log-odds, because float32 rounds high scores to ties.
        if decision.top_k is None:
            cuts = scipy.special.logit(decision.thresholds.clip(0, 1)).clip(-1e30, 1e30)
            labels = _one_of_each(odds, odds >= cuts.astype(np.float32), decision.groups)
        else:
            allowed = _one_of_each(odds, odds > -_FAR, decision.groups)
            best = tf.math.top_k(tf.where(allowed, odds, -_FAR), decision.top_k).indices
            labels = (tf.reduce_sum(tf.one_hot(best, odds.shape[1]), axis=1) > 0) & allowed
        return {
            "logits": found[self.output],
            "scores": tf.sigmoid(odds),
            "labels": labels,
            "maps": tf.sigmoid(found["evidence"]),
            "embedding": self.encoders[0].summary(features[0]),
        }

    def exported(self, images: tf.Tensor) -> Outputs:
        """The outputs that every export gives."""
        found = self(images)
        return {name: found[name] for name in EXPORTED}


def _one_of_each(odds: tf.Tensor, labels: tf.Tensor, groups: Sequence[Group]) -> tf.Tensor:
    """`exclusive.one_of_each` in the graph, on log-odds and labels [N, C]."""
    if not groups:
        return labels
    columns = np.arange(odds.shape[1], dtype=np.int32)
    members = np.array([np.isin(columns, group.columns) for group in groups])
    is_complete = members[[group.is_complete for group in groups]].any(axis=0)
    # From here on, an array is [N, group, C].
    given = labels[:, None] & members
    rivals = given | (members & ~tf.reduce_any(given, axis=2, keepdims=True))
    best = tf.argmax(tf.where(rivals, odds[:, None], -_FAR), axis=2, output_type=tf.int32)
    wins = tf.reduce_any(best[:, :, None] == columns, axis=1)
    return (labels | is_complete) & (wins | ~members.any(axis=0))
