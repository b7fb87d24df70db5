"""Writes a trained model in a format to ship, with its class names and thresholds.

python -m mlcls_tf.export --model_dir=my_model --to=saved_model --output=tagger
"""

from mlcls_tf.config import ExportConfig, model_path
from tfrecords_tools import cli


def main(config: ExportConfig) -> None:
    model_dir = model_path(config.model_dir)

    from mlcls_tf.serving import saved_model
    from mlcls_tf.serving.model_folder import StoredModel

    model = StoredModel.open(model_dir)
    output = cli.path_of(config.output) if config.output else model_dir / "saved_model"
    saved_model.write(model, model.decision(config), output)
    print(f"Exported: {output}")


if __name__ == "__main__":
    cli.run(ExportConfig, main)
