"""Compares two models on the labelled images that both can be fairly scored on."""

import contextlib
import dataclasses
import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from mlcls_tf.data import near_copies
from mlcls_tf.data.split_names import split_names
from mlcls_tf.data.splits import Plan
from mlcls_tf.encoders.features import Features
from mlcls_tf.jobs.config import CompareConfig
from mlcls_tf.jobs.evaluation import FOLDER_NAME, feature_cache
from mlcls_tf.jobs.held_out import HeldOut
from mlcls_tf.jobs.matching import columns_of
from mlcls_tf.metrics import paired, paired_report
from mlcls_tf.metrics.missing_labels import caveat
from mlcls_tf.metrics.wording import counted, listed
from mlcls_tf.model.folder import StoredModel, check_no_links
from mlcls_tf.model.scorer import Scorer
from mlcls_tf.runtime.cluster import Cluster
from mlcls_tf.runtime.failures import named_failures
from mlcls_tf.runtime.progress import Progress
from tfrecords_tools.base import files, text, written
from tfrecords_tools.base.cli import path_of
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.conversion.job import ensure_records
from tfrecords_tools.reading import Examples, Records
from tfrecords_tools.records import manifest
from tfrecords_tools.records.states import UNKNOWN

# Gives a model's logits [R, C] for some rows [R] of the examples.
Score = Callable[[StoredModel, Examples, np.ndarray], np.ndarray]


@dataclasses.dataclass(frozen=True, eq=False)
class Contest:
    """Two models' answers on N images and C classes.

    Attributes:
        ids: The source's name for each image.
        classes: Those that both models and the source have.
        states: int8 [N, C].
        old: The first model's answers.
        new: The second's.
        families: int [N], equal for near copies.
        labelled: How many of the source's images have a label for one of the classes.
    """

    ids: list[str]
    classes: list[str]
    states: np.ndarray
    old: paired.Answers
    new: paired.Answers
    families: np.ndarray
    labelled: int

    def judge(self) -> paired.Paired:
        return paired.compare(self.old, self.new, self.states, self.families)


def compare(config: CompareConfig, old_dir: Path, new_dir: Path) -> dict[str, Any]:
    """Prints the comparison, writes its files, and returns the content of comparison.json."""
    old, new = StoredModel.open(old_dir), StoredModel.open(new_dir)
    folder = path_of(config.output) if config.output else new_dir / FOLDER_NAME / "compare"
    flips = folder / "flips.csv"
    if not config.output:
        check_no_links(new_dir, FOLDER_NAME)
    if not config.overwrite:
        written.check(flips)
    records = _records(config, new)
    with (
        named_failures(Cluster(), "Free some and try again."),
        contextlib.closing(Progress(show=True)) as progress,
    ):
        score = functools.partial(_score, config, progress)
        found = contest(old, new, records, _all_examples(records), config.cache_path, score)
    result = found.judge()
    about = {"old": str(old_dir), "new": str(new_dir), "source": records.source}
    summary = about | paired_report.summary(result, found.classes)
    with written.replacing(flips, overwrite=config.overwrite) as scratch:
        fixed, broken = paired_report.write_flips(
            scratch, found.ids, found.classes, found.states, found.old, found.new
        )
    summary |= {"fixed": fixed, "broken": broken}
    files.write_text(folder / "comparison.json", json.dumps(summary, indent=2) + "\n")
    lines = [
        f"Old: {old_dir}\nNew: {new_dir}\nLabels: {records.source}",
        *_notes(found, old, new),
        "",
        *paired_report.class_lines(result, found.classes),
        f"The new model fixed {counted(fixed, 'label')} and broke {broken:,}: {flips}",
        paired_report.verdict_line(result),
    ]
    print(text.printable_path("\n".join(lines)))
    return summary


