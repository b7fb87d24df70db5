"""Finds pretrained weights and puts them in a network. Once cached, they need no connection."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

import huggingface_hub

from mlcls_tf.encoders import dilated_vgg16, dinov2, presets
from mlcls_tf.model.architecture import Architecture
from mlcls_tf.model.network import Network
from tfrecords_tools.base.cli import path_of
from tfrecords_tools.base.errors import UserError

Initialiser = Callable[[Network], None]


def resolve(wanted: Architecture, weights_file: str | None) -> tuple[Architecture, Initialiser]:
    """Completes an architecture whose `trunk` is the flag's value, and says how to fill it."""
    if wanted.trunk == "light_cnn":
        return wanted, lambda network: None
    if wanted.trunk == "dilated_vgg16":
        if weights_file:
            path = path_of(weights_file)
        else:
            path = hub_folder(dilated_vgg16.HUB_WEIGHTS, "--vgg_weights") / "model.safetensors"
        return wanted, lambda network: dilated_vgg16.load_imagenet(network.trunk, network.top, path)
    return _resolve_preset(wanted)


def _resolve_preset(wanted: Architecture) -> tuple[Architecture, Initialiser]:
    import keras_hub

    location, size = wanted.trunk, wanted.image_size
    if location.startswith("hf://"):
        location = str(hub_folder(location.removeprefix("hf://"), "--trunk"))
    elif path_of(location).is_dir():
        location = str(path_of(location))
    try:
        backbone = keras_hub.models.Backbone.from_preset(location, image_shape=(size, size, 3))
        sizes = dinov2.describe(backbone)
        preset = sizes or presets.describe(backbone, location)
    except Exception as error:  # KerasHub passes on whatever its loaders and downloaders raise.
        raise UserError(
            f"--trunk={wanted.trunk} is not dilated_vgg16, light_cnn or a KerasHub image preset "
            f"that loads here: {str(error).strip().splitlines()[0]}"
        ) from error
    patch = getattr(backbone, "patch_size", 1)
    if isinstance(patch, int) and size % patch:
        raise UserError(
            f"--image_size={size} is not a multiple of this trunk's {patch}-pixel patches. "
            f"Try {max(round(size / patch), 1) * patch}."
        )

    def initialise(network: Network) -> None:
        if sizes:
            dinov2.port(backbone, network.trunk)
        else:
            network.trunk.get_layer("backbone").set_weights(backbone.get_weights())

    kind = "dinov2" if sizes else "keras_hub"
    return dataclasses.replace(wanted, trunk=kind, preset=preset), initialise


def hub_folder(repository: str, flag: str) -> Path:
    """The local copy of a Hugging Face model, without any file that could hold pickled code."""
    try:
        config = huggingface_hub.try_to_load_from_cache(repository, "config.json")
        if isinstance(config, str):
            folder = Path(config).parent
            if (folder / "model.safetensors").exists() or (folder / "model.weights.h5").exists():
                return folder
        # Settings first, so that the weights' presence shows a whole copy.
        huggingface_hub.snapshot_download(repository, allow_patterns="*.json")
        weights = ["model*.safetensors", "model*.weights.h5"]
        return Path(huggingface_hub.snapshot_download(repository, allow_patterns=weights))
    except Exception as error:  # The hub's own errors, and those of its HTTP client.
        raise UserError(
            f"Cannot download {repository} from Hugging Face: {str(error).splitlines()[0]} "
            f"Run this again to retry, or fetch it yourself and give its path as {flag}."
        ) from error
