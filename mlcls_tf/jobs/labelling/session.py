"""What the page asks for and is told, as plain values that become JSON."""

import hashlib
import itertools
import os
import time
import uuid
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from mlcls_tf.jobs.labelling.coach import Advice, Coach
from mlcls_tf.jobs.labelling.doubts import DoubtList
from mlcls_tf.jobs.labelling.finish_steps import would_replace
from mlcls_tf.jobs.labelling.finishing import Finisher
from mlcls_tf.jobs.labelling.pictures import Pictures
from mlcls_tf.jobs.labelling.sheet import Sheet, states_of
from mlcls_tf.jobs.labelling.store import Store
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.records.states import ABSENT, PRESENT, UNKNOWN

_LEASE_SECONDS = 20  # The photos of a tab that is silent for this long go to other tabs.


class Session:
    """Serves any number of tabs, each of which is offered photos that no other has.

    Attributes:
        run: Names this process. Rows mean nothing to another, as the source may have changed.
    """

    def __init__(self, store: Store, coach: Coach, finisher: Finisher) -> None:
        self.store, self.coach, self.finisher = store, coach, finisher
        self.run = uuid.uuid4().hex[:12]
        place = os.fsencode(store.folder.path / store.photos.root / store.folder.path.name)
        self.project = hashlib.sha256(place).hexdigest()[:12]
        self._order, self._doubts = store.photos.order, DoubtList(store)
        self._leases: dict[str, tuple[float, list[int]]] = {}
        self.pictures = Pictures(store.photos.paths)
        self._counted: tuple[Sheet, np.ndarray, dict[str, Any]] | None = None

    def status(self, tab: str) -> dict[str, Any]:
        """The progress of the person, of the model and of Finish."""
        if lease := self._leases.get(tab):
            self._leases[tab] = time.monotonic(), lease[1]
        sheet, _, counts = self._labels()
        advice = self.coach.advice
        estimate = advice.proposals.estimate if advice else None
        f1 = (
            dict(zip(advice.sheet.classes, estimate.per_class, strict=True))
            if advice and estimate
            else {}
        )
        return {
            "run": self.run,
            "project": self.project,
            "name": self.store.folder.path.name,
            "labels_path": str(self.store.folder.labels),
            "photos": len(self._order),
            "labelled": counts["labelled"],
            "encoded": int(self.coach.encoded.sum()),
            "unreadable": len(self.pictures.unreadable | self.coach.problems.keys()),
            "round": advice.round if advice else 0,
            "is_current": bool(advice and advice.sheet is sheet),
            "error": self.coach.error,
            "doubts": len(self._doubts.unsettled(sheet, advice)),
            "tags": [tag | {"f1": _numbers(f1.get(tag["name"]))} for tag in counts["tags"]],
            "estimate": estimate
            and {
                "photos": int(estimate.photos),
                "map": _numbers(estimate.map),
                "f1": _numbers(estimate.f1),
                "note": estimate.note,
            },
            "finish": self.finisher.status | {"replaces": would_replace(self.store.folder)},
        }

    def photos(self, tab: str, keep: Sequence[int], count: int) -> dict[str, Any]:
        """The rows `keep` with the newest proposals, then more to label, up to `count` in all."""
        (sheet, marks, _), advice = self._labels(), self.coach.advice
        is_open = (marks == UNKNOWN).any(axis=1)
        # A photo without proposals costs the person more time, so those come last.
        rest = self._order[is_open[self._order]]
        rest = rest[np.argsort(~self.coach.encoded[rest], kind="stable")]
        queue = [row for row in advice.queue if is_open[row]] if advice else []
        more = self._free(tab, itertools.chain(queue, rest), keep, count - len(keep))
        return self._cards(tab, [*keep, *more], sheet, advice)

    def candidates(self, tab: str, tag: str, skip: Sequence[int], count: int) -> dict[str, Any]:
        """The photos likeliest to have a tag, among those not yet asked about it."""
        (sheet, marks, _), advice = self._labels(), self.coach.advice
        if (column := self.store.column_of(tag, sheet)) is None:
            raise UserError(f"There is no tag {tag!r}.")
        is_open, rows = marks[:, column] == UNKNOWN, []
        if advice and sheet.classes[column] in advice.sheet.classes:
            # The advice may be older than the last answers.
            learnt = advice.sheet.classes.index(sheet.classes[column])
            answered = ~is_open & (advice.sheet.marks[: len(marks), learnt] == UNKNOWN)
            taken = [*skip, *self._taken(tab), *np.flatnonzero(answered).tolist()]
            rows = list(advice.proposals.next_for(learnt, count, skip=taken))
            is_encoded = advice.proposals.encoded.sum() + len(self.coach.problems) >= len(marks)
            if is_encoded and not (rows or skip):  # Only near copies of answered photos are left.
                rows = np.argsort(-advice.proposals.scores[:, learnt], kind="stable").tolist()
        if self.coach.error:
            rows += self._order.tolist()
        rows = self._free(tab, (row for row in rows if is_open[row]), skip, count)
        return self._cards(tab, rows, sheet, advice, skip) | {"left": int(is_open.sum())}

    def doubts(self, skip: Sequence[tuple[int, str]], count: int) -> dict[str, Any]:
        """The labels likeliest to be wrong, each with its photo."""
        found = self._doubts.unsettled(self.store.sheet, self.coach.advice)
        left_out, unreadable = set(skip), self.pictures.unreadable
        found = [each for each in found if each[:2] not in left_out and each.row not in unreadable]
        self.coach.prefer([doubt.row for doubt in found[:count]])
        return {"doubts": [self._about(doubt.row) | doubt._asdict() for doubt in found[:count]]}

    def release(self, tab: str) -> None:
        """Frees the photos of a tab that is closing."""
        self._leases.pop(tab, None)

    def _labels(self) -> tuple[Sheet, np.ndarray, dict[str, Any]]:
        """The newest sheet, its marks for the photos that may be shown, and their counts."""
        sheet, counted = self.store.sheet, self._counted
        if counted is None or counted[0] is not sheet:
            marks = self.store.marks(sheet)
            states = states_of(marks)
            sums = [(states == state).sum(axis=0).tolist() for state in (PRESENT, ABSENT)]
            tags = [
                {"name": name, "present": present, "absent": absent}
                for name, present, absent in zip(sheet.classes, *sums, strict=True)
            ]
            labelled = int((states != UNKNOWN).any(axis=1).sum())
            self._counted = counted = sheet, marks, {"tags": tags, "labelled": labelled}
        return counted

    def _taken(self, tab: str) -> set[int]:
        """The rows that other tabs are showing, and those that cannot be shown."""
        oldest = time.monotonic() - _LEASE_SECONDS
        others = [lease for name, lease in list(self._leases.items()) if name != tab]
        leased = {row for renewed, rows in others if renewed > oldest for row in rows}
        return leased | self.pictures.unreadable | self.coach.problems.keys()

    def _free(self, tab: str, rows: Iterable[int], skip: Sequence[int], count: int) -> list[int]:
        taken = self._taken(tab) | set(skip)
        found: list[int] = []
        for row in map(int, rows):
            if len(found) >= count:
                break
            if row not in taken:
                found.append(row)
                taken.add(row)
        return found

    def _cards(
        self,
        tab: str,
        rows: list[int],
        sheet: Sheet,
        advice: Advice | None,
        shown: Sequence[int] = (),
    ) -> dict[str, Any]:
        """Each photo's marks, scores and proposals, in the order of `tags`.

        Args:
            shown: Other rows that the tab still has on its screen.
        """
        self._leases[tab] = time.monotonic(), [*shown, *rows]
        self.coach.prefer(rows)
        scores = np.full((len(rows), len(sheet.classes)), np.nan)
        proposed = np.zeros(scores.shape, bool)
        if advice:
            learnt = {name: column for column, name in enumerate(advice.sheet.classes)}
            ours = [column for column, name in enumerate(sheet.classes) if name in learnt]
            theirs = [learnt[sheet.classes[column]] for column in ours]
            scores[:, ours] = advice.proposals.scores[rows][:, theirs]
            proposed[:, ours] = scores[:, ours] >= advice.proposals.thresholds[theirs]
        cards = [
            self._about(row)
            | {
                "marks": sheet.marks[row].tolist(),
                "scores": _numbers(scores[at]),
                "proposed": proposed[at].tolist(),
            }
            for at, row in enumerate(rows)
        ]
        return {"tags": sheet.classes, "cards": cards, "round": advice.round if advice else 0}

    def _about(self, row: int) -> dict[str, Any]:
        return {"row": row, "key": self.store.photos.keys[row], "name": self.store.photos.ids[row]}


def _numbers(values: Iterable[float] | None) -> list[float | None] | None:
    if values is None:
        return None
    return [None if np.isnan(value) else round(float(value), 4) for value in values]
