"""Tags images, and the images in folders.

mlcls predict --model_dir=my_model --output=tags.csv --heatmaps=maps photos/
mlcls predict --model_dir=my_model --to=xmp photos/
"""

import contextlib
import functools
import sys
from collections.abc import Callable
from pathlib import Path

from mlcls_tf.jobs.config import PredictConfig, model_path
from mlcls_tf.jobs.photo_arguments import find_photos
from mlcls_tf.runtime import quiet
from mlcls_tf.serving.tools import formats
from mlcls_tf.serving.tools.job import Job
from tfrecords_tools.base import cli, written
from tfrecords_tools.base.errors import UserError


def main(config: PredictConfig, arguments: list[str]) -> int:
    """Returns 1 if an image, a folder or a sidecar had to be left out. The rest are tagged."""
    model_dir = model_path(config.model_dir)
    heatmaps_dir = cli.path_of(config.heatmaps) if config.heatmaps else None
    output = cli.path_of(config.output) if config.output else None
    photos, closed_folders = find_photos(arguments, heatmaps_dir)
    tool_paths = formats.paths_of(config.to, output)
    table, output = (None, tool_paths[0]) if tool_paths else (output, output)
    if output and not config.overwrite:  # Before seconds of imports.
        for path in tool_paths or [output]:
            written.check(path)

    quiet.import_tensorflow()
    from mlcls_tf.runtime.progress import progress_bar
    from mlcls_tf.serving import outputs
    from mlcls_tf.serving.tagger import Prediction, Tagger

    tagger, failures = Tagger(model_dir, config), 0
    with contextlib.ExitStack() as stack:
        writers: list[Callable[[Path, Prediction], object]] = []
        if config.to:
            name, say = model_dir.resolve().name, functools.partial(print, file=sys.stderr)
            job = Job(photos, tagger.classes, name, tool_paths, config.overwrite, say)
            writers.append(stack.enter_context(formats.WRITERS[config.to](job)))
        if table or not config.to:
            write_row = stack.enter_context(outputs.table(table, tagger.classes, config.overwrite))
            writers.append(lambda photo, found: write_row(str(photo), found))
        heatmaps = outputs.Heatmaps(heatmaps_dir) if heatmaps_dir else None
        with progress_bar("predict", len(photos), "images", show=len(photos) > 1) as bar:
            for photo, found in zip(photos, tagger.predict_many(photos), strict=True):
                bar.update()
                try:
                    if isinstance(found, UserError):
                        raise found
                    for write in writers:
                        write(photo, found)
                except UserError as error:
                    bar.write(f"Not tagged: {error}", sys.stderr)
                    failures += 1
                    continue
                if heatmaps:
                    heatmaps.write(photo, found)
        if failures == len(photos):  # Leaves an earlier output as it is.
            raise UserError(f"No image could be {'tagged' if config.to else 'read'}.")
    where = f": {output}" if output else "."
    print(f"Tagged {len(photos) - failures:,} of {len(photos):,} images{where}", file=sys.stderr)
    return int(failures + closed_folders > 0)


def run() -> None:
    cli.run(PredictConfig, main, takes_arguments=True)


if __name__ == "__main__":
    run()
