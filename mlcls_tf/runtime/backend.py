"""Checks that Keras runs on TensorFlow. A library must not choose that for its caller's process."""

import importlib
import os
import sys

from tfrecords_tools.base.errors import UserError

_ADVICE = "Set KERAS_BACKEND=tensorflow in the environment before Python imports Keras."


def require_tensorflow() -> None:
    """Imports Keras, and raises `UserError` if it is set to another backend."""
    # Keras would fail to import if this named a backend that is not installed.
    backend = os.environ.get("KERAS_BACKEND") or "tensorflow"
    if backend == "tensorflow" or "keras" in sys.modules:
        try:
            backend = importlib.import_module("keras").config.backend()
        except ModuleNotFoundError as error:
            if error.name not in ("jax", "torch", "openvino"):
                raise
            backend = error.name  # Its own settings file, keras.json, chose this one.
    if backend != "tensorflow":
        raise UserError(
            f"Keras is set to run on {backend}, and mlcls_tf needs TensorFlow. {_ADVICE}"
        )
