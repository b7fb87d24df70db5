"""The archive that the PASCAL VOC2012 evaluation server takes."""

import io
import tarfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tfrecords_tools.base import files

ARCHIVE_NAME = "voc2012_results.tar.gz"
VOC_CLASSES = frozenset(
    {"aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow"}
    | {"diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa"}
    | {"train", "tvmonitor"}
)


def write_archive(
    target: Path, ids: Sequence[str], classes: Sequence[str], scores: np.ndarray
) -> None:
    """Writes scores [N, C] as an entry to `comp2`, the competition that allows outside data."""
    with files.replacing(target) as scratch, tarfile.open(scratch, "w:gz", compresslevel=6) as tar:
        for name, column in zip(classes, scores.T, strict=True):
            lines = zip(ids, column.tolist(), strict=True)
            content = "".join(f"{image} {score!r}\n" for image, score in lines).encode()
            member = tarfile.TarInfo(f"results/VOC2012/Main/comp2_cls_test_{name}.txt")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
