"""Telling this program's own output from the user's data, where it is kept inside a source."""

import csv
import os
import re
from pathlib import Path

from tfrecords_tools.sources.listing import walk
from tfrecords_tools.sources.text_files import read_start

# Files that only a model folder, a folder of records and a folder of heatmaps have.
_MARKS = ("resolved.flags", "labelling/notes.json", "image.class.label.labels.txt", ".heatmaps")


def source_files(folder: Path) -> list[Path]:
    """The files below `folder`, except those in subfolders that this program has written."""
    paths, depth = walk(folder), len(folder.parts)
    folders = {path.parts[depth:-1] for path in paths}
    ours = [
        names
        for names in folders - {()}
        if any(os.path.lexists(folder.joinpath(*names, mark)) for mark in _MARKS)
    ]
    for names in ours:
        paths = [path for path in paths if path.parts[depth : depth + len(names)] != names]
    return paths


def is_predictions(path: Path) -> bool:
    """Whether a table starts as those of `predict` do: `image,labels`, then scores."""
    header, *rows = read_start(path).splitlines()[:5] or [""]
    if not header.startswith("image,labels,"):
        return False
    return any(re.fullmatch(r"[01]\.\d+", cell) for row in csv.reader(rows) for cell in row[2:])
