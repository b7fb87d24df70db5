"""The main job: from a source to an evaluated, exported model."""

import contextlib
import dataclasses
import functools
import time
from collections.abc import Collection
from typing import Any

import numpy as np

from mlcls_tf.data.split_names import VALIDATION, split_names
from mlcls_tf.encoders.features import Features
from mlcls_tf.jobs import run_folder
from mlcls_tf.jobs.config import TrainConfig, model_path
from mlcls_tf.jobs.names_choice import NamesChoice, missing_labels_mode
from mlcls_tf.jobs.preparation import Prepared, prepare
from mlcls_tf.jobs.run_folder import RunFolder
from mlcls_tf.jobs.shipping import Shipping
from mlcls_tf.jobs.timed import Choice, TimedRun
from mlcls_tf.metrics import census
from mlcls_tf.metrics.decision import cross_fitted
from mlcls_tf.metrics.measures import count, label_figures
from mlcls_tf.model.folder import StoredModel, Validation
from mlcls_tf.model.model import Model
from mlcls_tf.model.scorer import shippable_logits
from mlcls_tf.runtime import devices, precision
from mlcls_tf.runtime.cluster import Cluster
from mlcls_tf.runtime.failures import named_failures
from mlcls_tf.runtime.progress import Progress
from mlcls_tf.training import warm_start
from mlcls_tf.training.blending import Learnt
from mlcls_tf.training.journal import Journal
from mlcls_tf.training.teaching import learn
from tfrecords_tools.conversion.job import ensure_records
from tfrecords_tools.reading import Records

_MEMORY_ADVICE = (
    "Free some and run this again, or pass --overwrite with a lower --batch_size or --image_size."
)


def train(
    config: TrainConfig,
    cluster: Cluster | None = None,
    named: Collection[str] = (),
    began: float | None = None,
) -> dict[str, Any]:
    """Converts, trains or resumes, exports and evaluates. On the chief, returns the metrics.

    Args:
        config: The flags.
        cluster: By default, that of TF_CONFIG or of this machine.
        named: Flags that a search must keep although they have their default values.
        began: The time of `time.monotonic` from which a limit counts. By default, now.
    """
    began, cluster = began or time.monotonic(), cluster or Cluster()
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
        where, converting = (run, cluster, progress), time.monotonic()
        timed = TimedRun(config, named, began, *where) if config.time_limit else None
        with cluster.chief_first():
            records = Records(ensure_records(config))
        converted = time.monotonic()

        def train_once(choice: Choice) -> dict[str, Any]:
            seconds = {"convert": converted - converting}
            seconds |= {"search": time.monotonic() - converted} if timed else {}
            ready = prepare(choice.config, records, run, cluster)
            return _train_and_ship(ready, *where, choice, began, seconds)

        return timed.train(records, train_once) if timed else train_once(Choice(config))


def _train_and_ship(
    ready: Prepared,
    run: RunFolder,
    cluster: Cluster,
    progress: Progress,
    choice: Choice,
    began: float,
    seconds: dict[str, float],
) -> dict[str, Any]:
    job, shipping = Training(ready, run, cluster, progress), Shipping(ready, run, cluster, progress)
    job.begin()
    learnt = job.fit(choice)
    stored, model = job.decide(learnt)
    exporting = time.monotonic()
    if cluster.is_chief:
        shipping.store(stored, model, learnt, choice.judges)
    cluster.wait()
    evaluating = time.monotonic()
    metrics = shipping.evaluate(stored, model)
    if cluster.is_chief:
        now = time.monotonic()
        seconds |= learnt.seconds | {"export": evaluating - exporting}
        seconds |= {"evaluate": now - evaluating, "this_command": now - began}
        trials = {"trials": choice.trials} if choice.trials else {}
        shipping.finish(model, metrics, job.facts | {"seconds": seconds} | trials)
        shipping.compare(stored)
    cluster.wait()
    return metrics


