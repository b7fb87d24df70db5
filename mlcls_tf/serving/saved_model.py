"""The SavedModel: image files in, tags out, with TensorFlow alone."""

from pathlib import Path

import tensorflow as tf

from mlcls_tf.data.preprocessing import preprocess
from mlcls_tf.metrics.decision import Decision
from mlcls_tf.model.model_folder import StoredModel
from mlcls_tf.model.network import Outputs
from mlcls_tf.runtime.precision import Runtime
from mlcls_tf.serving import graph
from tfrecords_tools.base import files
from tfrecords_tools.base.errors import UserError

_METADATA = Path("assets.extra") / f"{graph.METADATA_KEY}.json"
_PARTS = {"saved_model.pb", "fingerprint.pb", "variables", "assets", "assets.extra", ".DS_Store"}


def write(model: StoredModel, decision: Decision, folder: Path) -> None:
    """Exports in float32 with standard ops, whatever it was trained with, to serve anywhere."""
    if folder.exists() and not _is_replaceable(folder):
        raise UserError(
            f"{folder} holds files that are not an earlier export's. Move them, or give another "
            "folder."
        )
    network = model.network(Runtime())

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "image_bytes")], autograph=False)
    def serve(image_bytes: tf.Tensor) -> Outputs:
        images = preprocess(image_bytes, model.architecture.input_size)
        # Convolutions fail on an empty batch, so that one gets a black image, and drops its row.
        count = tf.shape(image_bytes)[0]
        padded = tf.pad(images, [[0, tf.cast(count == 0, tf.int32)], [0, 0], [0, 0], [0, 0]])
        padded = tf.ensure_shape(padded, images.shape)
        found = graph.tag_pixels(network, model.output, decision, padded)
        return {name: values[:count] for name, values in found.items()}

    @tf.function(input_signature=[], autograph=False)
    def class_names() -> Outputs:
        return {"class_names": tf.constant(model.classes)}

    module = tf.Module()
    module.weights = [weight.value for weight in network.named_weights().values()]
    with files.replacing(folder.absolute()) as scratch:
        tf.saved_model.save(module, scratch, {"serving_default": serve, "class_names": class_names})
        files.write_text(scratch / _METADATA, graph.metadata(model, decision))


def _is_replaceable(folder: Path) -> bool:
    if not folder.is_dir():
        return False
    names = {path.name for path in folder.iterdir()}
    return not names or (names <= _PARTS and (folder / _METADATA).exists())
