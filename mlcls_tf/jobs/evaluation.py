"""Evaluates a trained model on a split of some records."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from mlcls_tf.data.splits import VALIDATION, default_eval_split
from mlcls_tf.encoders.feature_cache import FeatureCache
from mlcls_tf.jobs.config import EvaluateConfig, model_path, split_names
from mlcls_tf.metrics.results import About, Scored, describe, write_results
from mlcls_tf.model.model_folder import StoredModel, check_no_links
from mlcls_tf.model.network import Network
from mlcls_tf.model.scorer import Scorer
from mlcls_tf.runtime.cluster import Cluster
from mlcls_tf.runtime.failures import named_failures
from tfrecords_tools.base import files
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.conversion.job import ensure_records
from tfrecords_tools.images.decoding import open_upright
from tfrecords_tools.reading import Examples, Records
from tfrecords_tools.records.states import UNKNOWN


def evaluate(config: EvaluateConfig) -> dict[str, Any]:
    """Scores the split that the flags name, prints its figures and returns them."""
    model, cluster = StoredModel.open(model_path(config.model_dir)), Cluster()
    if not (config.source or config.records_dir or config.format):
        config = dataclasses.replace(config, records_dir=model.records_dir)
    check_no_links(model.model_dir, "eval")
    with cluster.chief_locks(model.model_dir), named_failures(cluster, "Free some and try again."):
        with cluster.chief_first():
            records = Records(ensure_records(config))
        _check_classes(model, records, may_lack=bool(config.source))
        split = config.split or default_eval_split(records)
        if not config.split and split not in records.splits and not _own_validation(model, records):
            split = "+".join(records.splits)
        with cluster.strategy.scope():
            network = model.network()
        cache_dir = _cache_dir(config, model, network)
        metrics = evaluate_split(model, network, records, split, cluster, cache_dir)
        cluster.wait()
    if cluster.is_chief:
        print(f"On {split}: {describe(metrics)}")
        print(f"Report: {model.model_dir / 'eval' / split / 'report.html'}")
    return metrics


def evaluate_split(
    model: StoredModel,
    network: Network,
    records: Records,
    split: str,
    cluster: Cluster,
    cache_dir: Path,
) -> dict[str, Any]:
    """Writes MODEL_DIR/eval/SPLIT. On the model's own records, `val` is its validation data."""
    folder = model.model_dir / "eval" / split
    if folder.name != split or split == "..":  # Records from someone else name their own splits.
        raise UserError(f"{split!r} is not the name of a split.")
    stored = (
        _own_validation(model, records) if split in (VALIDATION, model.validation.split) else None
    )
    is_ours = stored is not None and model.validation.split != split
    examples = (
        stored if stored and is_ours else _in_model_order(records.examples(split), records, model)
    )

    is_cached = model.frozen_trunk and not model.architecture.second_size
    cache = FeatureCache(cache_dir, network) if is_cached else None
    if cache:
        cache.fill(examples, 1, cluster, f"{split} features")
    scorer = Scorer(network, cluster, examples, cache)
    scores = model.history if is_ours else scorer.scores(np.arange(len(examples)))
    if not cluster.is_chief:
        return {}
    cross_fit = stored is not None or model.fitted.issuperset(examples.digests)
    note = model.validation.note if is_ours else _overlap(model, examples, cross_fit)

    scored = Scored(
        examples.ids,
        model.classes,
        examples.states,
        examples.sizes,
        examples.boxes,
        Scorer.model_logits(scores),
        scores.get("rnn_labels"),
        scores.get("rnn_scores"),
        scores["peaks"],
    )
    files.discard(folder)  # Or a kill could leave new scores beside an earlier report.
    files.remove_partials(folder.parent)
    return write_results(
        folder,
        scored,
        model.decisions,
        model.output,
        about=About(
            f"the split {split} of {records.path}",
            "validation" if cross_fit else "test",
            cross_fit,
            note,
        ),
        picture=lambda row: open_upright(examples.image(row), 640),
        maps=scorer.maps,
    )


def _cache_dir(config: EvaluateConfig, model: StoredModel, network: Network) -> Path:
    """The training's cache only if it has this trunk's features: a model may name any folder."""
    if model.frozen_trunk and not config.cache_dir:
        trained_with = Path(model.cache_dir)
        if FeatureCache(trained_with, network).folder.is_dir():
            return trained_with
    return config.cache_path


def _own_validation(model: StoredModel, records: Records) -> Examples | None:
    """The images that fitted the model's thresholds, if it trained on these records."""
    splits = model.validation.splits
    if records.classes != model.classes or not set(split_names(splits)) <= set(records.splits):
        return None
    examples = records.examples(splits)
    is_same = examples.fingerprint() == model.validation.fingerprint
    return examples.subset(model.history["rows"]) if is_same else None


def _check_classes(model: StoredModel, records: Records, may_lack: bool) -> None:
    """New photos need not show every class, but the model must know each that they name."""
    extra = [name for name in records.classes if name not in model.classes]
    lacking = [name for name in model.classes if name not in records.classes]
    if extra or (lacking and not may_lack):
        raise UserError(
            f"The classes of {records.path} differ from the model's. Only in the records: "
            f"{', '.join(extra) or 'none'}. Only in the model: {', '.join(lacking) or 'none'}."
        )
    if lacking:
        print(
            f"The source does not name these classes, so they are not scored: {', '.join(lacking)}"
        )


def _in_model_order(examples: Examples, records: Records, model: StoredModel) -> Examples:
    if records.classes == model.classes:
        return examples
    columns = np.array([model.classes.index(name) for name in records.classes])
    states = np.full((len(examples), len(model.classes)), UNKNOWN, np.int8)
    states[:, columns] = examples.states
    boxes = [
        np.column_stack([columns[each[:, 0].astype(int)], each[:, 1:]]) for each in examples.boxes
    ]
    return dataclasses.replace(examples, states=states, boxes=boxes)


def _overlap(model: StoredModel, examples: Examples, cross_fit: bool) -> str:
    """Says whether the model has met these images before, and aloud if it has."""
    seen, fitted = model.seen, set() if cross_fit else model.fitted
    warnings = []
    if count := sum(digest in seen for digest in examples.digests):
        warnings += [
            f"The weights trained on {count:,} of these images, which inflates the scores."
        ]
    if count := sum(digest in fitted for digest in examples.digests):
        warnings += [f"The thresholds were fitted on {count:,} of these images, which inflates F1."]
    if note := " ".join(warnings):
        print(note)
    return note or "The weights trained on none of these images."
