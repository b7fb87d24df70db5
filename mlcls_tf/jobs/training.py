"""The main job: from a source to an evaluated, exported model."""

import contextlib
import csv
import json
import time
from pathlib import Path
from typing import Any

import keras
import numpy as np

from mlcls_tf.data.splits import VALIDATION, Plan, default_eval_split, plan_splits
from mlcls_tf.encoders import pretrained
from mlcls_tf.jobs import evaluation
from mlcls_tf.jobs.config import OperatingPoint, TrainConfig, model_path, split_names
from mlcls_tf.jobs.run_folder import RunFolder
from mlcls_tf.metrics.decision import Decision
from mlcls_tf.metrics.measures import mean_ap
from mlcls_tf.metrics.results import describe
from mlcls_tf.model.architecture import Architecture
from mlcls_tf.model.model_folder import StoredModel, Validation
from mlcls_tf.model.network import Network
from mlcls_tf.model.scorer import Scorer
from mlcls_tf.runtime.cluster import Cluster
from mlcls_tf.runtime.failures import named_failures
from mlcls_tf.runtime.precision import choose_runtime
from mlcls_tf.serving import saved_model
from mlcls_tf.training import objectives, warm_start
from mlcls_tf.training.stages import Stages
from mlcls_tf.training.summaries import Log
from mlcls_tf.training.validation import choose_output, fit_and_validate
from tfrecords_tools.base import files, text
from tfrecords_tools.base.cli import path_of
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.conversion.job import ensure_records
from tfrecords_tools.reading import Records
from tfrecords_tools.records.states import PRESENT

_MEMORY_ADVICE = (
    "Free some and run this again, or pass --overwrite with a lower --batch_size or --image_size."
)


def train(config: TrainConfig, cluster: Cluster | None = None) -> dict[str, Any]:
    """Converts, trains or resumes, exports and evaluates. On the chief, returns the metrics."""
    cluster = cluster or Cluster()
    run = RunFolder(model_path(config.model_dir))
    if cluster.is_chief:
        run.check_is_ours(config)
    with cluster.chief_locks(run.path), named_failures(cluster, _MEMORY_ADVICE):
        try:
            return _train(config, cluster, run)
        except BaseException:
            run.abandon()
            raise


def _train(config: TrainConfig, cluster: Cluster, run: RunFolder) -> dict[str, Any]:
    began = time.monotonic()
    with cluster.chief_first():
        records = Records(ensure_records(config))
    seconds = {"convert": time.monotonic() - began}
    classes = records.classes
    config = config.resolved(
        sum(records.splits.get(name, 0) for name in split_names(config.train_split)) or 1
    )
    parent, plan = _parent_and_plan(config, records, run)
    seen = parent.seen if parent else set()
    eval_split = _eval_split(config, records)
    network = _first_network(config, plan, parent, cluster)
    objectives.freeze_blocks(network, config.frozen_blocks)  # Refuses before anything is replaced.
    cluster.wait()  # Every worker has read the folder as it was.
    if cluster.is_chief:
        run.begin(config, run.identity(config, plan, classes), parent)
        _write_splits(run.splits, plan)
        print(f"Model: {run.path}\nTraining on {len(plan.train):,} images. {plan.note}", flush=True)
    cluster.check_shared(run.identity_file)
    parent = StoredModel.open(run.initial) if parent else None

    stages = Stages(config, network, plan, classes, cluster, run)
    scores = fit_and_validate(
        stages,
        network,
        plan,
        (lambda: warm_start.copy_top(parent, network, classes)) if parent else None,
    )
    states, logits = plan.examples.states[plan.validation], Scorer.model_logits(scores)
    model = StoredModel(
        run.path,
        classes,
        network.architecture,
        {name: Decision.fit(values, states) for name, values in logits.items()},
        choose_output(logits, states, config.fusion),
        frozen_trunk=not config.epochs and (parent is None or parent.frozen_trunk),
        validation=Validation(plan.splits, plan.examples.fingerprint(), plan.split, plan.note),
        records_dir=str(records.path.resolve()),
        cache_dir=str(config.cache_path.resolve()),
    )
    seconds |= stages.seconds
    if cluster.is_chief:
        exporting = time.monotonic()
        seen |= {plan.examples.digests[row] for row in plan.train}
        history = {"rows": plan.validation, "states": states, "seen": np.array(sorted(seen), "S")}
        history["fitted"] = np.array([plan.examples.digests[row] for row in plan.validation], "S")
        if not model.is_written(network):
            run.withdraw_results()
        model.write(network, scores | history)
        _log_validation(run, config, model, logits[model.output], states)
        saved_model.write(model, model.decision(OperatingPoint()), run.path / "saved_model")
        seconds["export"] = time.monotonic() - exporting
    cluster.wait()

    evaluating = time.monotonic()
    metrics = evaluation.evaluate_split(
        model, network, records, eval_split, cluster, config.cache_path
    )
    if cluster.is_chief:
        now = time.monotonic()
        summary = {
            "train_images": len(plan.train),
            "validation_images": len(plan.validation),
            "validation": plan.note,
            "features_computed": stages.features_computed,
            "output": model.output,
            "precision": network.runtime.policy,
            "replicas": cluster.strategy.num_replicas_in_sync,
            "seconds": seconds | {"evaluate": now - evaluating, "this_command": now - began},
        }
        files.write_text(run.summary, json.dumps(summary, indent=2) + "\n")
        print(f"\nOn {eval_split}: {describe(metrics)}\n")
        print(f"Report:      {run.path / 'eval' / eval_split / 'report.html'}")
        print(f"SavedModel:  {run.path / 'saved_model'}\nTensorBoard: {run.logs}", flush=True)
    cluster.wait()
    return metrics


