"""Small exports for the readers' tests."""

import tempfile
from pathlib import Path

import pytest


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
