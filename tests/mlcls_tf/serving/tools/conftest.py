"""Runs a tool's writer on made-up predictions, and reads the result back."""

import types
from pathlib import Path

import pytest
from PIL import Image

from mlcls_tf.serving.tools import formats
from mlcls_tf.serving.tools.job import Job
from tfrecords_tools.conversion.job import ensure_records
from tfrecords_tools.reading import Records
from tfrecords_tools.sources.options import SourceOptions

CLASSES = ["cat", "dog", "<b> & é", "a/b", "x|y", "p;q"]


@pytest.fixture
def tag(tmp_path, monkeypatch):
    """Writes `{photo: labels}` in a format, and first makes the photos that do not exist."""
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")

    def write(to, tags):
        photos = list(map(Path, tags))
        job = Job(photos, CLASSES, "birds", formats.paths_of(to, None), False, print)
        for at, photo in enumerate(photos):
            photo.parent.mkdir(parents=True, exist_ok=True)
            if not photo.exists():
                Image.new("RGB", (8, 6), (40 * at, 0, 0)).save(photo)
        with formats.WRITERS[to](job) as write:
            for photo, labels in zip(photos, tags.values(), strict=True):
                scores = {name: 0.7 if name in labels else 0.1 for name in CLASSES}
                write(photo, types.SimpleNamespace(labels=labels, scores=scores))

    return write


@pytest.fixture
def read_back(tmp_path):
    """Converts the working folder, whose format is recognised, and gives each photo's tags."""

    def read():
        options = SourceOptions(source=".", records_dir=str(tmp_path / "records"))
        records = Records(ensure_records(options))
        examples = records.examples("train")
        return {
            name: {each for each, state in zip(records.classes, row, strict=True) if state == 1}
            for name, row in zip(examples.ids, examples.states, strict=True)
        }

    return read
