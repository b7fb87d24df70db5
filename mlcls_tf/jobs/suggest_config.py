"""The flags of `suggest`. Importing this does not import TensorFlow."""

import dataclasses
import functools

from mlcls_tf.jobs.config import CacheOptions
from mlcls_tf.training.recipe import check_ranges
from tfrecords_tools.base.cli import flag

_start = functools.partial(flag, group="Start here")


@dataclasses.dataclass(frozen=True)
class SuggestConfig(CacheOptions):
    """Choosing photos to label."""

    source: str | None = _start(
        None, "The labels so far, if the model has not trained on all of them or there is none."
    )
    model_dir: str | None = _start(
        None, "The folder that train wrote. Without a model, give --classes or --source."
    )
    count: int = _start(50, "How many photos to suggest.")
    output: str | None = _start(None, "A .csv or .jsonl file. Default: CSV on standard output.")
    overwrite: bool = flag(False, "Replace an --output file that is not an untouched earlier one.")

    def __post_init__(self) -> None:
        check_ranges(self, {"count": (1, 10**6)})
