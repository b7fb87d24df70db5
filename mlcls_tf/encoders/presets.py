"""Any KerasHub image backbone as a trunk, and the neck that all presets share."""

import json
import math
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from mlcls_tf.encoders.layers import ChannelDropout, Projection, image_input, on_padded_batch
from mlcls_tf.model.architecture import Architecture
from mlcls_tf.runtime.precision import Runtime
from tfrecords_tools.base.errors import UserError


def build_trunk(architecture: Architecture, runtime: Runtime) -> keras.Model:
    """Images to tokens [N, 1 + H * W, D]: first a summary of the image, then the grid by rows."""
    import keras_hub

    preset = architecture.preset
    config = {**preset["config"], "dtype": runtime.policy, "name": "backbone"}
    backbone = getattr(keras_hub.models, preset["class_name"]).from_config(config)
    images, x = image_input(architecture.image_size, preset["scale"], preset["offset"])
    # Fine-tuning keeps the pretrained batch-norm statistics: our batches are too small for better.
    for layer in backbone._flatten_layers():
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.trainable = False
    x = on_padded_batch(
        lambda x: backbone(keras.tree.pack_sequence_as(backbone.input, [x])), x, runtime
    )
    if len(x.shape) == 4:
        x = ops.reshape(x, (-1, x.shape[1] * x.shape[2], x.shape[3]))
    cells = math.isqrt(x.shape[1]) ** 2
    summary = x[:, :1] if x.shape[1] > cells else ops.mean(x, axis=1, keepdims=True)
    return keras.Model(images, ops.concatenate([summary, x[:, -cells:]], axis=1), name="trunk")


def blocks(trunk: keras.Model) -> list[list[keras.layers.Layer]]:
    """The backbone's layers, cut at its feature pyramid's levels, or one a block without any."""
    backbone = trunk.get_layer("backbone")
    levels = {id(output) for output in getattr(backbone, "pyramid_outputs", {}).values()}
    groups: list[list[keras.layers.Layer]] = [[]]
    for operation in backbone.operations:
        if getattr(operation, "weights", None):
            groups[-1].append(operation)
        if not levels or levels & set(map(id, keras.tree.flatten(operation.output))):
            groups.append([])
    return [group for group in groups if group]


class Standardise(keras.layers.Layer):
    """Gives each channel a mean of 0 and a deviation near 1 over the training images.

    Photos of one kind, such as microscope slides, share most of their features. LayerNorm leaves
    that shared part in, and it drowns what tells the classes apart.
    """

    def build(self, input_shape: tuple[int, ...]) -> None:
        self.mean = self.add_weight(input_shape[-1:], "zeros", trainable=False, name="mean")
        self.gain = self.add_weight(input_shape[-1:], "ones", trainable=False, name="gain")

    def adapt(self, mean: np.ndarray, mean_square: np.ndarray) -> None:
        """From the features' moments [D]. A floor keeps a nearly dead channel from blowing up."""
        variance = np.maximum(mean_square - mean**2, 0)
        self.mean.assign(mean)
        self.gain.assign((variance + 0.01 * variance.mean() + 1e-12) ** -0.5)

    def call(self, features: tf.Tensor) -> tf.Tensor:
        return (features - self.mean) * self.gain


def neck(x: keras.KerasTensor, architecture: Architecture, runtime: Runtime) -> keras.KerasTensor:
    """Standardisation and a hidden 1x1 layer: tokens to [N, H, W, 512]."""
    side, depth = math.isqrt(x.shape[1]), x.shape[2]
    tokens = ops.cast(x, "float32")
    grid = ops.reshape(tokens[:, 1:], (-1, side, side, depth))
    if cells := architecture.map_size:
        if side % cells:
            raise UserError(f"--map_size={cells} does not divide the trunk's grid of {side} cells.")
        pool = keras.layers.AveragePooling2D(side // cells, name="shrink")
        grid = on_padded_batch(pool, grid, runtime)
    norm = Standardise(name="standardise")
    x = Projection(512, name="hidden", dtype=runtime.policy)(norm(grid))
    if architecture.context:
        summary = norm(ops.reshape(tokens[:, :1], (-1, 1, 1, depth)))
        context = {"use_bias": False, "kernel_initializer": "zeros", "dtype": runtime.policy}
        x += Projection(512, 1, name="context", **context)(summary)
    x = keras.layers.ReLU(name="hidden_relu", dtype=runtime.policy)(x)
    return ChannelDropout(architecture.dropout, name="hidden_dropout", dtype=runtime.policy)(x)


def describe(backbone: Any, location: str) -> dict[str, Any]:
    """What `build_trunk` needs: the backbone's configuration and its pixel normalisation."""
    import keras_hub

    processor = Path(location) / "preprocessor_config.json"
    if processor.exists():
        settings = json.loads(processor.read_text(encoding="utf-8"))
        pairs = list(zip(settings["image_mean"], settings["image_std"], strict=True))
        scale, offset = [1 / (255 * std) for _, std in pairs], [-mean / std for mean, std in pairs]
    else:
        converter = keras_hub.layers.ImageConverter.from_preset(location)
        scale, offset = (
            list(value) if isinstance(value, list | tuple) else [value] * 3
            for value in (converter.scale or 1.0, converter.offset or 0.0)
        )
    config = backbone.get_config()
    return {
        "class_name": type(backbone).__name__,
        "config": config,
        "scale": scale,
        "offset": offset,
    }
