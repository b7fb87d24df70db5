"""Converts labelled photos, trains a tagger, evaluates it and writes its SavedModel.

python -m mlcls_tf.train --format=voc --source=my_export --model_dir=my_model
python -m mlcls_tf.train --flagfile=configs/demo.flags

Run the same command again to resume.
"""

import dataclasses
import os
import sys
from pathlib import Path

from mlcls_tf.jobs import flagfiles
from mlcls_tf.jobs.config import TrainConfig, model_path
from mlcls_tf.runtime import quiet
from tfrecords_tools.base import cli, files


def main(config: TrainConfig) -> None:
    if not config.model_dir:
        named = [
            *flagfiles.named(sys.argv),
            config.source,
            config.records_dir,
            config.format,
            "model",
        ]
        name = cli.path_of(next(filter(None, named))).resolve().name.split(".")[0]
        config = dataclasses.replace(config, model_dir=str(Path("runs") / (name or "model")))
    # Before seconds of imports. Workers meet first, or the others would wait for this one.
    if not os.environ.get("TF_CONFIG"):
        files.check_unlocked(model_path(config.model_dir))

    quiet.import_tensorflow()
    from mlcls_tf.jobs.training import train

    train(config)


def run() -> None:
    cli.run(TrainConfig, main, argv=flagfiles.locate(sys.argv[1:]))


if __name__ == "__main__":
    run()
