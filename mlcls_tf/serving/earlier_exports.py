"""The operating point at which a user exported a model, so that the next model can keep it."""

import dataclasses
import math
from pathlib import Path
from typing import Any

import numpy as np

from mlcls_tf.metrics import measures
from mlcls_tf.metrics.operating_point import OperatingPoint
from mlcls_tf.model.folder import StoredModel
from mlcls_tf.serving import saved_model
from tfrecords_tools.base.errors import UserError


def exported_point(folder: Path) -> OperatingPoint:
    """That of the SavedModel in `folder`, inside a model's folder. Without one, the default."""
    try:
        return point_of(saved_model.read_metadata(folder), StoredModel.open(folder.parent))
    except (OSError, ValueError, KeyError, TypeError, UserError):
        return OperatingPoint()


def point_of(metadata: dict[str, Any], stored: StoredModel) -> OperatingPoint:
    """Exports of format versions 1 and 2 do not state their point, but their thresholds tell."""
    if "operating_point" in metadata:
        return OperatingPoint(**metadata["operating_point"])
    fitted, thresholds = stored.decision(), metadata["thresholds"]
    if thresholds is None or thresholds == fitted.thresholds.tolist():
        return OperatingPoint(top_k=metadata["top_k"])
    if len(set(thresholds)) == 1 and thresholds[0] <= 1:
        return OperatingPoint(threshold=thresholds[0])
    decision = dataclasses.replace(fitted, thresholds=np.array(thresholds))
    labels = decision.labels(decision.scores(stored.history[stored.output]))
    counts = measures.count(labels, stored.history["states"])
    least = measures.ratio(counts.hits, counts.predicted, 1).min()
    return OperatingPoint(min_precision=math.floor(100 * least) / 100)