def _parent_and_plan(
    config: TrainConfig, records: Records, run: RunFolder
) -> tuple[StoredModel | None, Plan]:
    """A run that goes on keeps the warm start that it began with; a new one reads --init_from."""
    if not config.init_from:
        return None, plan_splits(config, records)

    def start_from(model_dir: Path) -> tuple[StoredModel, Plan]:
        parent = StoredModel.open(model_dir)
        return parent, plan_splits(config, records, parent.seen, not parent.frozen_trunk)

    if run.started_from(config.init_from):
        parent, plan = start_from(run.initial)
        may_replace = config.overwrite or not run.has_work()
        if not (may_replace and run.differences(run.identity(config, plan, records.classes))):
            return parent, plan
    return start_from(path_of(config.init_from))


def _eval_split(config: TrainConfig, records: Records) -> str:
    """The split to score at the end, checked now, before hours are spent."""
    trained = split_names(config.train_split)
    split = config.eval_split or default_eval_split(records, trained)
    if split != VALIDATION:
        records.examples(split)
        if set(split_names(split)) & set(trained):
            raise UserError(
                f"--eval_split={split} is trained on, so its score would mean nothing. Pass "
                "--eval_split=val for the validation data."
            )
    return split


def _first_network(
    config: TrainConfig, plan: Plan, parent: StoredModel | None, cluster: Cluster
) -> Network:
    """The network with its pretrained or inherited trunk, and seeded weights above that."""
    assert config.image_size, "The config is resolved."
    present = plan.examples.states[plan.train] == PRESENT
    if config.class_loss == "softmax" and present.shape[1] == 1:
        raise UserError("--class_loss=softmax learns nothing with one class. Use sigmoid.")
    architecture = Architecture(
        config.trunk,
        config.image_size,
        present.shape[1],
        config.output_stride,
        map_size=config.map_size,
        context=config.context,
        dropout=config.dropout,
        exclusive=config.class_loss == "softmax",
        annotator_width=config.annotator_width if config.annotator_epochs else 0,
        max_labels=int(present.sum(axis=1).max()),
        trunk_name=config.trunk,
        second_size=config.second_size,
        second_mirrored=bool(config.second_size) and config.flips,
    )
    if parent:
        architecture = warm_start.architecture_like(parent, architecture)
    else:
        architecture, initialise = pretrained.resolve(architecture, config.vgg_weights)
    keras.utils.set_random_seed(config.seed)
    with cluster.strategy.scope():
        network = Network(
            architecture, choose_runtime(config.precision, architecture.trunk != "light_cnn")
        )
    if parent:
        warm_start.copy_trunk(parent, network)
    else:
        initialise(network)
        if not config.epochs:
            network.round_trunk()
    return network


def _write_splits(path: Path, plan: Plan) -> None:
    uses = dict.fromkeys(plan.train.tolist(), "train") | dict.fromkeys(
        plan.validation.tolist(), VALIDATION
    )
    for fold, rows in enumerate(plan.folds, start=1):
        uses |= dict.fromkeys(rows.tolist(), f"fold{fold}")
    with files.replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        table = [(text.csv_cell(plan.examples.ids[row]), uses[row]) for row in sorted(uses)]
        csv.writer(file, lineterminator="\n").writerows([("image", "split"), *table])


def _log_validation(
    run: RunFolder, config: TrainConfig, model: StoredModel, logits: np.ndarray, states: np.ndarray
) -> None:
    files.remove(run.logs / "validation")
    with contextlib.closing(Log(run.logs / "validation")) as log:
        log.hyperparameters(vars(config))
        log.scalars(0, {"validation/map": mean_ap(logits, states)})
        log.precision_recall(model.classes, model.decisions[model.output].scores(logits), states)
