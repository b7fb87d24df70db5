"""The Finish button: runs its steps, and follows how far they have got."""

import collections
import os
import re
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mlcls_tf.jobs.labelling.coach import Coach
from mlcls_tf.jobs.labelling.finish_steps import Step, results_of, steps_of
from mlcls_tf.jobs.labelling.store import Store
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.records.states import PRESENT

_BAR = re.compile(r"(\d+)%\|.*\|(?: [\d:]+, (\S+) left: (.*))?")

Command = Callable[[str], list[str]]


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

    def _work(self) -> None:
        outcome: dict[str, Any] = {"state": "failed", "error": "See the terminal for the cause."}
        try:
            self._coach.pause(True)  # Training needs the processor.
            steps = steps_of(self._store, self._coach.encoded, self._cache_dir)
            errors = [step.warning for step in steps if step.warning]
            for number, step in enumerate(steps):
                titles = [each.title for each in steps]
                self.status = {"state": "running", "steps": titles, "step": number, "detail": ""}
                if error := self._run(step):
                    if step.command == "train":
                        raise UserError(error)
                    errors.append(f"{step.title} failed. {error}")
            outcome = {"state": "done", "errors": errors, **results_of(self._store)}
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
                    left = f", about {bar[2]} left" if bar[2] not in (None, "?", "00:00") else ""
                    detail = (bar[3] or "working").strip().capitalize() + left
                    self.status = self.status | {"percent": int(bar[1]), "detail": detail}
                else:
                    said.append(line)
                    print(line, end="", flush=True)
        if not process.returncode:
            return ""
        _, found, message = "".join(said).rpartition("Error: ")
        return message.strip() if found else f"It ended with status {process.returncode}."
