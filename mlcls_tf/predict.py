"""Tags images, and the images in folders.

python -m mlcls_tf.predict --model_dir=my_model --output=tags.csv --heatmaps=maps photos/
"""

import os
import sys
from pathlib import Path

from mlcls_tf.jobs.config import PredictConfig, model_path
from mlcls_tf.runtime import quiet
from tfrecords_tools.base import cli, written
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.sources import listing


def main(config: PredictConfig, arguments: list[str]) -> int:
    """Returns 1 if an image or a folder could not be read. The rest are still tagged."""
    model_dir = model_path(config.model_dir)
    heatmaps_dir = cli.path_of(config.heatmaps) if config.heatmaps else None
    output = cli.path_of(config.output) if config.output else None
    photos, closed_folders = _find_photos(arguments, heatmaps_dir)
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


def _find_photos(arguments: list[str], heatmaps_dir: Path | None) -> tuple[list[Path], int]:
    """The images to tag, and the number of folders that could not be searched."""
    photos: list[Path] = []
    closed: list[OSError] = []
    for given in map(cli.path_of, arguments):
        if not os.path.isdir(given):  # noqa: PTH112
            photos.append(given)
            continue
        for path in listing.walk(given, closed.append):
            if heatmaps_dir and heatmaps_dir.resolve() == path.parent.resolve() != given.resolve():
                continue
            if listing.is_image(path):
                photos.append(path)
            else:
                print(f"Skipped {path}: not an image, by its name.", file=sys.stderr)
    for error in closed:
        print(f"Not searched: {error.filename}: {error.strerror}.", file=sys.stderr)
    if not photos:
        where = f"There are no images in {', '.join(arguments)}." if arguments else ""
        raise UserError(where or "Name some images or folders after the flags.")
    return list(dict.fromkeys(photos)), len(closed)


def run() -> None:
    cli.run(PredictConfig, main, takes_arguments=True)


if __name__ == "__main__":
    run()
