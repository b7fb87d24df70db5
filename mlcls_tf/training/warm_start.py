"""Starts a network from another run's weights."""

import dataclasses

from mlcls_tf.model.architecture import Architecture
from mlcls_tf.model.model_folder import StoredModel
from mlcls_tf.model.network import Network
from tfrecords_tools.base.errors import UserError


def architecture_like(parent: StoredModel, wanted: Architecture) -> Architecture:
    """`wanted`, on the parent's trunk, which the flags must describe."""
    given = parent.architecture
    for name in ("trunk_name", "image_size", "output_stride", "context"):
        if getattr(given, name) != getattr(wanted, name):
            flag = name.removesuffix("_name")
            raise UserError(
                f"The model of --init_from has --{flag}={getattr(given, name)}, and this run has "
                f"{getattr(wanted, name)}. Pass the same value."
            )
    return dataclasses.replace(wanted, trunk=given.trunk, preset=given.preset)


def copy_trunk(parent: StoredModel, network: Network) -> None:
    """Copies the trunk alone."""
    stored = parent.weights()
    for name, weight in network.named_weights().items():
        if name.startswith("trunk."):
            weight.assign(stored[name])


def copy_top(parent: StoredModel, network: Network, classes: tuple[str, ...]) -> None:
    """Copies the neck, and the head of each of the parent's classes. The annotator starts anew."""
    stored, per_class = parent.weights(), set(map(id, network.class_weights))
    old = {name: index for index, name in enumerate(parent.classes)}
    kept = [index for index, name in enumerate(classes) if name in old]
    for name, weight in network.named_weights().items():
        if id(weight) in per_class:
            value = weight.numpy()
            value[..., kept] = stored[name][..., [old[classes[index]] for index in kept]]
            weight.assign(value)
        elif name.startswith("top."):
            weight.assign(stored[name])
