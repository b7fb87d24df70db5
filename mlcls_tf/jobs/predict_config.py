"""The flags of `predict`. Importing this does not import TensorFlow."""

import dataclasses
import functools
import re

from mlcls_tf.jobs.config import UseOptions
from tfrecords_tools.base.cli import flag
from tfrecords_tools.base.errors import UserError

_start = functools.partial(flag, group="Start here")
_bulk = functools.partial(flag, group="Many photos (the same command resumes)")


@dataclasses.dataclass(frozen=True)
class PredictConfig(UseOptions):
    """Tagging images."""

    output: str | None = _start(
        None, "A .csv, .jsonl or .parquet file. Default: CSV on standard output."
    )
    to: str | None = _start(
        None,
        "Write for another tool: Label Studio's tasks (--output is then a .json file), CVAT's "
        "annotations (an .xml file), or an XMP sidecar beside each photo.",
        choices=("labelstudio", "cvat", "xmp"),
    )
    heatmaps: str | None = _start(None, "A folder for an overlay of each predicted label.")

    files_from: str | None = _bulk(
        None, "A text file with an image or a folder on each line, or - for standard input."
    )
    shard: str | None = _bulk(None, "I/N: tag only part I of N, counting from 0, such as 0/4.")
    ray: str | None = _bulk(
        None,
        "Tag on the Ray cluster at this address. auto finds a running one, and local starts one "
        "on this machine.",
    )

    def __post_init__(self) -> None:
        index, count = self.part
        if index >= count:
            raise UserError(f"--shard={self.shard} must be I/N with I from 0 to N - 1, as in 0/4.")
        if self.ray and not (self.output or self.to):
            raise UserError("--ray needs --output or --to, since Ray prints messages of its own.")

    @property
    def part(self) -> tuple[int, int]:
        """The index and the count of --shard."""
        text = "0/1" if self.shard is None else self.shard
        match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text)
        return (int(match[1]), int(match[2])) if match else (0, 0)
