"""Scores a trained model, and writes metrics.json, scores.csv and report.html to MODEL_DIR/eval.

mlcls evaluate --model_dir=my_model --split=test
mlcls evaluate --model_dir=my_model --source=new_labelled_photos
"""

import os

from mlcls_tf.jobs.config import EvaluateConfig, model_path
from mlcls_tf.runtime import quiet
from tfrecords_tools.base import cli, files


def main(config: EvaluateConfig) -> None:
    model_dir = model_path(config.model_dir)
    # A busy folder is refused before the slow imports. Workers must meet before one may stop.
    if not os.environ.get("TF_CONFIG"):
        files.check_unlocked(model_dir)

    quiet.import_tensorflow()
    from mlcls_tf.jobs.evaluation import evaluate

    evaluate(config)


def run() -> None:
    cli.run(EvaluateConfig, main)


if __name__ == "__main__":
    run()
