"""Evaluates a trained model on a split of some records."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from mlcls_tf.config import EvaluateConfig, model_path, split_names
from mlcls_tf.data.feature_cache import FeatureCache
from mlcls_tf.evaluation.results import Scored, describe, write_results
from mlcls_tf.evaluation.scorer import Scorer
from mlcls_tf.models.network import Network
from mlcls_tf.serving.model_folder import StoredModel
from mlcls_tf.training.cluster import Cluster
from mlcls_tf.training.splits import VALIDATION, default_eval_split
from tfrecords_tools.annotated import UNKNOWN
from tfrecords_tools.conversion import ensure_records
from tfrecords_tools.errors import UserError
from tfrecords_tools.images import open_upright
from tfrecords_tools.reading import Examples, Records


def evaluate(config: EvaluateConfig) -> dict[str, Any]:
    """Scores the split that the flags name, prints its figures and returns them."""
    model, cluster = StoredModel.open(model_path(config.model_dir)), Cluster()
    if not (config.source or config.records_dir or config.format):
        config = dataclasses.replace(config, records_dir=model.records_dir)
    if not config.cache_dir and Path(model.cache_dir).is_dir():
        config = dataclasses.replace(config, cache_dir=model.cache_dir)
    with cluster.chief_locks(model.model_dir):
        with cluster.chief_first():
            records = Records(ensure_records(config))
        _check_classes(model, records, may_lack=bool(config.source))
        split = config.split or default_eval_split(records)
        if not config.split and split not in records.splits and not _own_validation(model, records):
            split = "+".join(records.splits)
        with cluster.strategy.scope():
            network = model.network()
        metrics = evaluate_split(model, network, records, split, cluster, config.cache_path)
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
    stored = (
        _own_validation(model, records) if split in (VALIDATION, model.validation.split) else None
    )
    is_ours = stored is not None and model.validation.split != split
    examples = (
        stored if stored and is_ours else _in_model_order(records.examples(split), records, model)
    )

    cache = FeatureCache(cache_dir, network) if model.frozen_trunk else None
    if cache:
        cache.fill(examples, 1, cluster, f"{split} features")
    scorer = Scorer(network, cluster, examples, cache)
    if is_ours:
        scores, note = model.history, model.validation.note
    else:
        scores, note = scorer.scores(np.arange(len(examples)), split), _overlap(model, examples)
    if not cluster.is_chief:
        return {}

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
    return write_results(
        model.model_dir / "eval" / split,
        scored,
        model.decisions,
        model.output,
        cross_fit=stored is not None,
        note=note,
        picture=lambda row: open_upright(examples.image(row), 640),
        maps=scorer.maps,
    )


def _own_validation(model: StoredModel, records: Records) -> Examples | None:
    """The images that fitted the model's thresholds, if these are the records that it trained on."""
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


def _overlap(model: StoredModel, examples: Examples) -> str:
    seen = model.seen
    if count := sum(digest in seen for digest in examples.digests):
        note = f"The weights trained on {count:,} of these images, which inflates the scores."
        print(note)
        return note
    return "The weights trained on none of these images."
