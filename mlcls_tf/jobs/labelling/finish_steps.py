"""What Finish runs, which is the ordinary train and export commands, and what they leave."""

import csv
import importlib.util
import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mlcls_tf.jobs.labelling.folder import FLAGS_NAME, LabelFolder
from mlcls_tf.jobs.labelling.sheet import states_of
from mlcls_tf.jobs.labelling.store import Store
from mlcls_tf.metrics.findings import findings
from tfrecords_tools.base import files
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.images import decoding
from tfrecords_tools.records.states import UNKNOWN

# Each format's name, its file, and the modules that its extra installs.
_EXPORTS = {
    "litert": ("LiteRT", "model.tflite", ("ai_edge_litert",)),
    "onnx": ("ONNX", "model.onnx", ("onnx", "onnxruntime", "tf2onnx")),
}
# Training teaches with a sample of unlabelled photos, so converting more would only cost time.
_MOST_UNLABELLED = 6000


class Step(NamedTuple):
    """One command of ours, and its name on the page."""

    title: str
    command: str
    flags: list[str]


def would_replace(folder: LabelFolder) -> bool:
    """Whether the folder holds a training that this page did not start."""
    try:
        flags = (folder.path / FLAGS_NAME).read_text(encoding="utf-8", errors="replace")
    except OSError:
        return False
    return f"--source={folder.labels}" not in flags.splitlines()


def steps_of(store: Store, encoded: np.ndarray, cache_dir: Path) -> list[Step]:
    """Writes the files that training needs beside labels.csv, and returns the commands."""
    folder = store.folder
    where = f"--model_dir={folder.path}"
    flags = [
        f"--source={folder.labels}",
        where,
        f"--cache_dir={cache_dir}",
        "--overwrite",
    ]
    if remaining := _remaining(store, encoded):
        table = folder.work / "unlabelled.csv"
        with (
            files.replacing(table) as scratch,
            scratch.open("w", encoding="utf-8", newline="") as file,
        ):
            csv.writer(file).writerows([["image"], *([path] for path in remaining)])
        flags.append(f"--unlabelled={table}")
    descriptions = store.notes.descriptions
    lines = [
        f"{name}: {descriptions[name]}\n"
        for name in store.sheet.classes
        if descriptions.get(name) and ": " not in name
    ]
    if lines:
        files.write_text(folder.work / "classes.txt", "".join(lines))
        flags.append(f"--classes={folder.work / 'classes.txt'}")
    exports = [
        Step(f"Export to {title}", "export", [where, f"--to={to}"])
        for to, (title, _, modules) in _EXPORTS.items()
        if all(map(importlib.util.find_spec, modules))
    ]
    return [Step("Train and score the model", "train", flags), *exports]


def _remaining(store: Store, encoded: np.ndarray) -> list[Path]:
    """The readable photos that have no label, beginning with those that are encoded."""
    sheet = store.sheet
    found: list[Path] = []
    has_label = (states_of(sheet.marks) != UNKNOWN).any(axis=1)
    for row in sorted(store.photos.order.tolist(), key=lambda row: not encoded[row]):
        if len(found) == _MOST_UNLABELLED:
            break
        path = store.photos.paths[row]
        is_wanted = not has_label[row] and sheet.rows[row].split != "test"
        if is_wanted and (path.is_file() if encoded[row] else _is_readable(path)):
            found.append(path)
    return sorted(found)


def results_of(store: Store) -> dict[str, Any]:
    """The score and the paths of a finished model, for the page."""
    folder = store.folder.path
    split = json.loads((folder / "summary.json").read_bytes())["evaluation"]
    metrics = json.loads((folder / "eval" / split / "metrics.json").read_bytes())
    places = {
        "Model": folder,
        "Labels": store.folder.labels,
        "Report": folder / "eval" / split / "report.html",
        "SavedModel": folder / "saved_model",
        **{title: folder / name for title, name, _ in _EXPORTS.values()},
    }
    figures = metrics["headline"]
    return {
        "paths": [(name, str(path)) for name, path in places.items() if path.exists()],
        "map": figures and [figures["map"], *figures["intervals"]["map"]],
        "judged": figures and [figures["classes"], metrics["classes"]],
        "images": metrics["images"],
        "is_test": metrics["role"] == "test",
        "findings": findings(metrics),
    }


def _is_readable(path: Path) -> bool:
    try:
        decoding.open_upright(decoding.read_image(path), 64)
    except UserError:
        return False
    return True
