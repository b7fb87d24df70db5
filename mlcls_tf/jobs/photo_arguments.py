"""The images and folders that follow a command's flags."""

import os
import sys
from pathlib import Path

from tfrecords_tools.base import cli
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.sources import listing


def find_photos(arguments: list[str], heatmaps_dir: Path | None = None) -> tuple[list[Path], int]:
    """The images, and the number of folders that could not be searched."""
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
            elif path.suffix.lower() != ".xmp":
                print(f"Skipped {path}: not an image, by its name.", file=sys.stderr)
    for error in closed:
        print(f"Not searched: {error.filename}: {error.strerror}.", file=sys.stderr)
    if not photos:
        where = f"There are no images in {', '.join(arguments)}." if arguments else ""
        raise UserError(where or "Name some images or folders after the flags.")
    return list(dict.fromkeys(photos)), len(closed)
