"""Tags images, and the images in folders.

python -m mlcls_tf.predict --model_dir=my_model --output=tags.csv --heatmaps=maps photos/
"""

import sys

from mlcls_tf.jobs.config import PredictConfig, model_path
from mlcls_tf.jobs.photo_arguments import find_photos
from mlcls_tf.runtime import quiet
from tfrecords_tools.base import cli, written
from tfrecords_tools.base.errors import UserError


def main(config: PredictConfig, arguments: list[str]) -> int:
    """Returns 1 if an image or a folder could not be read. The rest are still tagged."""
    model_dir = model_path(config.model_dir)
    heatmaps_dir = cli.path_of(config.heatmaps) if config.heatmaps else None
    output = cli.path_of(config.output) if config.output else None
    photos, closed_folders = find_photos(arguments, heatmaps_dir)
    if output and not config.overwrite:  # Before seconds of imports.
        written.check(output)

    quiet.import_tensorflow()
    from mlcls_tf.runtime.progress import progress_bar
    from mlcls_tf.serving import outputs
    from mlcls_tf.serving.tagger import Tagger

    tagger, failures = Tagger(model_dir, config), 0
    with outputs.table(output, tagger.classes, config.overwrite) as write_row:
        heatmaps = outputs.Heatmaps(heatmaps_dir) if heatmaps_dir else None
        with progress_bar("predict", len(photos), "images", show=len(photos) > 1) as bar:
            for photo, found in zip(photos, tagger.predict_many(photos), strict=True):
                bar.update()
                if isinstance(found, UserError):
                    bar.write(f"Not tagged: {found}", sys.stderr)
                    failures += 1
                    continue
                write_row(str(photo), found)
                if heatmaps:
                    heatmaps.write(photo, found)
        if failures == len(photos):  # Leaves an earlier output as it is.
            raise UserError("No image could be read.")
    where = f": {output}" if output else "."
    print(f"Tagged {len(photos) - failures:,} of {len(photos):,} images{where}", file=sys.stderr)
    return int(failures + closed_folders > 0)


def run() -> None:
    cli.run(PredictConfig, main, takes_arguments=True)


if __name__ == "__main__":
    run()
