"""What Finish runs, which is the ordinary train and export commands, and what they leave."""

import csv
import importlib.util
import json
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mlcls_tf.jobs.labelling.folder import FLAGS_NAME, LabelFolder
from mlcls_tf.jobs.labelling.sheet import Sheet, states_of
from mlcls_tf.jobs.labelling.sheet_file import SheetWriter
from mlcls_tf.jobs.labelling.store import Store
from mlcls_tf.metrics.findings import findings
from mlcls_tf.metrics.wording import counted, listed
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
    """One command of ours, its name on the page, and anything that the user should know of it."""

    title: str
    command: str
    flags: list[str]
    warning: str = ""


def would_replace(folder: LabelFolder) -> bool:
    """Whether the folder holds a training that this page did not start."""
    try:
        flags = (folder.path / FLAGS_NAME).read_text(encoding="utf-8", errors="replace")
    except OSError:
        return False
    ours = {f"--source={table}" for table in (folder.labels, folder.found_labels)}
    return ours.isdisjoint(flags.splitlines())


def steps_of(store: Store, encoded: np.ndarray, cache_dir: Path) -> list[Step]:
    """Writes the files that training needs beside labels.csv, and returns the commands."""
    folder = store.folder
    where = f"--model_dir={folder.path}"
    source, warning = _labels_to_train_on(store)
    flags = [f"--source={source}", where, f"--cache_dir={cache_dir}", "--overwrite"]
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
    return [Step("Train and score the model", "train", flags, warning), *exports]


def _labels_to_train_on(store: Store) -> tuple[Path, str]:
    """labels.csv or, if some of its photos are gone, a copy without them and a warning."""
    folder, sheet = store.folder, store.sheet
    is_listed = (sheet.marks != UNKNOWN).any(axis=1) | [bool(row.extras) for row in sheet.rows]
    is_found = np.array([(folder.path / row.image).is_file() for row in sheet.rows])
    gone = [row.image for row in compress(sheet.rows, is_listed & ~is_found)]
    if not gone:
        files.remove(folder.found_labels)
        return folder.labels, ""
    cause = f"{counted(len(gone), 'labelled photo')} could not be found: {listed(gone, 3)}."
    if 2 * len(gone) > is_listed.sum():  # A drive that is unplugged must not cost the model.
        raise UserError(
            f"{cause} That is most of them. Put them back, or delete their rows in {folder.labels}."
        )
    found = Sheet(tuple(compress(sheet.rows, is_found)), sheet.classes, sheet.marks[is_found])
    SheetWriter(folder.found_labels).write(found)
    return folder.found_labels, f"{cause} Training leaves such photos out, and keeps their labels."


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
