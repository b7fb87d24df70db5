"""Converts labelled photos, trains a tagger, evaluates it and writes its SavedModel.

mlcls train --source=my_export --model_dir=my_model
mlcls train --flagfile=configs/demo.flags

Run the same command again to resume.
"""

import dataclasses
import os
import sys
import time

from mlcls_tf.jobs import flagfiles
from mlcls_tf.jobs.config import TrainConfig, model_path
from mlcls_tf.runtime import quiet
from tfrecords_tools.base import cli, files


def main(config: TrainConfig) -> None:
    began = time.monotonic()
    named = cli.named(TrainConfig, flagfiles.locate(sys.argv[1:])) if config.time_limit else ()
    sources = config.source, config.records_dir, config.format
    model_dir = config.model_dir or flagfiles.default_model_dir(sys.argv, *sources)
    config = dataclasses.replace(config, model_dir=model_dir)
    # A busy folder is refused before the slow imports. Workers must meet before one may stop.
    if not os.environ.get("TF_CONFIG"):
        files.check_unlocked(model_path(config.model_dir))

    quiet.import_tensorflow()
    from mlcls_tf.jobs.training import train

    train(config, named=named, began=began)


def run() -> None:
    cli.run(TrainConfig, main, argv=flagfiles.locate(sys.argv[1:]))


if __name__ == "__main__":
    run()
