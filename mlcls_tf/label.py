"""Opens a local page to label photos, review doubtful labels and train the model.

mlcls label --source=photos --classes=cat,dog --model_dir=my_model
mlcls label --source=my_export --model_dir=my_model

Each answer is saved at once in MODEL_DIR/labels.csv. Run the same command again to go on.
"""

from mlcls_tf.jobs.labelling.options import LabelOptions
from tfrecords_tools.base import cli


def main(options: LabelOptions) -> None:
    from mlcls_tf.jobs.labelling.job import label

    label(options)


def run() -> None:
    cli.run(LabelOptions, main)


if __name__ == "__main__":
    run()
