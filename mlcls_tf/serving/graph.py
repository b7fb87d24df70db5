"""What the exports share: the graph that converters take, and the metadata."""

import json
from collections.abc import Mapping

import keras
import tensorflow as tf

from mlcls_tf.heads.head import Outputs
from mlcls_tf.metrics.operating_point import OperatingPoint
from mlcls_tf.model.model import Model

METADATA_KEY = "mlcls_tf"


def for_converters(
    model: Model, fed: Mapping[str, keras.Variable] | None = None
) -> tf.types.experimental.PolymorphicFunction:
    """The model's exported outputs as a function of `images`, and of any `fed` weights by name."""
    signature = [tf.TensorSpec([None, model.input_size, model.input_size, 3], name="images")]
    if not fed:
        return tf.function(lambda images: model.exported(images), signature, autograph=False)

    def with_weights(images: tf.Tensor, *values: tf.Tensor) -> Outputs:
        with keras.StatelessScope(list(zip(fed.values(), values, strict=True))):
            return model.exported(images)

    signature += [tf.TensorSpec(weight.shape, name=name) for name, weight in fed.items()]
    return tf.function(with_weights, signature, autograph=False)


def metadata(model: Model, point: OperatingPoint) -> str:
    """The JSON that travels in every export."""
    decision = model.decision
    values = {
        "class_names": model.classes,
        "thresholds": decision.thresholds.tolist() if decision.top_k is None else None,
        "top_k": decision.top_k,
        "exclusive": [[model.classes[at] for at in group.columns] for group in decision.groups],
        "image_size": model.input_size,
        "output": model.output,
        "operating_point": point.given(),
    }
    return json.dumps(values, indent=1) + "\n"
