"""Decides what to try next, and when to stop.

There is always a best candidate so far whose whole run still fits. A move is tried only if there
would be time afterwards for either run, and is kept only if it gains on the same images.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator

import numpy as np

from mlcls_tf.search import costs, duel, moves
from mlcls_tf.search.budget import Budget
from mlcls_tf.search.candidates import Bench, Candidate
from mlcls_tf.search.costs import Sizes, Timing
from mlcls_tf.search.log import Entry, Log
from mlcls_tf.search.moves import Move
from mlcls_tf.search.shape import Flags
from tfrecords_tools.base.errors import UserError

_FEWEST_IMAGES, _MOST_IMAGES = 150, 3000
_TRIALS = 32  # The trunk's pass over a trial's images takes this fraction of the spare time.
_WORTH_KEEPING = 0.01  # What the defaults would use stays, unless it clearly gains less mAP.
NO_TIME, _TIMED = "no time", "timing this machine"


class Search:
    """One search, which adds to its `log`.

    Args:
        bench: Runs the candidates.
        log: What has been tried already.
        limit: The seconds from the start of the command to its end.
        clock: Gives the seconds since that start.
        record: Is called with each new entry, once the log has it.
    """

    def __init__(
        self,
        bench: Bench,
        log: Log,
        limit: float,
        clock: Callable[[], float],
        record: Callable[[Entry], None],
    ) -> None:
        self._bench, self._log, self._limit, self._record = bench, log, limit, record
        earlier, self._started = log.spent, clock()
        self._now = lambda: clock() + earlier
        self.budget = Budget(bench, limit, self._now)

    def run(self) -> Flags:
        """Returns the flags of the final run. Raises `UserError` if no model fits."""
        if not any(each.is_kept for each in self._log.entries):
            self._start()
        if (tuned := self._entry(duel.TUNED)) and tuned.is_kept:
            return self.budget.grown(self.best, self._bench.first_flags["image_size"])
        for move in moves.MOVES:
            if not self._entry(move.name):
                self._consider(move)
        return self.budget.stretched(self.best)

    @property
    def best(self) -> Candidate:
        """The best candidate so far."""
        return next(self._lineage())

    def _lineage(self) -> Iterator[Candidate]:
        """The best candidate, and then each that was the best before it."""
        for entry in reversed(self._log.entries):
            if entry.is_kept and (shape := self._bench.shape(entry.flags)):
                yield Candidate(entry.flags, shape, entry.timing)

    def _start(self) -> None:
        """Times the defaults and, unless the small network beats them, cuts them down to fit."""
        bench, began = self._bench, self._now()
        shape = bench.shape(bench.first_flags)
        assert shape, "The user's flags have been checked."
        timed = self._entry(_TIMED)
        timing = timed.timing if timed else bench.probe(bench.first_flags)
        first = Candidate(bench.first_flags, shape, timing)
        if sides := duel.plan(first, self.budget):
            if not timed:
                self._add(Entry(_TIMED, first.flags, timing, seconds=self._now() - began))
            if self._duel(sides):
                return
            began = self._now()
        best, made = self.budget.cut_down(first)
        if not self._log.entries and (lacking := -self.budget.spare(best)) > 0:
            # The next command will time the machine again, and may find it a little slower.
            least = math.ceil(1.15 * (self._limit + lacking))
            raise UserError(
                f"--time_limit={self._limit:.10g} is too short for any model of these images, with "
                f"these flags on this machine. The least that would do is --time_limit={least}."
            )
        name = "the defaults" + f", cut down to {', '.join(made)}" * bool(made)
        verdict = f"a whole run takes about {self.budget.seconds(best):,.0f} s"
        self._add(Entry(name, best.flags, best.timing, True, verdict, self._now() - began))

    def _duel(self, sides: duel.Duel) -> bool:
        """Whether the small network wins. Its trials are not run again after a stop."""

        def trial(name: str, candidate: Candidate) -> Entry:
            return self._run(name, candidate, sides.images, sides.seconds)

        if self._entry(duel.TUNED):
            return False
        try:
            self._bench.fetch(sides.tuned.flags, sides.seconds / 2)
            if not (frozen := self._entry(duel.FROZEN)):
                self._add(frozen := trial(duel.FROZEN, sides.frozen))
            entry = self._judged(trial(duel.TUNED, sides.tuned), sides.tuned, frozen.scores, 0)
        except (TimeoutError, UserError) as error:
            entry = Entry(duel.TUNED, sides.tuned.flags, Timing(), verdict=_failure(error))
        self._add(entry)
        return entry.is_kept

    def _consider(self, move: Move) -> None:
        """Tries a move on the best candidate or, if that is too dear, on an earlier one."""
        kept = {each.name for each in self._log.entries if each.is_kept}
        if (move.after and move.after not in kept) or (
            move.on_all_images and self.best.shape["epochs"]
        ):
            return
        parents = list(self._lineage())[: 1 if move.after or move.on_all_images else None]
        pairs = [(each, new) for each in parents if (new := each.moved(move, self._bench))]
        tried = [each.flags | {"epochs": 0} for each in self._log.entries if each.scores]
        if not pairs or pairs[0][0].flags != self.best.flags:
            return
        first = pairs[0][1]
        if first.flags | {"epochs": 0} in tried:  # As where a trunk has no blocks to freeze.
            return
        images, verdict = self._images(move), NO_TIME
        is_presumed = move is moves.NAMES and self._bench.wants_names
        try:
            for parent, new in pairs if images else ():
                if fitting := self._affordable(move, parent, new, images):
                    self._bench.fetch(new.flags, self.budget.spare(self.best) * move.share)
                    if fitting := self._affordable(move, parent, new, images):
                        return self._compare(move.name, fitting, images, is_presumed)
            if is_presumed and self.budget.spare(first) > 0:
                self._bench.fetch(first.flags, self.budget.spare(first))
                return self._add(Entry(move.name, first.flags, first.timing, True, "kept untried"))
        except (TimeoutError, UserError) as error:
            verdict = _failure(error)
        if images:
            self._add(Entry(move.name, first.flags, Timing(), verdict=verdict))

    def _affordable(
        self, move: Move, parent: Candidate, new: Candidate, images: int
    ) -> Candidate | None:
        best, budget = self.best, self.budget
        baseline = 0 if self._scores(best, images) else budget.trial_seconds(best, images)
        allowed = move.share * (budget.spare(best) - baseline)
        return budget.affordable(new, parent, images, allowed, baseline)

    def _compare(self, name: str, new: Candidate, images: int, is_presumed: bool) -> None:
        best = self.best
        if not self._scores(best, images):
            self._add(
                dataclasses.replace(self._trial("the best so far", best, images), is_kept=True)
            )
        entry = self._trial(name, new, images)
        self._add(self._judged(entry, new, self._scores(best, images), 1, is_presumed))

    def _judged(
        self,
        entry: Entry,
        new: Candidate,
        rival: list[float],
        errors: float,
        is_presumed: bool = False,
    ) -> Entry:
        """Keeps a trial if it beats the `rival`'s scores by so many standard `errors`, and fits."""
        gains = np.subtract(entry.scores, rival)
        error = float(np.nanstd(gains[1:]))
        pays = gains[0] > max(errors * error, 1e-4)
        pays |= is_presumed and gains[0] + error > _WORTH_KEEPING
        # Its own timing may show that it is dearer than was foreseen.
        fits = self.budget.spare(new._replace(timing=entry.timing)) > -self.budget.leeway
        outcome = ("kept" if fits else "too slow to keep") if pays else "not kept"
        verdict = f"{100 * gains[0]:+.1f}, give or take {100 * error:.1f}; {outcome}"
        return dataclasses.replace(entry, is_kept=bool(pays and fits), verdict=verdict)

    def _trial(self, name: str, candidate: Candidate, images: int) -> Entry:
        best = self.best
        seconds = self.budget.spare(best) + self.budget.leeway
        if candidate.flags == best.flags:  # The final run will use these features.
            seconds += costs.new_features_seconds(best.timing, images)
        return self._run(name, candidate, images, seconds)

    def _run(self, name: str, candidate: Candidate, images: int, seconds: float) -> Entry:
        began, with_names = self._now(), images == self._log.images
        timing, scores = self._bench.trial(
            candidate.flags, candidate.timing, images, seconds, with_names
        )
        return Entry(name, candidate.flags, timing, False, "", self._now() - began, images, scores)

    def _entry(self, name: str) -> Entry | None:
        return next((each for each in self._log.entries if each.name == name), None)

    def _images(self, move: Move) -> int:
        """The size of a move's trial. Those on part of the data all have the same."""
        log, best, most = self._log, self.best, min(self._bench.most_images, _MOST_IMAGES)
        if not log.images:
            tuning = (
                costs.epoch_seconds(best.shape, best.timing, Sizes(1, 1)) * best.shape["epochs"]
            )
            fitting = self.budget.spare(best) / _TRIALS / (best.timing.features + tuning)
            log.images = min(max(int(fitting), _FEWEST_IMAGES), most)
        return most if move.on_all_images else log.images

    def _scores(self, candidate: Candidate, images: int) -> list[float]:
        entries = (each for each in self._log.entries if each.flags == candidate.flags)
        return next((each.scores for each in entries if each.images == images), [])

    def _add(self, entry: Entry) -> None:
        self._log.entries.append(entry)
        self._log.spent = self._now() - self._started
        self._record(entry)


def _failure(error: Exception) -> str:
    return "stopped, as it took too long" if isinstance(error, TimeoutError) else f"failed. {error}"
