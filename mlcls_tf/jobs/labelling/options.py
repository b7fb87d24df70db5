"""The flags of the label command."""

import dataclasses
from pathlib import Path
from typing import Any

from mlcls_tf.jobs.config import RunOptions
from tfrecords_tools.base.cli import flag
from tfrecords_tools.base.errors import UserError

USUAL_PORT = 8642


def _as_in_train(name: str) -> Any:
    (field,) = (each for each in dataclasses.fields(RunOptions) if each.name == name)
    return flag(field.default, **field.metadata)


@dataclasses.dataclass(frozen=True)
class LabelOptions:
    """The photos to label, and where their labels go."""

    source: str | None = flag(
        None, "A folder of photos, or any labelled source. It is only read.", group="Start here"
    )
    model_dir: str | None = flag(
        None, "The folder for labels.csv and the finished model.", group="Start here"
    )
    classes: str | None = _as_in_train("classes")
    port: int | None = flag(None, f"The page's port. Default: {USUAL_PORT}, or else any free one.")
    format: str | None = _as_in_train("format")
    tag_separator: str | None = _as_in_train("tag_separator")
    blank_labels: str | None = _as_in_train("blank_labels")
    cache_dir: str | None = _as_in_train("cache_dir")

    def __post_init__(self) -> None:
        if not self.source:
            raise UserError("--source is missing: give the folder of photos to label.")
        if not self.model_dir:
            raise UserError("--model_dir is missing: give a folder for the labels and the model.")
        if not 0 <= (self.port or 0) <= 65535:
            raise UserError(f"--port={self.port} must be from 0 to 65535.")

    @property
    def cache_path(self) -> Path:
        return RunOptions(cache_dir=self.cache_dir).cache_path
