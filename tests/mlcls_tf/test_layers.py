"""The shape of the code: each folder imports only those before it."""

import ast
import re
from pathlib import Path

import pytest

import mlcls_tf
from mlcls_tf.encoders.table import TRUNKS

ROOT = Path(mlcls_tf.__file__).parent
LAYERS = [
    "runtime",
    "data",
    "encoders",
    "heads",
    "metrics",
    "model",
    "training",
    "search",
    "active",
    "serving",
    "jobs",
]


def imports(path):
    """The dotted names that a module imports, at its top or inside a function."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{each.name}" for each in node.names)


def test_every_folder_has_its_place():
    assert {path.parent.name for path in ROOT.glob("*/*.py")} == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_folder_imports_only_those_before_it(layer):
    allowed = LAYERS[: LAYERS.index(layer) + 1]
    for path in (ROOT / layer).rglob("*.py"):
        ours = {name.split(".")[1] for name in imports(path) if name.startswith("mlcls_tf.")}
        assert ours <= set(allowed), path


def test_the_metrics_need_no_tensorflow_and_the_tools_no_tagger():
    for path in (ROOT / "metrics").rglob("*.py"):
        for name in imports(path):
            assert not re.match(r"tensorflow|keras|mlcls_tf\.(?!metrics)", name), (path, name)
    for path in (ROOT.parent / "tfrecords_tools").rglob("*.py"):
        assert not any(name.startswith("mlcls_tf") for name in imports(path)), path


def test_only_the_encoders_know_a_trunk_by_name():
    names = set(TRUNKS) | {row.module for row in TRUNKS.values()}
    for path in set(ROOT.rglob("*.py")) - set((ROOT / "encoders").rglob("*.py")):
        nodes = ast.walk(ast.parse(path.read_text()))
        assert not names & {node.value for node in nodes if isinstance(node, ast.Constant)}, path
