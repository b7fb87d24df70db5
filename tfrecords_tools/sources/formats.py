"""The formats that can be read, and the reader of each."""

import importlib
from collections.abc import Callable
from typing import NamedTuple

from tfrecords_tools.sources.annotated import Dataset


class Format(NamedTuple):
    """A format's name in messages, and the module of `sources` whose `read` function reads it."""

    title: str
    module: str


FORMATS = {
    "csv": Format("a table of tags", "tables.reader"),
    "folders": Format("a folder for each tag", "folders"),
    "photos": Format("photos without labels", "photos"),
    "voc": Format("PASCAL VOC", "voc.reader"),
    "coco": Format("COCO JSON", "coco"),
    "yolo": Format("YOLO", "yolo.reader"),
    "labelstudio": Format("Label Studio JSON", "label_studio.reader"),
    "cvat": Format("CVAT XML", "cvat"),
    "labelme": Format("LabelMe JSON", "labelme"),
    "sidecars": Format("a text file of tags for each photo", "sidecars"),
    "keywords": Format("XMP or IPTC keywords", "keywords"),
    "tfds": Format("tensorflow-datasets", "tfds"),
    "iaprtc12": Format("IAPR TC-12", "iaprtc12"),
    "demo": Format("generated pictures", "demo"),
}


def reader_of(format: str) -> Callable[..., Dataset]:
    """The function `read(path, options)`. It is imported here because some are slow to load."""
    return importlib.import_module(f"tfrecords_tools.sources.{FORMATS[format].module}").read
