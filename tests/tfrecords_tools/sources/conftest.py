"""Small exports for the readers' tests."""

import tempfile
from pathlib import Path

import pytest

from tfrecords_tools.conversion.encoding import class_states
from tfrecords_tools.records.states import ABSENT, UNKNOWN
from tfrecords_tools.sources.formats import reader_of
from tfrecords_tools.sources.options import SourceOptions
from tfrecords_tools.sources.recognition import recognise
from tfrecords_tools.sources.vocabulary import Vocabulary


@pytest.fixture(scope="session")
def make_export(tmp_path_factory):
    """Makes a new folder from `{name: content}`. Readers open no image, so each holds its name."""
    parent = tmp_path_factory.mktemp("exports")

    def make(files, images=()):
        root = Path(tempfile.mkdtemp(dir=parent))
        for name, content in {**{name: name for name in images}, **files}.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return root

    return make


@pytest.fixture(scope="session")
def tags_in():
    """Recognises and reads a source. Gives each image's tags, with `?` after the unknown ones."""

    def read(source, expected_format, **flags):
        options = SourceOptions(**flags)
        assert recognise(source, options) == expected_format
        dataset = reader_of(expected_format)(source, options)
        dataset.findings.raise_problems()
        vocabulary = Vocabulary(dataset)
        return {
            image.source_id: {
                name + "?" * int(state == UNKNOWN)
                for name, state in zip(
                    vocabulary.classes, class_states(image, vocabulary), strict=True
                )
                if state != ABSENT
            }
            for image in dataset.images
        }

    return read
