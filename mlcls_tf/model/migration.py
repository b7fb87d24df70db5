"""Reads model folders of format versions 1 and 2 as if they were of today's version.

Those describe the whole network in one `architecture`, and keep the weights by position in
`weights.npz`. Version 1 differs from version 2 only in having no second size.
"""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from mlcls_tf.encoders.spec import EncoderSpec
from mlcls_tf.model.model import Model
from mlcls_tf.runtime import arrays

LAST_VERSION = 2
WEIGHTS_NAME = "weights.npz"

_HEAD_KEYS = (
    "classes",
    "map_size",
    "context",
    "dropout",
    "exclusive",
    "annotator_width",
    "max_labels",
)


def description(values: dict[str, Any]) -> dict[str, Any]:
    """The content of an earlier model.json, in today's form."""
    values = dict(values)
    old = values.pop("architecture")
    first = EncoderSpec(
        old["trunk"], old["image_size"], old["trunk_name"], old["preset"], old["output_stride"]
    )
    first = dataclasses.replace(first, fine_decoding=False)
    encoders = first.at_sizes(old.get("second_size", 0), old.get("second_mirrored", False))
    values["encoders"] = list(map(dataclasses.asdict, encoders))
    return values | {"head": {key: old[key] for key in _HEAD_KEYS}}


def named_weights(folder: Path, model: Model) -> dict[str, np.ndarray]:
    """The stored weights under the names that `model` has for the same positions."""
    stored = arrays.load(folder / WEIGHTS_NAME)
    named: dict[str, np.ndarray] = {}
    for part, prefix in (("trunk", "encoder0/"), ("top", "head/"), ("annotator", "annotator/")):
        names = [name for name in model.named_weights() if name.startswith(prefix)]
        keys = (f"{part}.{position}" for position in range(len(names)))
        named |= {name: stored[key] for name, key in zip(names, keys, strict=True) if key in stored}
    return named
