"""Chooses photos to label: by a model's doubts or, before there is one, by the class names'."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from mlcls_tf.active.audit import audit_order
from mlcls_tf.active.choice import MOST_LABELLED
from mlcls_tf.active.learner import Learner
from mlcls_tf.active.pool import Pool, chunk_sizes, summaries
from mlcls_tf.active.proposals import Chooser
from mlcls_tf.data.photo_files import PhotoFiles
from mlcls_tf.encoders.features import Features
from mlcls_tf.jobs.evaluation import feature_cache
from mlcls_tf.jobs.labelled import are_labelled, with_labels
from mlcls_tf.jobs.matching import ClassMatch
from mlcls_tf.jobs.suggest_config import SuggestConfig
from mlcls_tf.metrics.decision import Decision
from mlcls_tf.metrics.wording import listed
from mlcls_tf.model.folder import StoredModel, holds_model
from mlcls_tf.model.scorer import Scorer
from mlcls_tf.runtime.progress import Progress
from mlcls_tf.serving.tagger import Prediction
from tfrecords_tools.base.cli import path_of
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.conversion.job import ensure_records
from tfrecords_tools.reading import Examples, Records
from tfrecords_tools.records.states import PRESENT, UNKNOWN
from tfrecords_tools.sources.class_list import missing_from, read_classes

Choice = tuple[list[int], np.ndarray, Decision, dict[int, str]]  # With scores, and problems.


class Suggester:
    """Making one checks the flags and reads the labels so far.

    Attributes:
        classes: Those of the model, or else of --source and --classes.
    """

    def __init__(self, config: SuggestConfig) -> None:
        folder = path_of(config.model_dir) if config.model_dir else None
        if folder and not config.source and (folder / "labels.csv").is_file():
            config = dataclasses.replace(config, source=str(folder / "labels.csv"))
        has_source = config.source or config.records_dir
        if not (folder or has_source or config.classes):
            raise UserError("Give --model_dir or, before there is a model, --classes=cat,dog.")
        self._config, self._progress = config, Progress(show=True)
        self._descriptions = read_classes(config.classes)
        self.classes = tuple(self._descriptions)

        self._stored = None
        if folder and (holds_model(folder) or not (has_source or config.classes)):
            self._stored = StoredModel.open(folder)
            if added := missing_from(self._stored.classes, self.classes):
                raise UserError(
                    f"The model in {folder} lacks {listed(added)} of --classes. Train it with "
                    "them first, or give its labels as --source in place of --model_dir."
                )
        sources = [Records(ensure_records(config))] if has_source else []
        if self._stored:
            self.classes = self._stored.classes
        elif sources:
            self.classes, self._descriptions = sources[0].classes, sources[0].descriptions
        self._labelled = [self._labelled_in(records) for records in sources]
        if self._stored:
            with contextlib.suppress(UserError, OSError):  # `are_labelled` can do without them.
                self._labelled.append(self._labelled_in(Records(self._stored.records_dir)))
        self._labelled = list(filter(len, self._labelled))

    def choose(self, photos: Sequence[Path]) -> tuple[list[Prediction], int]:
        """The best photos, without maps or embeddings, and the number that could not be read."""
        with contextlib.closing(self._progress):
            self._progress.expect(len(photos))
            how = self._by_model if self._stored else self._by_names
            rows, scores, decision, problems = how(photos)
        for row, cause in sorted(problems.items()):
            print(f"Left out: {photos[row]}: {cause}")
        if not rows:
            raise UserError("Every photo is labelled already, or is a near copy of one that is.")
        return [
            Prediction.of(self.classes, photos[row], each, decision.labels(each))
            for row, each in zip(rows, scores, strict=True)
        ], len(problems)

    def _by_names(self, photos: Sequence[Path]) -> Choice:
        classes = {name: self._descriptions.get(name, "") for name in self.classes}
        cache_dir, done = self._config.cache_path, 0
        advance = self._progress.task("computing features")
        with contextlib.closing(Learner(photos, classes, cache_dir, self._progress.say)) as learner:
            learner.start()
            while not learner.wait(timeout=1):
                before, done = done, int(learner.encoded.sum())
                advance(done - before)
        states = np.full((len(photos), len(classes)), UNKNOWN, np.int8)
        assert learner.pool, "`wait` has raised any error."
        files = learner.pool.files
        for examples in self._labelled:
            given = dict(zip(examples.digests, examples.states, strict=True))
            for row, digest in enumerate(files.examples.digests):
                states[row] = given.get(digest, states[row])
        found = learner.learn(states)
        is_done = are_labelled(files, self._labelled, None, cache_dir)
        rows = found.next(self._config.count, skip=np.flatnonzero(is_done))
        decision = dataclasses.replace(Decision.plain(len(classes)), thresholds=found.thresholds)
        return rows, found.scores[rows].astype(float), decision, files.problems

    def _by_model(self, photos: Sequence[Path]) -> Choice:
        assert self._stored
        model = self._stored.load()
        cache_dir = feature_cache(self._config, self._stored, model)
        pool = Pool(files := PhotoFiles(photos, cache_dir), model.encoders, cache_dir)
        advance = self._progress.task("computing features")
        for rows in _chunks(np.arange(len(photos))):
            pool.encode(rows)
            advance(len(rows))
        files.check_any_readable()
        scores = np.full((len(photos), len(self.classes)), np.nan, np.float32)
        rows = np.flatnonzero(pool.encoded)
        logits = Scorer(model.head, pool.features).scores(rows)[model.output]
        scores[rows] = model.decision.scores(logits)

        elsewhere, positives = [pool.vectors[:0]], np.zeros(len(self.classes))
        for examples in self._labelled:  # The sets may overlap, so their counts are not added.
            positives = np.maximum(positives, (examples.states == PRESENT).sum(axis=0))
            features = Features(model.encoders, examples, cache_dir)
            for some in _chunks(np.arange(len(examples))[-MOST_LABELLED:]):
                features.extract(some)
                elsewhere.append(summaries(features, some))
        is_done = are_labelled(files, self._labelled, self._stored, cache_dir)
        asked = np.broadcast_to(is_done[:, None], scores.shape)
        known = pool.encoded, scores, asked, positives, np.vstack(elsewhere)
        chosen = Chooser(pool, audit_order(photos), *known).next(self._config.count)
        exact = model.decision.scores(logits[np.searchsorted(rows, chosen)])
        return chosen, exact, model.decision, files.problems

    def _labelled_in(self, records: Records) -> Examples:
        examples = records.examples("+".join(records.splits))
        return with_labels(ClassMatch(self.classes, records).apply(examples))


def _chunks(rows: np.ndarray) -> Iterator[np.ndarray]:
    sizes = chunk_sizes()
    while len(rows):
        some, rows = np.split(rows, [next(sizes)])
        yield some
