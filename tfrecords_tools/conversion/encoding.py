"""Turns one annotated image into its record."""

import hashlib
import re
from pathlib import Path, PurePosixPath

import numpy as np

from tfrecords_tools.base.errors import UserError
from tfrecords_tools.conversion.boxes import place_boxes
from tfrecords_tools.images import decoding
from tfrecords_tools.records.keys import Record
from tfrecords_tools.records.states import ABSENT, PRESENT, UNKNOWN
from tfrecords_tools.sources.annotated import AnnotatedImage
from tfrecords_tools.sources.findings import Findings
from tfrecords_tools.sources.vocabulary import Vocabulary

_ROBOFLOW_COPY = re.compile(r"(.+)\.rf\.[0-9A-Za-z]+(\.\w+)?")


def to_record(image: AnnotatedImage, vocabulary: Vocabulary, findings: Findings) -> Record | None:
    """The record of `image`, or None if it cannot be read. Problems are added to `findings`."""
    file = image.image
    name = str(file) if isinstance(file, Path) else f"{image.split}/{image.source_id}"
    filename = file.name if isinstance(file, Path) else PurePosixPath(image.source_id).name
    try:
        stored = decoding.normalise(decoding.read_image(file) if isinstance(file, Path) else file)
    except UserError as error:
        findings.problem(name, str(error))
        return None
    for change in stored.changes:
        findings.repair(change, name)
    boxes = [
        (vocabulary.index[box.label], *corners, box.difficult)
        for box, corners in place_boxes(image, stored, image.origin or name, findings)
    ]
    copy = _ROBOFLOW_COPY.fullmatch(filename)
    return Record(
        source_id=image.source_id,
        filename=filename,
        group=image.group or (copy[1] if copy else ""),
        image=stored.data,
        digest=hashlib.sha256(stored.data).hexdigest(),
        size=stored.size[::-1],
        states=class_states(image, vocabulary),
        boxes=np.array(boxes, np.float32).reshape(-1, 6),
    )


def class_states(image: AnnotatedImage, vocabulary: Vocabulary) -> np.ndarray:
    """int8 [C]. A tag, or a box that is not difficult, always makes its class present."""
    states = np.full(len(vocabulary.classes), ABSENT if image.labelled else UNKNOWN, np.int8)
    for name in image.absent:
        states[vocabulary.index[name]] = ABSENT
    for name in (*image.unknown, *(box.label for box in image.boxes if box.difficult)):
        states[vocabulary.index[name]] = UNKNOWN
    for name in (*image.present, *(box.label for box in image.boxes if not box.difficult)):
        states[vocabulary.index[name]] = PRESENT
    return states
