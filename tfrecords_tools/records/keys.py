"""What a record holds. This is the one module that knows the keys."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfrecords_tools.records.example_proto import Example
from tfrecords_tools.records.states import PRESENT

_IMAGE = "image/encoded"
_FORMAT = "image/format"
_SOURCE_ID = "image/source_id"
_FILENAME = "image/filename"
_DIGEST = "image/key/sha256"
_GROUP = "image/group"
_HEIGHT = "image/height"
_WIDTH = "image/width"
_CORNERS = tuple(f"image/object/bbox/{corner}" for corner in ("xmin", "ymin", "xmax", "ymax"))
_BOX_TEXT = "image/object/class/text"
_BOX_LABEL = "image/object/class/label"
_DIFFICULT = "image/object/difficult"
_PRESENT_TEXT = "image/class/text"
_PRESENT_LABEL = "image/class/label"
_STATES = "image/class/state"
_MASK_LABEL = "image/class_mask/label"
_MASKS = "image/class_mask/encoded"

# The keys whose values are indices into the class names.
LABEL_KEYS = (_BOX_LABEL, _PRESENT_LABEL, _MASK_LABEL)


@dataclasses.dataclass(frozen=True, slots=True)
class Record:
    """One stored image, without the masks, which follow from its boxes.

    Attributes:
        image: An upright RGB JPEG or 8-bit RGB PNG.
        digest: The SHA-256 of `image`, in hex.
        size: The (height, width) of `image`.
        states: int8 [C], each ABSENT, PRESENT or UNKNOWN.
        boxes: float32 [K, 6]: class, xmin, ymin, xmax, ymax (fractions), difficult.
    """

    source_id: str
    filename: str
    group: str
    image: bytes
    digest: str
    size: tuple[int, int]
    states: np.ndarray
    boxes: np.ndarray


def serialize(record: Record, masks: dict[int, bytes], classes: Sequence[str]) -> bytes:
    """A serialized `tf.train.Example`. `masks` has a PNG for each class index that has boxes."""
    labels = record.boxes[:, 0].astype(int).tolist()
    present = np.flatnonzero(record.states == PRESENT).tolist()
    texts = {
        _FORMAT: ["png" if record.image.startswith(b"\x89PNG") else "jpeg"],
        _SOURCE_ID: [record.source_id],
        _FILENAME: [record.filename],
        _DIGEST: [record.digest],
        _GROUP: [record.group],
        _BOX_TEXT: [classes[label] for label in labels],
        _PRESENT_TEXT: [classes[label] for label in present],
    }
    integers = {
        _HEIGHT: [record.size[0]],
        _WIDTH: [record.size[1]],
        _BOX_LABEL: labels,
        _DIFFICULT: record.boxes[:, 5].astype(int).tolist(),
        _PRESENT_LABEL: present,
        _STATES: record.states.tolist(),
        _MASK_LABEL: list(masks),
    }
    example = Example()
    feature = example.features.feature
    feature[_IMAGE].bytes_list.value.append(record.image)
    feature[_MASKS].bytes_list.value.extend(masks.values())
    for key, strings in texts.items():
        # A file's name need not be valid Unicode.
        encoded = [string.encode("utf-8", "backslashreplace") for string in strings]
        feature[key].bytes_list.value.extend(encoded)
    for key, values in integers.items():
        feature[key].int64_list.value.extend(values)
    for key, corners in zip(_CORNERS, record.boxes[:, 1:5].T.tolist(), strict=True):
        feature[key].float_list.value.extend(corners)
    return example.SerializeToString(deterministic=True)


def deserialize(serialized: bytes) -> tuple[Record, dict[int, bytes]]:
    """The record and the masks that `serialize` was given."""
    feature = Example.FromString(serialized).features.feature

    def text(key: str) -> str:
        return feature[key].bytes_list.value[0].decode()

    def integers(key: str) -> list[int]:
        return feature[key].int64_list.value[:]

    corners = [feature[key].float_list.value[:] for key in _CORNERS]
    record = Record(
        source_id=text(_SOURCE_ID),
        filename=text(_FILENAME),
        group=text(_GROUP),
        image=feature[_IMAGE].bytes_list.value[0],
        digest=text(_DIGEST),
        size=(integers(_HEIGHT)[0], integers(_WIDTH)[0]),
        states=np.array(integers(_STATES), np.int8),
        boxes=np.array([integers(_BOX_LABEL), *corners, integers(_DIFFICULT)], np.float32).T.copy(),
    )
    return record, dict(zip(integers(_MASK_LABEL), feature[_MASKS].bytes_list.value, strict=True))


def image_of(serialized: bytes) -> bytes:
    """The stored image alone."""
    return Example.FromString(serialized).features.feature[_IMAGE].bytes_list.value[0]


def tfds_features(num_classes: int) -> dict[str, Any]:
    """The keys and their types, as tensorflow-datasets reads them from `features.json`."""

    def feature(python_class: str, **content: Any) -> dict[str, Any]:
        return {"pythonClassName": f"tensorflow_datasets.core.features.{python_class}", **content}

    def tensor(dtype: str, *shape: int) -> dict[str, Any]:
        content = {"dtype": dtype, "encoding": "none", "shape": {"dimensions": shape}}
        return feature("tensor_feature.Tensor", tensor=content)

    def image(channels: int) -> dict[str, Any]:
        content = {"dtype": "uint8", "shape": {"dimensions": [-1, -1, channels]}}
        return feature("image_feature.Image", image=content)

    def sequence(item: dict[str, Any]) -> dict[str, Any]:
        return feature("sequence_feature.Sequence", sequence={"feature": item, "length": -1})

    text = feature("text_feature.Text", text={})
    label = feature("class_label_feature.ClassLabel", classLabel={"numClasses": num_classes})
    features = {
        _IMAGE: image(3),
        _MASKS: sequence(image(1)),
        _STATES: tensor("int64", num_classes),
        _DIFFICULT: sequence(tensor("int64")),
        **dict.fromkeys((_FORMAT, _SOURCE_ID, _FILENAME, _DIGEST, _GROUP), text),
        **dict.fromkeys((_HEIGHT, _WIDTH), tensor("int64")),
        **dict.fromkeys(_CORNERS, sequence(tensor("float32"))),
        **dict.fromkeys((_BOX_TEXT, _PRESENT_TEXT), sequence(text)),
        **dict.fromkeys(LABEL_KEYS, sequence(label)),
    }
    return feature("features_dict.FeaturesDict", featuresDict={"features": features})
