"""Scores the examples of some records with a network."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from mlcls_tf.data import pixels
from mlcls_tf.data.inference import Inference, Tensors
from mlcls_tf.encoders.feature_cache import FeatureCache
from mlcls_tf.model.network import Network
from mlcls_tf.runtime.cluster import Cluster
from tfrecords_tools.reading import Examples


class Scorer:
    """Passes over `examples`: from their cached features or, without a `cache`, their pixels.

    Each attribute is called with rows, and reads the network's weights as they are then.

    Attributes:
        scores: The scores of `Network.scores`, and `peaks` [N, C, 2], the (y, x) of each map's
            highest cell in fractions of the image.
        logits: The classifier's `cnn` alone, from the first view.
        embeddings: The annotator's input, `embedding` [N, D].
        moments: The `mean` and `mean_square` [N, D] of a preset's tokens.
    """

    def __init__(
        self, network: Network, cluster: Cluster, examples: Examples, cache: FeatureCache | None
    ) -> None:
        size = network.architecture.input_size
        load = cache.loader(examples) if cache else pixels.whole_images(examples, size)
        trunk = (lambda inputs: [inputs]) if cache else network.feature_function(len(examples))

        def outputs(batch: Tensors, annotate: bool = False) -> Tensors:
            return network.scores(*trunk(batch["inputs"]), annotate=annotate)

        def logits(batch: Tensors) -> Tensors:
            return {"cnn": network.scores(trunk(batch["inputs"])[0], annotate=False)["cnn"]}

        def scores(batch: Tensors) -> Tensors:
            found = outputs(batch, annotate=True)
            del found["embedding"]
            _, grid, _, classes = found["evidence"].shape
            cells = tf.reshape(found.pop("evidence"), [-1, grid * grid, classes])
            best = tf.argmax(cells, axis=1)
            peaks = (
                tf.cast(tf.stack([best // grid, best % grid], axis=-1), tf.float32) + 0.5
            ) / grid
            return {**found, "peaks": tf.cast(peaks, tf.float16)}

        def moments(batch: Tensors) -> Tensors:
            tokens = tf.cast(trunk(batch["inputs"])[0], tf.float32)
            return {"mean": tf.reduce_mean(tokens, 1), "mean_square": tf.reduce_mean(tokens**2, 1)}

        self.scores, self.logits, self.embeddings, self.moments = (
            Inference(cluster, load, function, 32 if cache else 16, size**2)
            for function in (
                scores,
                logits,
                lambda batch: {"embedding": outputs(batch)["embedding"]},
                moments,
            )
        )

        self._evidence = tf.function(
            lambda keys: outputs(load(keys))["evidence"],
            input_signature=[tf.TensorSpec([None, 2], tf.int64)],
            autograph=False,
        )

    def maps(self, rows: Sequence[int] | np.ndarray) -> np.ndarray:
        """[N, H, W, C] from 0 to 1, for a few rows, on this worker alone."""
        return tf.sigmoid(self._evidence([[row, 0] for row in map(int, rows)])).numpy()

    @staticmethod
    def model_logits(scores: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Of the result of `scores`, the logits that a model can ship."""
        return {name: scores[name] for name in ("cnn", "cnn_rnn") if name in scores}
