"""The Finish button: the ordinary train and export commands, and how far they have got."""

import collections
import csv
import importlib.util
import json
import os
import re
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from mlcls_tf.jobs.labelling.coach import Coach
from mlcls_tf.jobs.labelling.folder import FLAGS_NAME
from mlcls_tf.jobs.labelling.sheet import states_of
from mlcls_tf.jobs.labelling.store import Store
from mlcls_tf.metrics.findings import findings
from tfrecords_tools.base import files
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.images import decoding
from tfrecords_tools.records.states import PRESENT, UNKNOWN

# Each format's name, its file, and the modules that its extra installs.
_EXPORTS = {
    "litert": ("LiteRT", "model.tflite", ("ai_edge_litert",)),
    "onnx": ("ONNX", "model.onnx", ("onnx", "onnxruntime", "tf2onnx")),
}
# Training teaches with a sample of unlabelled photos, so converting more would only cost time.
_MOST_UNLABELLED = 6000
_BAR = re.compile(r"(\d+)%\|.*\|(?: [\d:]+, (\S+) left: (.*))?")

Command = Callable[[str], list[str]]


class Step(NamedTuple):
    """One command of ours, and its name on the page."""

    title: str
    command: str
    flags: list[str]


def our_command(name: str) -> list[str]:
    return [sys.executable, "-m", f"mlcls_tf.{name}"]


class Finisher:
    """Runs each step in a process of its own, so that no failure there can stop the page.

    Attributes:
        status: What the page shows. It is replaced, and never changed.
    """

    def __init__(
        self,
        store: Store,
        coach: Coach,
        cache_dir: Path,
        command: Command = our_command,
    ) -> None:
        self._store, self._coach = store, coach
        self._cache_dir, self._command = cache_dir, command
        self.status: dict[str, Any] = {"state": "idle"}
        self._lock, self._cancelled = threading.Lock(), threading.Event()
        self._process: subprocess.Popen[str] | None = None
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        """Begins in the background, unless it is running already."""
        with self._lock:
            if self.status["state"] == "running":
                return
            self._store.refresh()
            if not (self._store.marks(self._store.sheet) == PRESENT).any():
                raise UserError("No photo has a tag yet. Confirm some first.")
            self._cancelled.clear()
            self.status = {"state": "running", "steps": [], "step": 0, "detail": "Getting ready"}
            self._thread = threading.Thread(target=self._work, name="finish", daemon=True)
            self._thread.start()

    def cancel(self) -> None:
        """Stops the running step. The next `start` resumes it."""
        with self._lock:
            self._cancelled.set()
            if self._process:
                self._process.terminate()

    def close(self) -> None:
        """Stops the running step, and gives it time to clear up."""
        self.cancel()
        if self._thread:
            self._thread.join(10)

    def would_replace(self) -> bool:
        """Whether the folder holds a training that this page did not start."""
        folder = self._store.folder
        try:
            flags = (folder.path / FLAGS_NAME).read_text(encoding="utf-8", errors="replace")
        except OSError:
            return False
        return f"--source={folder.labels}" not in flags.splitlines()

    def steps(self) -> list[Step]:
        """Writes the files that training needs beside labels.csv, and returns the commands."""
        folder = self._store.folder
        where = f"--model_dir={folder.path}"
        flags = [
            f"--source={folder.labels}",
            where,
            f"--cache_dir={self._cache_dir}",
            "--overwrite",
        ]
        if remaining := self._remaining():
            table = folder.work / "unlabelled.csv"
            with (
                files.replacing(table) as scratch,
                scratch.open("w", encoding="utf-8", newline="") as file,
            ):
                csv.writer(file).writerows([["image"], *([path] for path in remaining)])
            flags.append(f"--unlabelled={table}")
        descriptions = self._store.notes.descriptions
        lines = [
            f"{name}: {descriptions[name]}\n"
            for name in self._store.sheet.classes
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

    def _remaining(self) -> list[Path]:
        """The readable photos that have no label, beginning with those that are encoded."""
        sheet, coach, found = self._store.sheet, self._coach, []
        has_label = (states_of(sheet.marks) != UNKNOWN).any(axis=1)
        for row in sorted(
            self._store.photos.order.tolist(), key=lambda row: not coach.encoded[row]
        ):
            if len(found) == _MOST_UNLABELLED or self._cancelled.is_set():
                break
            path = self._store.photos.paths[row]
            is_wanted = not has_label[row] and sheet.rows[row].split != "test"
            if is_wanted and (path.is_file() if coach.encoded[row] else _is_readable(path)):
                found.append(path)
        return sorted(found)

    def _work(self) -> None:
        outcome: dict[str, Any] = {"state": "failed", "error": "See the terminal for the cause."}
        try:
            self._coach.pause(True)  # Training needs the processor.
            steps, errors = self.steps(), []
            for number, step in enumerate(steps):
                titles = [each.title for each in steps]
                self.status = {"state": "running", "steps": titles, "step": number, "detail": ""}
                if error := self._run(step):
                    if step.command == "train":
                        raise UserError(error)
                    errors.append(f"{step.title} failed. {error}")
            outcome = {"state": "done", "errors": errors, **self._results()}
        except (UserError, OSError) as error:
            outcome = {"state": "failed", "error": str(error)}
        finally:
            self._coach.pause(False)
            self.status = {"state": "idle"} if self._cancelled.is_set() else outcome

    def _run(self, step: Step) -> str:
        """Runs a step to its end. Returns its error message, or "" if it worked."""
        settings = {"PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8", "TQDM_MININTERVAL": "1"}
        with self._lock:
            if self._cancelled.is_set():
                return "It was stopped."
            self._process = process = subprocess.Popen(
                [*self._command(step.command), *step.flags],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=os.environ | settings,
                encoding="utf-8",
                errors="replace",
            )
        said: collections.deque[str] = collections.deque(maxlen=600)
        with process:
            for line in filter(str.strip, process.stdout or ()):
                if bar := _BAR.search(line):
                    left = f", about {bar[2]} left" if bar[2] not in (None, "?") else ""
                    detail = (bar[3] or "Working").strip() + left
                    self.status = self.status | {"percent": int(bar[1]), "detail": detail}
                else:
                    said.append(line)
                    print(line, end="", flush=True)
        if not process.returncode:
            return ""
        _, found, message = "".join(said).rpartition("Error: ")
        return message.strip() if found else f"It ended with status {process.returncode}."

    def _results(self) -> dict[str, Any]:
        folder = self._store.folder.path
        split = json.loads((folder / "summary.json").read_bytes())["evaluation"]
        metrics = json.loads((folder / "eval" / split / "metrics.json").read_bytes())
        places = {
            "Model": folder,
            "Labels": self._store.folder.labels,
            "Report": folder / "eval" / split / "report.html",
            "SavedModel": folder / "saved_model",
            **{title: folder / name for title, name, _ in _EXPORTS.values()},
        }
        figures = metrics["headline"]
        return {
            "paths": [(name, str(path)) for name, path in places.items() if path.exists()],
            "map": figures and [figures["map"], *figures["intervals"]["map"]],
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
