"""What the exports share: the graph that converters take, and the metadata."""

import json

import tensorflow as tf

from mlcls_tf.metrics.operating_point import OperatingPoint
from mlcls_tf.model.model import Model

METADATA_KEY = "mlcls_tf"


def for_converters(model: Model) -> tf.types.experimental.PolymorphicFunction:
    """The model's exported outputs as a function of `images`."""
    images = tf.TensorSpec([None, model.input_size, model.input_size, 3], name="images")
    return tf.function(lambda images: model.exported(images), [images], autograph=False)


def metadata(model: Model, point: OperatingPoint) -> str:
    """The JSON that travels in every export."""
    decision = model.decision
    values = {
        "class_names": model.classes,
        "thresholds": decision.thresholds.tolist() if decision.top_k is None else None,
        "top_k": decision.top_k,
        "image_size": model.input_size,
        "output": model.output,
        "operating_point": point.given(),
    }
    return json.dumps(values, indent=1) + "\n"
