"""The flags of `train`, from the arguments of `mlcls_tf.fit`."""

import dataclasses
import os
from typing import Any

from mlcls_tf.jobs import flagfiles
from mlcls_tf.jobs.config import TrainConfig
from tfrecords_tools.base import cli
from tfrecords_tools.conversion.job import records_of_rows


def train_config(source: Any, flags: dict[str, Any]) -> tuple[TrainConfig, set[str]]:
    """Checks the flags as the command does, and says which are given. Rows become records."""
    is_path = source is None or isinstance(source, str | os.PathLike)
    argv = cli.as_argv(TrainConfig, flags | ({"source": source} if is_path else {}))
    config, _ = cli.parse(TrainConfig, flagfiles.locate(argv))
    named = cli.named(TrainConfig, flagfiles.locate(argv))
    names = config.source, config.records_dir, config.format
    model_dir = config.model_dir or flagfiles.default_model_dir(argv, *names)
    config = dataclasses.replace(config, model_dir=model_dir)
    if is_path:
        return config, named
    records = str(records_of_rows(source, config))
    config = dataclasses.replace(
        config, records_dir=records, source=None, format=None, download=None
    )
    return config, named
