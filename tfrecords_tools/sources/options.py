"""What to convert, and where to: the flags that convert, train and evaluate share."""

import dataclasses

from tfrecords_tools.base.cli import flag

FORMATS = ("voc", "iaprtc12", "coco", "yolo", "csv", "folders", "tfds", "demo")


@dataclasses.dataclass(frozen=True)
class SourceOptions:
    """A source of labelled images and the folder for its records."""

    format: str | None = flag(None, "The layout of --source.", choices=FORMATS)
    source: str | None = flag(None, "A folder, an archive or an annotation file.")
    records_dir: str | None = flag(None, "The TFRecords. Default: in the user's cache folder.")
    download: str | None = flag(
        None,
        "The benchmark to download when there is neither a source nor records.",
        choices=("voc2007", "voc2012", "iaprtc12"),
    )
    tag_separator: str | None = flag(
        None, "What separates the tags in a table's cell; `space` for Kaggle's. Default: ; , or |."
    )
    blank_labels: str | None = flag(
        None,
        "What an empty cell or -1 means in a table's class columns, where that is ambiguous.",
        choices=("absent", "unknown"),
    )
