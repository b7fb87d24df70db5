"""What is in an image, and where.

>>> import mlcls_tf
>>> tagger = mlcls_tf.fit("my_export", model_dir="my_model")  # Later: mlcls_tf.load("my_model")
>>> tagger.predict("photo.jpg").labels
"""

import os
import time
from typing import TYPE_CHECKING, Any

from mlcls_tf.runtime import backend
from tfrecords_tools.base.errors import UserError

if TYPE_CHECKING:
    from mlcls_tf.serving.tagger import Tagger

__all__ = ["UserError", "fit", "load"]


def load(
    model_dir: str | os.PathLike[str],
    *,
    threshold: float | None = None,
    top_k: int | None = None,
    min_precision: float | None = None,
) -> "Tagger":
    """Opens the model that `train` wrote, at its fitted thresholds or another operating point."""
    backend.require_tensorflow()
    from mlcls_tf.metrics.operating_point import OperatingPoint
    from mlcls_tf.serving.tagger import Tagger

    return Tagger(model_dir, OperatingPoint(threshold, top_k, min_precision))


def fit(source: Any = None, **flags: Any) -> "Tagger":
    """Runs `train`, and returns the model, whose `metrics` are those that training printed.

    Args:
        source: A path, as --source takes it, or rows of an image and its labels. An image is a
            path, a file's bytes, a Pillow image or a uint8 array; labels are a list of names.
        **flags: Any flags of `train`, such as `model_dir="my_model"` or `flagfile="voc07_quick"`.
    """
    from mlcls_tf.jobs.keywords import train_config

    began = time.monotonic()
    config, named = train_config(source, flags)
    backend.require_tensorflow()
    from mlcls_tf.jobs.training import train

    train(config, named=named, began=began)
    return load(str(config.model_dir))
