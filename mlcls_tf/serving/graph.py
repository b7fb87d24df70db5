"""The model as one graph, from pixels to calibrated scores, labels and maps: what exports hold."""

import functools
import json

import keras
import numpy as np
import scipy.special
import tensorflow as tf

from mlcls_tf.encoders.layers import layer_norm
from mlcls_tf.metrics.decision import Decision
from mlcls_tf.model.model_folder import StoredModel
from mlcls_tf.model.network import Network, Outputs
from mlcls_tf.runtime.precision import Runtime

METADATA_KEY = "mlcls_tf"


def tag_pixels(network: Network, output: str, decision: Decision, images: tf.Tensor) -> Outputs:
    """Tags RGB images, float32 [N, S, S, 3] from 0 to 255.

    Returns:
        `scores` [N, C], `labels` bool [N, C] and `maps` [N, H, W, C], from 0 to 1.
    """
    found = network.scores(*network.features(images), annotate=output != "cnn")
    logits = found[output] * decision.slope.astype(np.float32) + decision.bias.astype(np.float32)
    # Labels are decided on the logits, which float32 does not round to ties as it does the scores.
    if decision.top_k is None:
        cuts = scipy.special.logit(decision.thresholds.clip(0, 1)).clip(-1e30, 1e30)
        labels = logits >= cuts.astype(np.float32)
    else:
        best = tf.math.top_k(logits, decision.top_k).indices
        labels = tf.reduce_sum(tf.one_hot(best, logits.shape[1]), axis=1) > 0
    return {"scores": tf.sigmoid(logits), "labels": labels, "maps": tf.sigmoid(found["evidence"])}


def for_converters(
    model: StoredModel, decision: Decision
) -> tf.types.experimental.PolymorphicFunction:
    """`tag_pixels` as a function of `images`, with no loop and the plainest normalisation."""
    network, size = model.network(Runtime(unroll=True)), model.architecture.input_size
    for layer in network.classifier._flatten_layers():
        is_norm = type(layer) is keras.layers.LayerNormalization
        if is_norm and layer.axis == [-1] and not layer.rms_scaling:
            layer.call = functools.partial(_layer_norm, layer)
    return tf.function(
        lambda images: tag_pixels(network, model.output, decision, images),
        [tf.TensorSpec([None, size, size, 3], name="images")],
        autograph=False,
    )


def _layer_norm(layer: keras.layers.LayerNormalization, x: tf.Tensor) -> tf.Tensor:
    x = layer_norm(x, layer.epsilon)
    x = x * layer.gamma if layer.scale else x
    return x + layer.beta if layer.center else x


def metadata(model: StoredModel, decision: Decision) -> str:
    """The JSON that travels in every export."""
    values = {
        "class_names": model.classes,
        "thresholds": decision.thresholds.tolist() if decision.top_k is None else None,
        "top_k": decision.top_k,
        "image_size": model.architecture.input_size,
        "output": model.output,
    }
    return json.dumps(values, indent=1) + "\n"
