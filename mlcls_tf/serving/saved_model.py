"""The SavedModel: image files in, tags out, with TensorFlow alone."""

import json
import re
from pathlib import Path
from typing import Any

import tensorflow as tf

from mlcls_tf.heads.head import Outputs
from mlcls_tf.metrics.operating_point import OperatingPoint
from mlcls_tf.model.folder import StoredModel
from mlcls_tf.runtime.precision import Runtime
from mlcls_tf.serving import graph
from tfrecords_tools.base import files
from tfrecords_tools.base.errors import UserError

_METADATA = Path("assets.extra") / f"{graph.METADATA_KEY}.json"
_PARTS = {"saved_model.pb", "fingerprint.pb", "variables", "assets", "assets.extra", ".DS_Store"}


def write(stored: StoredModel, point: OperatingPoint, folder: Path) -> None:
    """Exports in float32 with standard ops, whatever it was trained with, to serve anywhere."""
    if folder.exists() and not _is_replaceable(folder):
        raise UserError(
            f"{folder} holds files that are not an earlier export's. Move them, or give another "
            "folder."
        )
    model = stored.load(Runtime(), point)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "image_bytes")], autograph=False)
    def serve(image_bytes: tf.Tensor) -> Outputs:
        images = model.preprocess(image_bytes)
        # Convolutions fail on an empty batch, so it gets a black image, whose row is dropped.
        count = tf.shape(image_bytes)[0]
        padded = tf.pad(images, [[0, tf.cast(count == 0, tf.int32)], [0, 0], [0, 0], [0, 0]])
        padded = tf.ensure_shape(padded, images.shape)
        found = model.exported(padded)
        return {name: values[:count] for name, values in found.items()}

    @tf.function(input_signature=[], autograph=False)
    def class_names() -> Outputs:
        return {"class_names": tf.constant(model.classes)}

    # TensorFlow Serving's REST API can neither call `class_names`, which has no input, nor leave
    # out the maps. Its rows and its batching need every output to have a row for each image.
    @tf.function(input_signature=serve.input_signature, autograph=False)
    def tags(image_bytes: tf.Tensor) -> Outputs:
        found = serve(image_bytes)
        names = tf.tile(tf.constant([model.classes]), [tf.size(image_bytes), 1])
        return {"class_names": names, "scores": found["scores"], "labels": found["labels"]}

    signatures = {"serving_default": serve, "class_names": class_names, "tags": tags}
    module = tf.Module()
    module.weights = [weight.value for weight in model.named_weights().values()]
    with files.replacing(folder.absolute()) as scratch:
        tf.saved_model.save(module, scratch, signatures)
        files.write_text(scratch / _METADATA, graph.metadata(model, point))


def next_version(base: Path) -> Path:
    """The numbered folder in `base` that TensorFlow Serving would prefer to those that it has."""
    if base.is_file() or (base / "saved_model.pb").exists():
        raise UserError(
            f"--output={base} is a file or a SavedModel. Give the folder for the numbered versions."
        )
    numbers = [int(path.name) for path in base.glob("*") if re.fullmatch("[0-9]+", path.name)]
    return base / str(max(numbers, default=0) + 1)


def exists(folder: Path) -> bool:
    """Whether `folder` holds an export of ours."""
    return all((folder / name).exists() for name in (_METADATA, "saved_model.pb", "variables"))


def read_metadata(folder: Path) -> dict[str, Any]:
    """The JSON that travels in the export."""
    return json.loads((folder / _METADATA).read_bytes())


def _is_replaceable(folder: Path) -> bool:
    if not folder.is_dir():
        return False
    names = {path.name for path in folder.iterdir()}
    return not names or (names <= _PARTS and (folder / _METADATA).exists())
