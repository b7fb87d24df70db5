"""Evaluates a trained model on a split of some records."""

import contextlib
import dataclasses
import functools
import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from mlcls_tf.active import chosen
from mlcls_tf.data import near_copies
from mlcls_tf.data.split_names import VALIDATION, split_names
from mlcls_tf.data.splits import default_eval_split
from mlcls_tf.encoders import weights
from mlcls_tf.encoders.features import Features
from mlcls_tf.heads.names import AnyHead
from mlcls_tf.jobs.config import CacheOptions, EvaluateConfig, model_path
from mlcls_tf.jobs.matching import ClassMatch
from mlcls_tf.metrics.missing_labels import caveat
from mlcls_tf.metrics.results import About, Scored, describe, write_results
from mlcls_tf.model.folder import StoredModel, check_no_links
from mlcls_tf.model.model import Model
from mlcls_tf.model.scorer import Scorer, shippable_logits
from mlcls_tf.runtime import arrays, devices
from mlcls_tf.runtime.cluster import Cluster
from mlcls_tf.runtime.failures import named_failures
from mlcls_tf.runtime.progress import Progress
from tfrecords_tools.base import files, text
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.conversion.job import ensure_records
from tfrecords_tools.images.decoding import open_upright
from tfrecords_tools.reading import Examples, Records
from tfrecords_tools.records.states import UNKNOWN

FOLDER_NAME = "eval"
LOGITS_NAME = "logits.npz"  # By the images' digests, so that comparing needs no second pass.


def evaluate(config: EvaluateConfig) -> dict[str, Any]:
    """Scores the split that the flags name, prints its figures and returns them."""
    stored, cluster = StoredModel.open(model_path(config.model_dir)), Cluster()
    if not (config.source or config.records_dir or config.format):
        config = dataclasses.replace(config, records_dir=stored.records_dir)
    check_no_links(stored.model_dir, FOLDER_NAME)
    with (
        cluster.chief_locks(stored.model_dir),
        named_failures(cluster, "Free some and try again."),
        contextlib.closing(Progress(show=cluster.is_chief)) as progress,
    ):
        with cluster.chief_first():
            records = Records(ensure_records(config))
        with cluster.strategy.scope():
            model = stored.load()
        first = model.encoders[0]
        progress.say(devices.describe(cluster, first.runtime, first.spec.is_quantized)[0])
        cache_dir = feature_cache(config, stored, model)
        evaluator = Evaluator(stored, model, records, cache_dir, cluster, progress)
        trained_on = _training_examples(stored, records)
        split = config.split or default_eval_split(records)
        if not config.split and split not in records.splits and trained_on is None:
            split = "+".join(records.splits)
        is_own = not config.source and (
            trained_on is not None or str(records.path.resolve()) == stored.records_dir
        )
        name = split if is_own else _name_for(records, split, stored.model_dir / FOLDER_NAME)
        metrics = evaluator.run(split, name, trained_on)
        cluster.wait()
    if cluster.is_chief:
        print(
            f"{describe(metrics)}\nReport: {stored.model_dir / FOLDER_NAME / name / 'report.html'}"
        )
    return metrics


