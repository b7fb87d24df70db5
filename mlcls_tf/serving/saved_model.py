"""The SavedModel: image files in, tags out, with TensorFlow alone."""

from pathlib import Path

import tensorflow as tf

from mlcls_tf.data.preprocessing import preprocess
from mlcls_tf.evaluation.decision import Decision
from mlcls_tf.models.network import Outputs
from mlcls_tf.models.runtime import Runtime
from mlcls_tf.serving import graph
from mlcls_tf.serving.model_folder import StoredModel
from tfrecords_tools import files
from tfrecords_tools.errors import UserError

_METADATA = Path("assets.extra") / "mlcls_tf.json"


def write(model: StoredModel, decision: Decision, folder: Path) -> None:
    """Exports in float32 with standard ops, whatever it was trained with, to serve anywhere."""
    is_free = not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))
    if not is_free and not (folder / _METADATA).exists():
        raise UserError(f"{folder} holds files that are not an earlier export. Give a new folder.")
    network = model.network(Runtime())

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "image_bytes")], autograph=False)
    def serve(image_bytes: tf.Tensor) -> Outputs:
        images = preprocess(image_bytes, model.architecture.image_size)
        return graph.tag_pixels(network, model.output, decision, images)

    @tf.function(input_signature=[], autograph=False)
    def class_names() -> Outputs:
        return {"class_names": tf.constant(model.classes)}

    module = tf.Module()
    module.weights = [weight.value for weight in network.named_weights().values()]
    with files.replacing(folder) as scratch:
        tf.saved_model.save(module, scratch, {"serving_default": serve, "class_names": class_names})
        files.write_text(scratch / _METADATA, graph.metadata(model, decision))
