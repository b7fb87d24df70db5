"""Any KerasHub image backbone as a trunk."""

import dataclasses
import json
import math
import re
from pathlib import Path
from typing import Any

import keras
from keras import ops

from mlcls_tf.encoders import table, transformer, weights
from mlcls_tf.encoders.layers import image_input, on_padded_batch
from mlcls_tf.encoders.spec import EncoderSpec, Pretrained
from mlcls_tf.runtime.precision import Runtime
from tfrecords_tools.base.errors import UserError

# What a backbone's configuration may name, as `module:class`: none of these loads code or a file.
_PLAIN_OBJECTS = re.compile(
    r":__tuple__|keras(\.dtype_policies)?:\w*DTypePolicy"
    r"|(keras\.(initializers|regularizers)|keras_hub\.src\.models\.[\w.]+):[A-Z]\w*"
)


def build(spec: EncoderSpec, runtime: Runtime) -> keras.Model:
    """Images to tokens [N, 1 + H * W, D]: first a summary of the image, then the grid by rows."""
    settings = spec.settings
    _refuse_code(settings)
    import keras_hub

    config = {**settings["config"], "dtype": runtime.policy, "name": "backbone"}
    backbone = getattr(keras_hub.models, settings["class_name"]).from_config(config)
    # Fine-tuning keeps the pretrained batch-norm statistics: our batches are too small for better.
    for _, layer in weights.named_layers(backbone):
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.trainable = False
    images, x = image_input(spec.image_size, settings["scale"], settings["offset"])
    x = on_padded_batch(
        lambda x: backbone(keras.tree.pack_sequence_as(backbone.input, [x])), x, runtime
    )
    if len(x.shape) == 4:
        x = ops.reshape(x, (-1, x.shape[1] * x.shape[2], x.shape[3]))
    cells = math.isqrt(x.shape[1]) ** 2
    summary = x[:, :1] if x.shape[1] > cells else ops.mean(x, axis=1, keepdims=True)
    return keras.Model(images, ops.concatenate([summary, x[:, -cells:]], axis=1), name="trunk")


def blocks(trunk: keras.Model) -> list[list[keras.layers.Layer]]:
    """The backbone's layers, cut at its feature pyramid's levels. Without any, each is a block."""
    backbone = trunk.get_layer("backbone")
    levels = {id(output) for output in getattr(backbone, "pyramid_outputs", {}).values()}
    groups: list[list[keras.layers.Layer]] = [[]]
    for operation in backbone.operations:
        if getattr(operation, "weights", None):
            groups[-1].append(operation)
        if not levels or levels & set(map(id, keras.tree.flatten(operation.output))):
            groups.append([])
    return [group for group in groups if group]


def pretrained(spec: EncoderSpec, place: Path | str) -> Pretrained:
    """Loads a preset. A backbone that has a module of its own is handed on to that."""
    import keras_hub

    try:
        shape = (spec.image_size, spec.image_size, 3)
        backbone = keras_hub.models.Backbone.from_preset(str(place), image_shape=shape)
        name = type(backbone).__name__
        kinds = [kind for kind, row in table.TRUNKS.items() if name in row.keras_hub_classes]
        normalisation = {} if kinds else _normalisation(place)
    except Exception as error:  # KerasHub passes on whatever its loaders and downloaders raise.
        raise UserError(
            f"--trunk={spec.name} is not {table.built_in_names()}, nor a KerasHub image preset "
            f"that loads here: {str(error).strip().splitlines()[0]}"
        ) from error
    if kinds:
        spec = dataclasses.replace(spec, kind=kinds[0])
        return spec.module.from_backbone(spec, backbone)
    if isinstance(patch := getattr(backbone, "patch_size", None), int):
        transformer.grid_side(spec.image_size, patch)
    settings = {"class_name": name, "config": backbone.get_config(), **normalisation}
    values = weights.values_of(weights.named_weights(backbone, "backbone/"))
    return Pretrained(dataclasses.replace(spec, settings=settings), values)


def _normalisation(place: Path | str) -> dict[str, list[float]]:
    """The `scale` and `offset` of each channel, from pixels of 0 to 255 to the backbone's input."""
    import keras_hub

    processor = Path(place) / "preprocessor_config.json"
    if processor.exists():
        settings = json.loads(processor.read_bytes())
        pairs = list(zip(settings["image_mean"], settings["image_std"], strict=True))
        scale, offset = [1 / (255 * std) for _, std in pairs], [-mean / std for mean, std in pairs]
    else:
        converter = keras_hub.layers.ImageConverter.from_preset(str(place))
        scale, offset = (
            list(value) if isinstance(value, list | tuple) else [value] * 3
            for value in (converter.scale or 1.0, converter.offset or 0.0)
        )
    return {"scale": scale, "offset": offset}


def _refuse_code(settings: dict[str, Any]) -> None:
    """Keras builds whatever a configuration names, and that could be a layer that holds code."""
    name = settings["class_name"]
    refused = [] if re.fullmatch(r"\w+Backbone", name) else [name]

    def note(entry: dict[str, Any]) -> dict[str, Any]:
        name = f"{entry.get('module') or ''}:{entry.get('class_name')}"
        if "class_name" in entry and not _PLAIN_OBJECTS.fullmatch(name):
            refused.append(name)
        return entry

    json.loads(json.dumps(settings["config"]), object_hook=note)
    if refused:
        raise UserError(f"The trunk is refused: it names {refused[0]}, which could run code.")
