"""Runs a head over the features of some examples."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from mlcls_tf.data.inference import Inference, Tensors
from mlcls_tf.encoders.features import Features
from mlcls_tf.heads.names import AnyHead

# What a pass of the head over one image's cached features costs, in `Progress`'s units.
HEAD_PASS = 0.03


class Scorer:
    """Each of its passes is called with rows, and reads the weights as they are then.

    Cached features must have been extracted for those rows.

    Attributes:
        scores: The head's scores, and `peaks` [N, C, 2]: the (y, x) of each map's highest cell, in
            fractions of the image.
        logits: `cnn` [N, C] alone, which is quicker.
        embeddings: The annotator's input, `embedding` [N, D].
        moments: The `mean` and `mean_square` [N, D] of the first encoder's tokens.
        cost: What a pass costs an image, in `Progress`'s units.
    """

    def __init__(self, head: AnyHead, features: Features) -> None:
        def outputs(batch: Tensors, annotate: bool = False) -> Tensors:
            return head(features.of(batch), annotate)

        def scores(batch: Tensors) -> Tensors:
            found = outputs(batch, annotate=True)
            del found["embedding"]
            _, grid, _, classes = found["evidence"].shape
            best = tf.argmax(tf.reshape(found.pop("evidence"), [-1, grid * grid, classes]), axis=1)
            cells = tf.cast(tf.stack([best // grid, best % grid], axis=-1), tf.float32)
            return {**found, "peaks": tf.cast((cells + 0.5) / grid, tf.float16)}

        def moments(batch: Tensors) -> Tensors:
            tokens = tf.cast(features.of(batch)[0], tf.float32)
            return {"mean": tf.reduce_mean(tokens, 1), "mean_square": tf.reduce_mean(tokens**2, 1)}

        batch, area = 32 if features.cache_dir else 16, features.encoders[0].spec.input_size ** 2
        self.scores, self.logits, self.embeddings, self.moments = (
            Inference(features.cluster, features.load, function, batch, area)
            for function in (
                scores,
                lambda batch: {"cnn": outputs(batch)["cnn"]},
                lambda batch: {"embedding": outputs(batch)["embedding"]},
                moments,
            )
        )
        self.cost = HEAD_PASS if features.cache_dir else len(features.encoders)
        self._evidence = tf.function(
            lambda keys: outputs(features.load(keys))["evidence"],
            input_signature=[tf.TensorSpec([None, 2], tf.int64)],
            autograph=False,
        )

    def maps(self, rows: Sequence[int] | np.ndarray) -> np.ndarray:
        """[N, H, W, C] from 0 to 1, for a few rows, on this worker alone."""
        keys = [[int(row), 0] for row in rows]
        parts = [self._evidence(keys[at : at + 16]) for at in range(0, len(keys), 16)]
        return tf.sigmoid(tf.concat(parts, 0)).numpy()


def shippable_logits(scores: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Of the result of `Scorer.scores`, the logits that a model can ship."""
    return {name: scores[name] for name in ("cnn", "cnn_rnn") if name in scores}
