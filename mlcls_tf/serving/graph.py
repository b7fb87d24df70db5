"""The model as one graph, from pixels to calibrated scores, labels and maps: what exports hold."""

import json

import numpy as np
import scipy.special
import tensorflow as tf

from mlcls_tf.evaluation.decision import Decision
from mlcls_tf.models.network import Network, Outputs
from mlcls_tf.serving.model_folder import StoredModel


def tag_pixels(network: Network, output: str, decision: Decision, images: tf.Tensor) -> Outputs:
    """Tags RGB images, float32 [N, S, S, 3] from 0 to 255.

    Returns:
        `scores` [N, C], `labels` bool [N, C] and `maps` [N, H, W, C], from 0 to 1.
    """
    found = network.scores(network.trunk(images, training=False), annotate=output != "cnn")
    logits = found[output] * decision.slope.astype(np.float32) + decision.bias.astype(np.float32)
    # Labels are decided on the logits, which float32 does not round to ties as it does the scores.
    if decision.top_k is None:
        cuts = scipy.special.logit(decision.thresholds.clip(0, 1)).clip(-1e30, 1e30)
        labels = logits >= cuts.astype(np.float32)
    else:
        best = tf.math.top_k(logits, decision.top_k).indices
        labels = tf.reduce_sum(tf.one_hot(best, logits.shape[1]), axis=1) > 0
    return {"scores": tf.sigmoid(logits), "labels": labels, "maps": tf.sigmoid(found["evidence"])}


def metadata(model: StoredModel, decision: Decision) -> str:
    """The JSON that travels in every export."""
    values = {
        "class_names": model.classes,
        "thresholds": decision.thresholds.tolist() if decision.top_k is None else None,
        "top_k": decision.top_k,
        "image_size": model.architecture.image_size,
        "output": model.output,
    }
    return json.dumps(values, indent=1) + "\n"
