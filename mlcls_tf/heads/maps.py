"""The layers above every neck: a map for each class, which is pooled to the class's logit."""

import keras
import numpy as np
import tensorflow as tf

from mlcls_tf.encoders.layers import Projection

_FIRST_SCALE, _FIRST_OFFSET = 10.0, -3.0


class Evidence(keras.layers.Layer):
    """Turns each class's map into logits, as `s * map + b` with `s` and `b` learnt.

    L_act pins the maps near 0 and 1, which are useless as logits: pooled as they stand, they
    would set the two losses against each other.
    """

    def build(self, input_shape: tuple[int, ...]) -> None:
        constant = keras.initializers.Constant
        self.scale = self.add_weight(input_shape[-1:], constant(_FIRST_SCALE), name="scale")
        self.offset = self.add_weight(input_shape[-1:], constant(_FIRST_OFFSET), name="offset")

    def call(self, activation: tf.Tensor) -> tf.Tensor:
        return activation * self.scale + self.offset


class LogMeanExp(keras.layers.Layer):
    """Pools [N, H, W, C] to [N, C]: a soft maximum that does not depend on the grid's size.

    A fixed `prior` is added to each class. Without it, a class that is in nearly every image
    would have to raise its whole map to explain that, and the map would show nothing.
    """

    def build(self, input_shape: tuple[int, ...]) -> None:
        self.prior = self.add_weight(input_shape[-1:], "zeros", trainable=False, name="prior")

    def adapt(self, positives: np.ndarray, negatives: np.ndarray) -> None:
        """Makes an empty map score each class's frequency, from its counts [C] of images."""
        self.prior.assign(np.log((positives + 0.5) / (negatives + 0.5)) - _FIRST_OFFSET)

    def call(self, evidence: tf.Tensor) -> tf.Tensor:
        _, height, width, classes = evidence.shape
        cells = tf.reshape(evidence, [-1, height * width, classes])
        peak = tf.stop_gradient(tf.reduce_max(cells, axis=1))
        rest = tf.math.log(tf.reduce_mean(tf.exp(cells - peak[:, None]), axis=1))
        return peak + rest + self.prior


def class_maps(neck: keras.KerasTensor, classes: int) -> dict[str, keras.KerasTensor]:
    """Returns `activation` and `evidence` [N, H, W, C], and `classification` logits [N, C]."""
    activation = Projection(classes, kernel_initializer="zeros", name="activation")(neck)
    evidence = Evidence(name="evidence")(activation)
    classification = LogMeanExp(name="classification")(evidence)
    return {"activation": activation, "evidence": evidence, "classification": classification}


def log_odds(probabilities: tf.Tensor) -> tf.Tensor:
    """The inverse of the sigmoid, kept finite."""
    clipped = tf.clip_by_value(probabilities, 1e-30, 1 - 1e-7)
    return tf.math.log(clipped) - tf.math.log(1 - clipped)


def softmax_log_odds(logits: tf.Tensor) -> tf.Tensor:
    """The log-odds [N, C] of a softmax, still exact where its probabilities round to 1."""
    is_best = tf.range(logits.shape[1]) == tf.argmax(logits, 1, output_type=tf.int32)[:, None]
    rest = tf.reduce_logsumexp(tf.where(is_best, -1e30, logits), axis=1, keepdims=True)
    return tf.where(is_best, logits - rest, log_odds(tf.nn.softmax(logits)))