@dataclasses.dataclass(frozen=True, eq=False)
class Evaluator:
    """Writes a model's evaluations on some records. Every worker must take part."""

    stored: StoredModel
    model: Model
    records: Records
    cache_dir: Path
    cluster: Cluster
    progress: Progress

    def run(
        self, split: str, name: str, trained_on: Examples | None, expected: bool = False
    ) -> dict[str, Any]:
        """Writes MODEL_DIR/eval/NAME. On the chief, returns the content of its metrics.json.

        Args:
            split: What to score. On the model's own records, `val` is its validation data.
            name: Of the evaluation's folder.
            trained_on: The examples of the model's training, if these records have them.
            expected: Whether the progress line counts on the features of this split already.
        """
        stored, folder = self.stored, self.stored.model_dir / FOLDER_NAME / name
        if folder.name != name or name == "..":  # Records from someone else name their own splits.
            raise UserError(f"{name!r} is not the name of a split.")
        if trained_on is not None and split in (VALIDATION, stored.validation.split):
            examples, scores = trained_on.subset(stored.history["rows"]), stored.history
            kind = "validation" if (examples.states != UNKNOWN).any() else "unlabelled"
            subject = f"the {kind} images of {self.records.source}"
            note, chances = stored.validation.note, stored.history.get("chances")
            about = About(subject, "validation", True, note, scores.get("leaked"), chances=chances)
            if (judged := scores.get("judged")) is not None:
                subject += f", less {judged.sum():,} by which the search chose the model"
                about = dataclasses.replace(about, subject=subject, judged=judged)
            features = self._features(examples)
            maps = self._held_out_maps(features)
        else:
            match = ClassMatch(stored.classes, self.records)
            examples = match.apply(self.records.examples(split))
            self.cluster.require_same("records", examples.fingerprint())
            self.progress.say(match.note)
            features, rows = self._features(examples), np.arange(len(examples))
            self.progress.expect(0 if expected else len(rows) * len(features.encoders))
            features.extract(rows, self.progress)
            scorer = Scorer(self.model.head, features)
            scores, maps = (
                scorer.scores(rows, self.progress.task("scoring", scorer.cost)),
                scorer.maps,
            )
            about = self._about(examples, split, match.note, by_group=trained_on is not None)
        if not self.cluster.is_chief:
            return {}

        self.progress.name("writing the report")
        signatures = near_copies.signatures(examples, self.cache_dir)
        families = near_copies.families(signatures, examples.groups, examples.digests)
        # Another split of the training's source lacks tags too, unless it has clearly more.
        lacks_tags = trained_on is not None and stored.lacks_tags_like(examples.states)
        caveats = [caveat(examples.states, lacks_tags)]
        if (examples.states != UNKNOWN).any():
            caveats.append(chosen.caveat(self.cache_dir, examples.digests))
        scored = Scored(
            examples.ids,
            stored.classes,
            examples.states,
            examples.sizes,
            examples.boxes,
            shippable_logits(scores),
            scores.get("rnn_labels"),
            scores.get("rnn_scores"),
            scores["peaks"],
        )
        files.remove_partials(folder.parent)
        files.discard(folder)  # Or a kill could leave new scores beside an earlier report.
        digests = np.array(examples.digests, "S")
        arrays.save(folder / LOGITS_NAME, {"digests": digests, "logits": scores[stored.output]})
        return write_results(
            folder,
            scored,
            stored.decisions,
            stored.output,
            about=dataclasses.replace(about, families=families, caveat=" ".join(caveats).strip()),
            picture=lambda row: open_upright(examples.image(row), 640),
            maps=maps,
        )

    def _features(self, examples: Examples) -> Features:
        cache_dir = self.cache_dir if self.stored.frozen_trunk else None
        return Features(self.model.encoders, examples, cache_dir, self.cluster)

    def _held_out_maps(self, features: Features) -> Callable[[list[int]], np.ndarray] | None:
        """Each validation image's maps, by the head that gave its score and did not train on it."""
        stored, heads = self.stored, self.stored.fold_heads()
        if not heads and stored.fitted & stored.seen.digests:
            return None  # An earlier release did not keep its folds' heads.
        # The pictures are few, and other workers cannot help to cache their features.
        features = features.by(features.encoders, cached=self.cluster.workers == 1)
        scorer = Scorer(self.model.head, features)
        if not heads:
            return functools.partial(_extracted, features, scorer.maps)
        maps = functools.partial(
            _maps_by_fold, self.model.head, scorer, heads, stored.history["fold"]
        )
        return functools.partial(_extracted, features, maps)

    def _about(self, examples: Examples, split: str, classes_note: str, by_group: bool) -> About:
        """Says what is scored, and whether the model has met those images before.

        The names of groups mean the same only within the training's own records.
        """
        seen, fitted = self.stored.seen, self.stored.fitted
        shared = seen.related(examples, near_copies.signatures(examples, self.cache_dir), by_group)
        trained = sum(digest in seen.digests for digest in examples.digests)
        cross_fit = fitted.issuperset(examples.digests)
        notes = [f"The weights trained on {trained:,} of these images, which inflates the scores."]
        notes = notes if trained else []
        if not cross_fit and (count := sum(digest in fitted for digest in examples.digests)):
            notes += [f"{count:,} of these images fitted the thresholds, which inflates F1."]
        self.progress.say(" ".join(notes))
        is_test = "test" in split_names(split)
        is_known = not is_test and (seen.digests | fitted).issuperset(examples.digests)
        return About(
            _subject(self.records, split),
            "test" if not is_known else "training" if trained else "validation",
            cross_fit,
            " ".join(
                [*(notes or ["The weights trained on none of these images."]), classes_note]
            ).strip(),
            shared,
        )


def _extracted(
    features: Features, maps: Callable[[list[int]], np.ndarray], rows: list[int]
) -> np.ndarray:
    features.extract(np.array(rows))
    return maps(rows)


def _maps_by_fold(
    head: AnyHead,
    scorer: Scorer,
    heads: list[dict[str, np.ndarray]],
    fold_of_row: np.ndarray,
    rows: list[int],
) -> np.ndarray:
    found: dict[int, np.ndarray] = {}
    for fold in np.unique(fold_of_row[rows]):
        own = [row for row in rows if fold_of_row[row] == fold]
        with weights.swapped(head.named_weights(), heads[fold]):
            found |= zip(own, scorer.maps(own), strict=True)
    return np.stack([found[row] for row in rows])


def _subject(records: Records, split: str) -> str:
    """A source that names no split is stored as `train`, which would mislead here."""
    is_whole = list(records.splits) == ["train"]
    return records.source if is_whole else f"the split {split} of {records.source}"


def _name_for(records: Records, split: str, evaluations: Path) -> str:
    """The name of an evaluation on other records than the model's own, after their source."""
    stem = Path(records.source).name.split(".")[0] or "source"
    name = text.file_name(stem if list(records.splits) == ["train"] else f"{stem}-{split}")
    subject, metrics = _subject(records, split), evaluations / name / "metrics.json"
    is_taken = name in ("train", VALIDATION, "test") or (evaluations / name).exists()
    with contextlib.suppress(OSError, ValueError, AttributeError):
        is_taken = json.loads(metrics.read_bytes()).get("subject") != subject
    digest = hashlib.sha256(subject.encode(errors="surrogatepass")).hexdigest()[:8]
    return f"{name}-{digest}" if is_taken else name


def feature_cache(config: CacheOptions, stored: StoredModel, model: Model) -> Path:
    """The training's cache only if it has this encoder's features: a model may name any folder."""
    if stored.frozen_trunk and not config.cache_dir:
        trained_with = Path(stored.cache_dir)
        if (trained_with / model.encoders[0].cache_key()).is_dir():
            return trained_with
    return config.cache_path


def _training_examples(stored: StoredModel, records: Records) -> Examples | None:
    """The examples that the model's validation rows index, if it trained on these records."""
    splits = stored.validation.splits
    if records.classes != stored.classes or not set(split_names(splits)) <= set(records.splits):
        return None
    examples = records.examples(splits)
    return examples if examples.fingerprint() == stored.validation.fingerprint else None
