"""A trial: `fit` on some of the training images, timed, and scored on others of them."""

import collections
import time
from collections.abc import Callable

import numpy as np

from mlcls_tf.data.folds import assign_folds
from mlcls_tf.data.splits import Plan
from mlcls_tf.metrics import bootstrap, measures, support
from mlcls_tf.metrics.histogram import positive_shares
from mlcls_tf.runtime.progress import Progress
from mlcls_tf.training.trust import fit_trust

_JUDGING_PARTS = (1, 2, 3)  # Of ten. Part 0 is the tenth that a run without folds holds out.
_JUDGING_SHARE = 0.4
_FEWEST_JUDGES = 25
_BLEND_FOLDS = 4
# The labels under which the work of a fit reaches the progress line.
_TASKS = {
    "computing features": "features",
    "training the head": "head",
    "training the network": "tuning",
}


class Samples:
    """Divides a plan's training rows between the trials' training and their judging.

    Attributes:
        judges: Every row that may judge a trial. No near copy of one trains in a trial.
        most: The most images that a trial can have, or 0 if too few could judge it.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan, self.judges, self.most = plan, plan.train[:0], 0
        if plan.families is None or len(np.unique(plan.families[plan.train])) < 10:
            return
        rows = np.union1d(plan.train, plan.validation) if not plan.split else plan.train
        parts = assign_folds(plan.examples.states[rows], plan.families[rows], 10, seed=0)
        order = np.random.default_rng(0).permutation(len(rows))
        is_judge = np.isin(parts[order], _JUDGING_PARTS)
        judges, self._pupils = (
            each[np.isin(each, plan.train)]
            for each in (rows[order][is_judge], rows[order][~is_judge])
        )
        states, families = plan.examples.states[judges], plan.families[judges]
        if len(judges) >= _FEWEST_JUDGES and support.judged(states, families).any():
            self.judges, self.most = judges, len(plan.train)

    def plan(self, images: int) -> Plan:
        """For a trial of so many images. A larger trial has all those of a smaller one."""
        judges = self.judges[: round(_JUDGING_SHARE * images)]
        return Plan(self._plan.examples, self._pupils[: images - len(judges)], judges)

    def scores(self, logits: np.ndarray, rows: np.ndarray) -> list[float]:
        """The mAP of some rows' logits, and then the same on each resample of their families."""
        states, families = self._plan.examples.states[rows], self._plan.families
        assert families is not None
        weights = bootstrap.whole_then_resampled(support.family_numbers(len(rows), families[rows]))
        judged = support.judged(states, families[rows])
        judged |= not judged.any()
        aps = bootstrap.weighted_aps(logits[:, judged], states[:, judged], weights)
        return measures.class_mean(aps).tolist()


def blended(head: np.ndarray, names: np.ndarray, states: np.ndarray) -> np.ndarray:
    """The logits [N, C] of a head and the names, each row's by weights fitted on other rows."""
    logits, folds = np.empty_like(head), np.arange(len(head)) % _BLEND_FOLDS
    for held in folds == np.arange(_BLEND_FOLDS)[:, None]:
        trust = fit_trust(head[~held], names[~held], positive_shares(states[~held]))
        # A class's bias changes no ranking, and would differ between the folds.
        logits[held] = trust.apply(head[held], names[held]) - trust.bias
    return logits


class Stopwatch(Progress):
    """Times the work that is reported to it, and raises `TimeoutError` once `seconds` are up."""

    def __init__(self, seconds: float = np.inf, clock: Callable[[], float] = time.monotonic):
        super().__init__()
        self._clock, self._began = clock, clock()
        self._deadline = self._began + seconds
        self._marks: dict[str, list[list[tuple[float, int]]]] = collections.defaultdict(list)

    def task(self, label: str, cost: float = 1.0) -> Callable[[int], None]:
        marks: list[tuple[float, int]] = []
        self._marks[_TASKS.get(label, "")].append(marks)

        def advance(images: int) -> None:
            marks.append((now := self._clock(), images))
            if now > self._deadline:
                raise TimeoutError(f"The time ran out while {label}.")

        return advance

    @property
    def speeds(self) -> dict[str, float]:
        """The seconds for one image, by the fields of `Timing`, for the work that had enough steps.

        A task's first step traces its graph, and its last may have been computed ahead.
        """
        speeds = {}
        for name, tasks in self._marks.items():
            steady = [marks[:-1] for marks in tasks if len(marks) > 2]
            if name and steady:
                seconds = sum(marks[-1][0] - marks[0][0] for marks in steady)
                speeds[name] = seconds / sum(count for marks in steady for _, count in marks[1:])
        return speeds

    @property
    def overhead(self) -> float:
        """The seconds so far that the `speeds` do not account for."""
        counts = {k: sum(n for marks in v for _, n in marks) for k, v in self._marks.items()}
        total = self._clock() - self._began
        return max(total - sum(counts[k] * each for k, each in self.speeds.items()), total / 10)
