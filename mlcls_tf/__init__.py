"""What is in an image, and where.

>>> import mlcls_tf
>>> tagger = mlcls_tf.load("my_model")
>>> tagger.predict("photo.jpg").labels
"""

import os
from typing import TYPE_CHECKING

from mlcls_tf.runtime import backend
from tfrecords_tools.base.errors import UserError

if TYPE_CHECKING:
    from mlcls_tf.serving.tagger import Tagger

__all__ = ["UserError", "load"]


def load(
    model_dir: str | os.PathLike[str],
    *,
    threshold: float | None = None,
    top_k: int | None = None,
    min_precision: float | None = None,
) -> "Tagger":
    """Opens the model that `train` wrote, at its fitted thresholds or another operating point."""
    backend.require_tensorflow()
    from mlcls_tf.jobs.config import OperatingPoint
    from mlcls_tf.serving.tagger import Tagger

    return Tagger(model_dir, OperatingPoint(threshold, top_k, min_precision))
