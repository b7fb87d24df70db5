"""Learns from the answers in the background, so that no request waits for the model."""

import dataclasses
import threading
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from mlcls_tf.jobs.labelling.sheet import Sheet, states_of
from mlcls_tf.jobs.labelling.store import Store
from mlcls_tf.metrics.doubts import rank_doubts
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.records.states import UNKNOWN

if TYPE_CHECKING:  # These import TensorFlow, which the page does not wait for.
    from mlcls_tf.active.learner import Learner
    from mlcls_tf.active.proposals import Proposals

MakeLearner = Callable[[Sequence[Path], Mapping[str, str]], "Learner"]

_QUEUE = 24  # Photos chosen in each round: more than a person answers before the next.
_MOST_DOUBTS = 5000
_PAUSE = 1.0  # The least time in seconds between rounds that only new features ask for.


@dataclasses.dataclass(frozen=True, eq=False)
class Advice:
    """The result of one round of learning.

    Attributes:
        round: Counts from 1.
        sheet: The labels that it learnt from.
        queue: The rows most worth labelling, in order.
        doubts: The row and column of each label that it disagrees with, the likeliest error first.
    """

    round: int
    sheet: Sheet
    proposals: "Proposals"
    queue: list[int]
    doubts: list[tuple[int, int]]


class Coach:
    """One thread that loads the model and learns again after every change.

    Attributes:
        advice: The newest, or None before the first round has ended.
        error: Why there will be no more advice, or "". Labelling goes on without it.
    """

    def __init__(self, store: Store, make_learner: MakeLearner) -> None:
        self._store, self._make_learner = store, make_learner
        self.advice: Advice | None = None
        self.error = ""
        self.encoded = np.zeros(len(store.photos.paths), bool)
        self.problems: dict[int, str] = {}
        self._learner: Learner | None = None
        self._shown: Sequence[int] = ()
        self._is_paused = False
        self._wake, self._stopping = threading.Event(), threading.Event()
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        self._thread = threading.Thread(target=self._work, name="coach", daemon=True)
        self._thread.start()

    def stop(self, timeout: float | None = None) -> None:
        """Ends the encoding and the learning. What is encoded stays in the cache."""
        self._stopping.set()
        self._wake.set()
        if self._thread:
            self._thread.join(timeout)

    def pause(self, is_paused: bool) -> None:
        """Rests from encoding, or goes on. It still learns from answers."""
        self._is_paused = is_paused
        self._wake.set()

    def notify(self) -> None:
        """Says that the labels have changed."""
        self._wake.set()

    def prefer(self, rows: Sequence[int]) -> None:
        """Has these photos encoded next, because they are about to be shown."""
        self._shown = rows
        if (learner := self._learner) and not self.encoded[list(rows)].all():
            learner.prefer(rows)

    def _work(self) -> None:
        try:
            sheet = self._store.sheet
            learner = self._make_learner(self._store.photos.paths, self._described(sheet))
            try:
                labelled = (states_of(self._store.marks(sheet)) != UNKNOWN).any(axis=1)
                order = self._store.photos.order
                learner.start(first=[*self._shown, *order[labelled[order]].tolist()])
                self._learner = learner
                self._learn_until_stopped(learner, self._described(sheet))
            finally:
                self._learner = None
                learner.close()
        except Exception as error:  # Whatever stops the model, the answers are still saved.
            if not isinstance(error, UserError | OSError):
                traceback.print_exc()
            self.error = str(error) or type(error).__name__
            print(f"There will be no new proposals, but labels are still saved. {self.error}")

    def _learn_until_stopped(self, learner: "Learner", classes: dict[str, str]) -> None:
        learnt, count, due = None, 0, 0.0
        while not self._stopping.is_set():
            self._wake.clear()
            learner.pause(self._is_paused)
            if learner.error:
                raise learner.error
            sheet, began = self._store.sheet, time.monotonic()
            self.encoded, self.problems = self.encoded | learner.encoded, dict(learner.problems)
            ready = int(learner.encoded.sum())
            if list((wanted := self._described(sheet)).items()) != list(classes.items()):
                learner.set_classes(classes := wanted)
            if ready and (sheet is not learnt or (ready > count and began >= due)):
                self.advice = self._round(learner, sheet)
                learnt, count, now = sheet, ready, time.monotonic()
                due = now + max(_PAUSE, 5 * (now - began))  # Leaves most of the time for encoding.
            self._wake.wait(_PAUSE / 4)

    def _round(self, learner: "Learner", sheet: Sheet) -> Advice:
        marks = self._store.marks(sheet)
        states = states_of(marks)
        proposals = learner.learn(states, marks != UNKNOWN)
        queue = [int(row) for row in proposals.next(_QUEUE, skip=self._shown)]
        number = self.advice.round + 1 if self.advice else 1
        return Advice(number, sheet, proposals, queue, _doubts(proposals, states))

    def _described(self, sheet: Sheet) -> dict[str, str]:
        return {name: self._store.notes.descriptions.get(name, "") for name in sheet.classes}


def _doubts(proposals: "Proposals", states: np.ndarray) -> list[tuple[int, int]]:
    """Ranked as in doubts.csv, by scores that did not learn from the label in question."""
    is_scored = ~np.isnan(proposals.held_out) & (states != UNKNOWN)
    rows = np.flatnonzero(is_scored.any(axis=1))
    if not len(rows):
        return []
    scores = np.nan_to_num(proposals.held_out[rows]).astype(float)
    known = np.where(is_scored[rows], states[rows], UNKNOWN)
    found = rank_doubts(scores, scores >= proposals.thresholds, known)
    cells = zip(rows[found.rows].tolist(), found.columns.tolist(), strict=True)
    return list(cells)[:_MOST_DOUBTS]
