"""`train --time_limit`: a search for flags, and then an ordinary run with those that won."""

import dataclasses
import gc
import hashlib
import json
import time
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from mlcls_tf.jobs import run_folder
from mlcls_tf.jobs.bench import Bench
from mlcls_tf.jobs.config import TrainConfig
from mlcls_tf.jobs.labelling.folder import FLAGS_NAME
from mlcls_tf.jobs.preparation import prepare
from mlcls_tf.jobs.run_folder import RunFolder
from mlcls_tf.runtime.cluster import Cluster
from mlcls_tf.runtime.progress import Progress
from mlcls_tf.search.candidates import untuned
from mlcls_tf.search.log import HEADING, Entry, Log
from mlcls_tf.search.schedule import NO_TIME, Search
from tfrecords_tools.base import files
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.reading import Records


@dataclasses.dataclass(frozen=True, eq=False)
class Choice:
    """The flags of a run, and what a search that chose them hands to it.

    Attributes:
        config: The flags, without a limit.
        judges: The rows whose scores chose them. No validation figure may count those.
        trials: For summary.json.
        deadline: A time of `time.monotonic`, by which training must have ended.
        mend_by: Likewise, by which a correction for missing tags must have begun.
    """

    config: TrainConfig
    judges: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, int))
    trials: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    deadline: float | None = None
    mend_by: float | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class TimedRun:
    """A command that `began` at a time of `time.monotonic`, with the flags in `named` given."""

    config: TrainConfig
    named: Collection[str]
    began: float
    run: RunFolder
    cluster: Cluster
    progress: Progress

    def __post_init__(self) -> None:
        if self.cluster.workers > 1:
            raise UserError(
                f"--time_limit needs a single machine. Search on one, and give the {FLAGS_NAME} "
                "that it writes to the workers."
            )

    def train(
        self, records: Records, train_once: Callable[[Choice], dict[str, Any]]
    ) -> dict[str, Any]:
        """Searches, or goes on with a stopped search, and returns the final run's metrics."""
        log, choice = self._search(records)
        gc.collect()  # The search's networks.
        try:
            return train_once(choice)
        except TimeoutError:
            assert log.winner is not None
            if choice.deadline:
                self.progress.say("Tuning has become too slow, so the trunk stays frozen.")
                files.discard(self.run.checkpoints)
                log.winner = untuned(log.winner)
            elif choice.mend_by:
                self.progress.say(
                    "Tags seem to be missing, but there is no time left to correct for that. "
                    "--missing_labels=unknown sets time aside for it."
                )
                log.winner |= {"missing_labels": "absent"}
            else:
                raise
        log.save(self.run.search)
        config = dataclasses.replace(choice.config, **log.winner)
        return train_once(Choice(config, choice.judges, choice.trials))

    def _search(self, records: Records) -> tuple[Log, Choice]:
        config, run, say = self.config, self.run, self.progress.say
        ready = prepare(config, records, run, self.cluster)
        changed = (k for k, value in vars(config).items() if value != getattr(TrainConfig, k))
        kept = sorted({*self.named, *changed} - run_folder.LOCAL_FLAGS)
        identity = run.identity(config, ready.plan, records.classes, ready.trunk_digest)
        described = json.dumps([identity, run_folder.flags_digest(config), kept])
        log = Log.open(run.search, hashlib.sha256(described.encode()).hexdigest())
        if log.winner is None and run.has_work() and not config.overwrite:
            raise UserError(
                f"{run.path} holds another run. Pass --overwrite to replace it, or give a new "
                "--model_dir."
            )

        def record(entry: Entry) -> None:
            log.save(run.search)
            self._show(entry, is_first=len(log.entries) == 1)

        assert config.time_limit
        bench = Bench(ready, kept, run, self.cluster)
        search = Search(
            bench, log, config.time_limit, lambda: time.monotonic() - self.began, record
        )
        for at, entry in enumerate(log.entries):
            self._show(entry, is_first=not at)
        if log.winner is None:
            log.winner = search.run()
            log.save(run.search)
        if skipped := [each.name for each in log.entries if each.verdict == NO_TIME]:
            say(f"There was no time to try {'; '.join(skipped)}.")
        usual = vars(ready.config) | {"names": bench.wants_names}
        flags = (f"--{k}={v}" for k, v in log.winner.items() if v not in (usual[k], None))
        say(f"Chosen: {' '.join(flags) or 'the defaults'}\nFlagfile: {run.path / FLAGS_NAME}\n")

        judges = bench.samples.judges[: None if log.has_compared else 0]
        choice = Choice(bench.config(log.winner), judges, log.summary())
        if log.winner.get("epochs"):
            seconds = search.budget.tuning_seconds(search.best)
            return log, dataclasses.replace(choice, deadline=_in(seconds))
        seconds = search.budget.mending_starts_within(search.best)
        return log, dataclasses.replace(choice, mend_by=_in(seconds))

    def _show(self, entry: Entry, is_first: bool) -> None:
        if is_first:
            self.progress.say(
                f"Looking for the best model that fits in {self.config.time_limit:,.10g} s. Trials "
                f"use training images only, and do not show how good it will be.\n{HEADING}"
            )
        if entry.verdict != NO_TIME:
            self.progress.say(entry.line)


def _in(seconds: float | None) -> float | None:
    return None if seconds is None else time.monotonic() + seconds
