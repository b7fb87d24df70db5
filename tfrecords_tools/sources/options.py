"""What to convert, and where to: the flags that convert, train and evaluate share."""

import dataclasses

from tfrecords_tools.base.cli import flag
from tfrecords_tools.sources.formats import FORMATS


@dataclasses.dataclass(frozen=True)
class SourceOptions:
    """A source of images, and the folder for its records."""

    format: str | None = flag(
        None, "The layout of --source. Default: recognised from its files.", choices=tuple(FORMATS)
    )
    source: str | None = flag(
        None, "A folder, an archive or an annotation file.", group="Start here"
    )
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
        "What a table's empty cells mean, where that is ambiguous.",
        choices=("absent", "unknown"),
    )
    classes: str | None = flag(
        None,
        "The tags to learn, for photos without labels or to add to a source's: `cat,dog`, or a "
        "file with `name` or `name: description` on each line.",
        group="Start here",
        commas=True,
    )
