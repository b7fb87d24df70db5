"""Tags images, and the images in folders.

mlcls predict --model_dir=my_model --output=tags.csv --heatmaps=maps photos/
mlcls predict --model_dir=my_model --to=xmp photos/
mlcls predict --model_dir=my_model --files_from=list.txt --shard=0/4 --output=tags/0.parquet
"""

from mlcls_tf.jobs.predict_config import PredictConfig
from tfrecords_tools.base import cli


def main(config: PredictConfig, arguments: list[str]) -> int:
    """Returns 1 if an image, a folder or a sidecar had to be left out. The rest are tagged."""
    from mlcls_tf.jobs.predicting import Predicting

    return int(Predicting(config, arguments).run() > 0)


def run() -> None:
    cli.run(PredictConfig, main, takes_arguments=True)


if __name__ == "__main__":
    run()