class Training:
    """The steps of a run up to its model, in their order."""

    def __init__(
        self, ready: Prepared, run: RunFolder, cluster: Cluster, progress: Progress
    ) -> None:
        self._ready, self._run, self._cluster, self._progress = ready, run, cluster, progress
        self._config, self._plan, self._classes = ready.config, ready.plan, ready.records.classes
        self._recipe = ready.config
        if len(ready.taught_plan.unlabelled):  # Each head's default length follows from its images.
            self._recipe = dataclasses.replace(ready.config, head_epochs=ready.given.head_epochs)
        self._features = Features(
            ready.encoders, ready.taught_plan.examples, ready.config.cache_path, cluster
        )
        how = ready.encoders[0].runtime, ready.config.quantize
        self._devices, self._device_facts = devices.describe(cluster, *how)

    @property
    def facts(self) -> dict[str, Any]:
        """For the run's summary."""
        return {"features_computed": self._features.computed, **self._device_facts}

    def begin(self) -> None:
        """Checks that the workers agree, claims the folder, and says what will be trained."""
        ready, run, plan, cluster = self._ready, self._run, self._plan, self._cluster
        identity = run.identity(self._config, plan, self._classes, ready.trunk_digest)
        cluster.require_same("records", identity["data"])
        cluster.require_same("pretrained weights", ready.trunk_digest)
        cluster.require_same("flags", run_folder.flags_digest(self._config))
        if cluster.is_chief:  # Every worker has now read the folder as it was.
            flags = self._recipe
            if ready.given.keeps_names and ready.given.allows_names:
                # Naming the trunk would turn the names off.
                flags = dataclasses.replace(flags, trunk=None)
            run.begin(flags, identity, ready.parent, plan)
        cluster.check_shared(run.identity_file)
        say, sets = self._progress.say, (plan.examples.states, plan.train, plan.validation)
        say(census.describe_labels(self._classes, *sets, plan.families))
        images = f"{len(plan.train):,} images" if len(plan.train) else "the class names"
        say(f"Model: {run.path}\nTraining on {images}. {plan.note}")
        if run.summary.exists():
            say("This run has finished before, so its trained weights are used again.")
        say(ready.size_note)
        say(self._devices)
        if ready.eval_split != VALIDATION:
            scored = sum(ready.records.splits[name] for name in split_names(ready.eval_split))
            self._progress.expect(scored * len(ready.encoders))

    def fit(self, choice: Choice | None = None) -> Learnt:
        """Trains, or resumes. After a search, it spends no time on TensorBoard's validation."""
        choice = choice or Choice(self._config)
        config, parent = self._recipe, self._ready.parent_model
        journal = Journal(
            self._run.checkpoints,
            self._run.logs if self._cluster.is_chief else None,
            self._classes,
            self._progress,
            config.checkpoint_seconds,
            config.profile,
            watches=not choice.trials,
        )
        start = functools.partial(warm_start.copy_head, parent, self._classes) if parent else None
        ready, plan = self._ready, self._ready.taught_plan
        names = NamesChoice(ready, self._run, self._features, self._progress)
        learnt = learn(
            self._features,
            plan,
            config,
            names,
            keep_names=ready.given.keeps_names,
            missing_labels=missing_labels_mode(ready, names.predates_names),
            ruled_out=ready.records.ruled_out(plan.examples),
            journal=journal,
            warm_start=start,
            deadline=choice.deadline,
            mend_by=choice.mend_by,
        )
        self._progress.say(learnt.describe_unlabelled(plan))
        self._progress.say(learnt.describe_names(self._classes))
        states = plan.examples.states[plan.train]
        self._progress.say(learnt.describe_unlimited(self._classes, states))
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


def choose_output(logits: dict[str, np.ndarray], states: np.ndarray, fusion: str) -> str:
    """`cnn_rnn` if it is asked for, or has the higher cross-fitted annotation F1; else `cnn`."""
    if "cnn_rnn" not in logits or fusion == "always":
        return list(logits)[-1]
    labels = {name: cross_fitted(values, states)[1] for name, values in logits.items()}
    return max(
        labels, key=lambda name: float(label_figures(count(labels[name], states))["annotation_f1"])
    )
