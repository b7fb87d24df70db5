"""The main job: from a source to an evaluated, exported model."""

import contextlib
import dataclasses
import functools
import json
import time
from itertools import compress
from typing import Any

import numpy as np

from mlcls_tf.data import near_copies
from mlcls_tf.data.split_names import VALIDATION, split_names
from mlcls_tf.data.splits import leaked
from mlcls_tf.encoders.features import Features
from mlcls_tf.jobs import run_folder
from mlcls_tf.jobs.cache_contents import size_notice
from mlcls_tf.jobs.comparison import against_previous
from mlcls_tf.jobs.config import TrainConfig, model_path
from mlcls_tf.jobs.evaluation import Evaluator
from mlcls_tf.jobs.names_choice import NamesChoice
from mlcls_tf.jobs.preparation import Prepared, prepare
from mlcls_tf.jobs.run_folder import RunFolder
from mlcls_tf.metrics import census
from mlcls_tf.metrics.decision import cross_fitted
from mlcls_tf.metrics.measures import count, label_figures, mean_ap
from mlcls_tf.metrics.operating_point import OperatingPoint
from mlcls_tf.metrics.results import describe
from mlcls_tf.model.folder import StoredModel, Validation, fold_arrays
from mlcls_tf.model.model import Model
from mlcls_tf.model.scorer import shippable_logits
from mlcls_tf.runtime import devices, precision
from mlcls_tf.runtime.cluster import Cluster
from mlcls_tf.runtime.failures import named_failures
from mlcls_tf.runtime.progress import Progress
from mlcls_tf.serving import earlier_exports, saved_model
from mlcls_tf.training import warm_start
from mlcls_tf.training.blending import Learnt
from mlcls_tf.training.journal import Journal
from mlcls_tf.training.summaries import Log
from mlcls_tf.training.teaching import learn
from tfrecords_tools.base import files
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.conversion.job import ensure_records
from tfrecords_tools.reading import Records
from tfrecords_tools.records.states import UNKNOWN

_MEMORY_ADVICE = (
    "Free some and run this again, or pass --overwrite with a lower --batch_size or --image_size."
)


def train(config: TrainConfig, cluster: Cluster | None = None) -> dict[str, Any]:
    """Converts, trains or resumes, exports and evaluates. On the chief, returns the metrics."""
    cluster, began = cluster or Cluster(), time.monotonic()
    run = RunFolder(model_path(config.model_dir))
    if cluster.is_chief:
        run.check_is_ours(config)
    with (
        cluster.chief_locks(run.path),
        named_failures(cluster, _MEMORY_ADVICE),
        precision.without_tf32(config.precision),
        contextlib.closing(Progress(show=cluster.is_chief)) as progress,
        run.abandoning_on_failure(),
    ):
        with cluster.chief_first():
            records = Records(ensure_records(config))
        seconds = {"convert": time.monotonic() - began}
        job = Training(prepare(config, records, run, cluster), run, cluster, progress)
        job.begin()
        learnt = job.fit()
        stored, model = job.decide(learnt)
        exporting = time.monotonic()
        if cluster.is_chief:
            job.store(stored, model, learnt)
        cluster.wait()
        evaluating = time.monotonic()
        metrics = job.evaluate(stored, model)
        if cluster.is_chief:
            now = time.monotonic()
            seconds |= learnt.seconds | {"export": evaluating - exporting}
            seconds |= {"evaluate": now - evaluating, "this_command": now - began}
            job.finish(model, metrics, seconds)
            job.compare(stored)
        cluster.wait()
    return metrics


