"""Scores a trained model, and writes metrics.json, scores.csv and report.html to MODEL_DIR/eval.

python -m mlcls_tf.evaluate --model_dir=my_model --split=test
python -m mlcls_tf.evaluate --model_dir=my_model --format=voc --source=new_labelled_photos
"""

from mlcls_tf.config import EvaluateConfig
from tfrecords_tools import cli


def main(config: EvaluateConfig) -> None:
    from mlcls_tf.evaluation.job import evaluate

    evaluate(config)


if __name__ == "__main__":
    cli.run(EvaluateConfig, main)