def against_previous(
    previous: Path, new: StoredModel, records: Records, plan: Plan, cache_dir: Path
) -> str:
    """The verdict after a retraining, from stored scores alone. It never raises."""
    try:
        has_all = set(records.splits) == set(split_names(plan.splits))
        examples = plan.examples if has_all else _all_examples(records)
        found = contest(StoredModel.open(previous), new, records, examples, cache_dir)
        line = paired_report.verdict_line(found.judge())
    except Exception as error:  # The new model is finished, whatever is wrong with the old one.
        return f"Not compared with the previous model: {error}"
    return f"{line} For more: mlcls compare {previous} {new.model_dir}"


def contest(
    old: StoredModel,
    new: StoredModel,
    records: Records,
    examples: Examples,
    cache_dir: Path,
    score: Score | None = None,
) -> Contest:
    """Gathers both models' answers. Without `score`, only where both have them stored."""
    columns = np.array([columns_of(records.classes, each.classes) for each in (old, new)])
    shared = np.flatnonzero((columns >= 0).all(axis=0))
    if not len(shared):
        raise UserError(
            f"No class is in both models and in the labels. The old model has "
            f"{listed(old.classes)}; the new one {listed(new.classes)}; and {records.source} has "
            f"{listed(records.classes)}."
        )
    states = examples.states[:, shared]
    rows = labelled = np.flatnonzero((states != UNKNOWN).any(axis=1))
    own = str(records.path.resolve())
    sides = [HeldOut(each, examples, cache_dir, each.records_dir == own) for each in (old, new)]
    if not score:
        rows = rows[(sides[0].is_scored & sides[1].is_scored)[rows]]
    rows = sides[1].fair(sides[0].fair(rows))
    chosen, families = examples.subset(rows), rows
    if len(rows):
        signatures = near_copies.signatures(chosen, cache_dir)
        families = near_copies.families(signatures, chosen.groups, chosen.digests)
    answers = []
    for side, places in zip(sides, columns[:, shared], strict=True):
        if score:
            side.complete(rows, functools.partial(score, side.stored, examples))
        answers.append(side.answers(rows, places, families))
    classes = [new.classes[at] for at in columns[1, shared]]
    before, after = answers
    return Contest(chosen.ids, classes, states[rows], before, after, families, len(labelled))


def _records(config: CompareConfig, new: StoredModel) -> Records:
    if config.source or config.records_dir or config.format:
        return Records(ensure_records(config))
    if not manifest.is_finished(Path(new.records_dir)):
        raise UserError(
            f"The records that {new.model_dir} was trained on are no longer in {new.records_dir}. "
            "Pass --source with the labelled photos."
        )
    return Records(new.records_dir)


def _all_examples(records: Records) -> Examples:
    return records.examples("+".join(records.splits))


def _score(
    config: CompareConfig,
    progress: Progress,
    stored: StoredModel,
    examples: Examples,
    rows: np.ndarray,
) -> np.ndarray:
    model = stored.load()
    cache_dir = feature_cache(config, stored, model) if stored.frozen_trunk else None
    features = Features(model.encoders, examples, cache_dir)
    progress.expect(len(rows) * len(model.encoders))
    features.extract(rows, progress)
    scorer = Scorer(model.head, features)
    return scorer.scores(rows, progress.task("scoring", scorer.cost))[stored.output]


def _notes(found: Contest, old: StoredModel, new: StoredModel) -> list[str]:
    """What was left out, and what the labels cannot tell."""
    notes = []
    if skipped := found.labelled - len(found.ids):
        notes.append(
            f"Left out: {skipped:,} of {counted(found.labelled, 'labelled photo')}, as a model "
            "trained on them or on near copies of them."
        )
    names = list(dict.fromkeys((*old.classes, *new.classes)))
    places = columns_of(names, found.classes)
    if others := [name for name, at in zip(names, places, strict=True) if at < 0]:
        notes.append(f"Left out, as a model or the source lacks them: {listed(others)}.")
    if found.ids:
        notes.append(caveat(found.states, new.lacks_tags_like(found.states)))
    return list(filter(None, notes))