class Training:
    """The steps of a run, in their order."""

    def __init__(
        self, ready: Prepared, run: RunFolder, cluster: Cluster, progress: Progress
    ) -> None:
        self._ready, self._run, self._cluster, self._progress = ready, run, cluster, progress
        self._config, self._plan, self._classes = ready.config, ready.plan, ready.records.classes
        self._features = Features(
            ready.encoders, ready.taught_plan.examples, ready.config.cache_path, cluster
        )
        self._devices, self._device_facts = devices.describe(cluster, ready.encoders[0].runtime)

    def begin(self) -> None:
        """Checks that the workers agree, claims the folder, and says what will be trained."""
        ready, run, plan, cluster = self._ready, self._run, self._plan, self._cluster
        identity = run.identity(self._config, plan, self._classes, ready.trunk_digest)
        cluster.require_same("records", identity["data"])
        cluster.require_same("pretrained weights", ready.trunk_digest)
        cluster.require_same("flags", run_folder.flags_digest(self._config))
        if cluster.is_chief:  # Every worker has now read the folder as it was.
            flags = self._config
            if ready.given.keeps_names and ready.given.allows_names:
                flags = dataclasses.replace(
                    flags, trunk=None
                )  # Naming it would turn the names off.
            run.begin(flags, identity, ready.parent, plan)
        cluster.check_shared(run.identity_file)
        say, sets = self._progress.say, (plan.examples.states, plan.train, plan.validation)
        say(census.describe_labels(self._classes, *sets, plan.families))
        images = f"{len(plan.train):,} images" if len(plan.train) else "the class names"
        say(f"Model: {run.path}\nTraining on {images}. {plan.note}")
        say(self._devices)
        if ready.eval_split != VALIDATION:
            scored = sum(ready.records.splits[name] for name in split_names(ready.eval_split))
            self._progress.expect(scored * len(ready.encoders))

    def fit(self) -> Learnt:
        config, parent = self._config, self._ready.parent_model
        journal = Journal(
            self._run.checkpoints,
            self._run.logs if self._cluster.is_chief else None,
            self._classes,
            self._progress,
            config.checkpoint_seconds,
            config.profile,
        )
        start = functools.partial(warm_start.copy_head, parent, self._classes) if parent else None
        ready, plan = self._ready, self._ready.taught_plan
        if len(plan.unlabelled):  # Each head's default length then follows from its own images.
            config = dataclasses.replace(config, head_epochs=ready.given.head_epochs)
        names, mode = (
            NamesChoice(ready, self._run, self._features, self._progress),
            config.missing_labels,
        )
        is_settled = ready.records.explicit_absence or config.class_loss == "softmax"
        if mode == "auto" and (is_settled or names.predates_names):
            mode = "absent"
        learnt = learn(
            self._features,
            plan,
            config,
            names,
            keep_names=ready.given.keeps_names,
            missing_labels=mode,
            journal=journal,
            warm_start=start,
        )
        self._progress.say(learnt.describe_unlabelled(plan))
        self._progress.say(learnt.describe_names(self._classes))
        self._progress.say(learnt.describe_groups(self._classes))
        return learnt

    def decide(self, learnt: Learnt) -> tuple[StoredModel, Model]:
        """Chooses which logits to ship, and describes the model."""
        config, plan, parent = self._config, self._plan, self._ready.parent
        states, logits = plan.examples.states[plan.validation], shippable_logits(learnt.held_out)
        output = choose_output(logits, states, config.fusion)
        encoders, decisions = learnt.encoders, learnt.decisions
        stored = StoredModel(
            self._run.path,
            self._classes,
            tuple(encoder.spec for encoder in encoders),
            learnt.head.spec,
            decisions,
            output,
            frozen_trunk=not config.epochs and (parent is None or parent.frozen_trunk),
            validation=Validation(plan.splits, plan.examples.fingerprint(), plan.split, plan.note),
            records_dir=str(self._ready.records.path.resolve()),
            cache_dir=str(config.cache_path.resolve()),
        )
        return stored, Model(self._classes, encoders, learnt.head, decisions[output], output)

    def store(self, stored: StoredModel, model: Model, learnt: Learnt) -> None:
        """Writes the model, and exports it unless the export that is there still stands for it."""
        run = self._run
        self._progress.name("writing the model")
        if not stored.is_written(model):
            run.retire_results()
        stored.write(model, self._history(learnt))
        files.remove(run.logs / "validation")
        with contextlib.closing(Log(run.logs / "validation")) as log:
            logits, states = stored.history[model.output], stored.history["states"]
            log.hyperparameters(vars(self._config))
            log.scalars(0, {"validation/map": mean_ap(logits, states)})
            log.precision_recall(self._classes, model.decision.scores(logits), states)
        if not saved_model.exists(run.saved_model):
            saved_model.write(stored, self._earlier_point(stored), run.saved_model)

    def evaluate(self, stored: StoredModel, model: Model) -> dict[str, Any]:
        """Reports on the validation data, whose labels may be corrected, and on --eval_split."""
        ready, cache = self._ready, self._config.cache_path
        evaluator = Evaluator(stored, model, ready.records, cache, self._cluster, self._progress)
        metrics = evaluator.run(VALIDATION, VALIDATION, self._plan.examples)
        if ready.eval_split != VALIDATION:
            metrics = evaluator.run(ready.eval_split, ready.eval_split, self._plan.examples, True)
        return metrics

    def finish(self, model: Model, metrics: dict[str, Any], seconds: dict[str, float]) -> None:
        """Marks the run as finished, and says how good the model is and where its files are."""
        run, plan, split = self._run, self._plan, self._ready.eval_split
        summary = {
            "train_images": len(plan.train),
            "validation_images": len(plan.validation),
            "validation": plan.note,
            "evaluation": split,
            "features_computed": self._features.computed,
            "output": model.output,
            "names": bool(model.head.spec.texts),
            **self._device_facts,
            "seconds": seconds,
        }
        files.write_text(run.summary, json.dumps(summary, indent=2) + "\n")
        self._progress.close()
        places = {
            "Report": run.evaluations / split / "report.html",
            "Labels to check": run.evaluations / VALIDATION / "doubts.csv",
            "SavedModel": run.saved_model,
            "Previous model": run.previous,
            "TensorBoard": run.logs,
        }
        lines = [f"{name + ':':17}{path}" for name, path in places.items() if path.exists()]
        self._progress.say("\n".join(["", describe(metrics), "", *lines]))
        self._progress.say(size_notice() or "")

    def compare(self, stored: StoredModel) -> None:
        """After a retraining, says whether the model is better than the one that it replaced."""
        if (previous := self._run.previous).exists():
            data = self._ready.records, self._plan, self._config.cache_path
            self._progress.say(against_previous(previous, stored, *data))

    def _history(self, learnt: Learnt) -> dict[str, np.ndarray]:
        """What later commands need to know of the training; see `StoredModel.history`."""
        plan, parent = self._plan, self._ready.parent_seen
        trained = self._features.examples.subset(learnt.trained)
        seen = parent.plus(trained, near_copies.signatures(trained, self._config.cache_path))
        is_labelled = (plan.examples.states[plan.validation] != UNKNOWN).any()
        earlier = self._ready.parent.unlabelled if self._ready.parent else set()
        unlabelled = earlier - set(trained.digests)
        unlabelled.update(compress(trained.digests, (trained.states == UNKNOWN).all(axis=1)))
        return {
            **learnt.held_out,
            **seen.to_arrays(),
            **fold_arrays(plan.validation, plan.folds, learnt.fold_weights),
            "unlabelled": np.array(sorted(unlabelled), "S"),
            "rows": plan.validation,
            "leaked": leaked(plan, self._config.cache_path),
            "states": plan.examples.states[plan.validation],
            "fitted": np.array(
                [plan.examples.digests[row] for row in plan.validation if is_labelled], "S"
            ),
            **({} if learnt.chances is None else {"chances": learnt.chances}),
        }

    def _earlier_point(self, stored: StoredModel) -> OperatingPoint:
        """The operating point at which the user exported the model that this one replaces."""
        point = earlier_exports.exported_point(self._run.previous / self._run.saved_model.name)
        for name, value in point.given().items():
            try:
                stored.decision(point)
            except UserError as error:
                self._progress.say(f"The SavedModel has the fitted thresholds again: {error}")
                return OperatingPoint()
            self._progress.say(f"The SavedModel keeps --{name}={value}, as the previous one had.")
        return point


def choose_output(logits: dict[str, np.ndarray], states: np.ndarray, fusion: str) -> str:
    """`cnn_rnn` if it is asked for, or has the higher cross-fitted annotation F1; else `cnn`."""
    if "cnn_rnn" not in logits or fusion == "always":
        return list(logits)[-1]
    labels = {name: cross_fitted(values, states)[1] for name, values in logits.items()}
    return max(
        labels, key=lambda name: float(label_figures(count(labels[name], states))["annotation_f1"])
    )
