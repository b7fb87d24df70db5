"""The three stages of training, in turn: the head alone, the whole network and the annotator."""

import collections
import dataclasses
import functools
import hashlib
import time
from typing import NamedTuple

import numpy as np

from mlcls_tf.data import cached
from mlcls_tf.data.splits import Plan
from mlcls_tf.encoders.features import Features
from mlcls_tf.heads.head import Head
from mlcls_tf.model.scorer import HEAD_PASS, Scorer
from mlcls_tf.training import losses, objectives
from mlcls_tf.training.journal import Journal
from mlcls_tf.training.loop import Loop, Objective, Schedule
from mlcls_tf.training.monitor import monitor
from mlcls_tf.training.optimizers import Optimization
from mlcls_tf.training.recipe import Recipe

_ANNOTATOR_RATE = 1e-3
_MOMENT_IMAGES = 256
# What training on one image costs each stage, in `Progress`'s units.
_COSTS = {"head": 2 * HEAD_PASS, "network": 3.0, "annotator": 2 * HEAD_PASS}


class _Stage(NamedTuple):
    loop: Loop
    epochs: int
    scorer: Scorer | None  # For TensorBoard's validation curve and pictures.


def rough_work(plan: Plan, recipe: Recipe) -> float:
    """About what `Stages` will tell the progress line to expect, for a resolved recipe."""
    return len(plan.train) * (1 + recipe.cached_flips) + _training_work(plan, recipe)


def _trained_images(plan: Plan) -> int:
    """How many images the folds' heads and the final one train on, added up."""
    return len(plan.train) * (1 + len(plan.folds)) - sum(map(len, plan.folds))


def _training_work(plan: Plan, recipe: Recipe) -> float:
    epochs = {
        "head": recipe.head_epochs,
        "network": recipe.epochs,
        "annotator": recipe.annotator_epochs,
    }
    return _trained_images(plan) * sum(_COSTS[k] * (each or 0) for k, each in epochs.items())


class Stages:
    """Trains one head on rows of a plan: once for each fold, and once for the final weights.

    Attributes:
        seconds: The time of each stage.
    """

    def __init__(
        self,
        head: Head,
        features: Features,
        plan: Plan,
        recipe: Recipe,
        journal: Journal,
        deadline: float | None,
    ) -> None:
        if plan.chances is not None:  # The objectives read this copy, which `teach` refills.
            plan = dataclasses.replace(plan, chances=plan.chances.astype(np.float32))
        self._head, self._plan, self._recipe = head, plan, recipe
        self._journal, self._deadline, self._cluster = journal, deadline, features.cluster
        self.seconds: dict[str, float] = collections.defaultdict(float)
        self._encoder = features.encoders[0]
        self._encoder.freeze_blocks(recipe.frozen_blocks)
        # The head learns from the first encoder. A trunk that trains makes cached features stale.
        self._learnt_from = features.by([self._encoder.unresized()], bool(recipe.head_epochs))
        self._scored_from = features.by(features.encoders, not recipe.epochs)
        self._first_scorer = self._scorer = Scorer(head, self._scored_from)
        if recipe.epochs or len(features.encoders) > 1:
            self._first_scorer = Scorer(head, self._learnt_from)

        self._stages: dict[str, _Stage] = {}
        if recipe.head_epochs:
            objective = objectives.head(head, self._learnt_from, plan, recipe)
            self._add("head", recipe.head_epochs, objective, self._first_scorer)
        if recipe.epochs:
            objective = objectives.whole(head, self._encoder, plan, recipe)
            scorer = Scorer(head, features.by(self._learnt_from.encoders, cached=False))
            self._add("network", recipe.epochs, objective, scorer)
        if head.annotator:
            depth = head.top.output["embedding"].shape[1]
            self._embeddings = np.zeros((len(plan.examples), depth), np.float32)
            sequences = cached.label_sequences(plan.examples.states, plan.train)
            objective = objectives.annotator(head.annotator, self._embeddings, sequences)
            self._add("annotator", recipe.annotator_epochs, objective, None)

    def extract(self) -> None:
        """Tells the progress line of all the work to come, and fills the cache for it."""
        plan, progress, began = self._plan, self._journal.progress, time.monotonic()
        progress.expect(_training_work(plan, self._recipe))
        annotated = _trained_images(plan) if self._head.annotator else 0
        progress.expect((len(plan.validation) + annotated) * self._scorer.cost)

        both = np.union1d(plan.train, plan.validation)
        needs = [(self._learnt_from, both, False)]
        if self._recipe.cached_flips:
            needs.append((self._learnt_from, plan.train, True))
        if self._scored_from.caches != self._learnt_from.caches:
            needs.append((self._scored_from, both if annotated else plan.validation, False))
        for features, rows, mirrors in needs:
            progress.expect(len(features.caches) * len(rows) * (1 + mirrors))
        for features, rows, mirrors in needs:
            features.extract(rows, progress, mirrors)
        self.seconds["features"] = time.monotonic() - began

    def teach(self, chances: np.ndarray | None) -> None:
        """Replaces the plan's soft targets, if it has any."""
        if self._plan.chances is not None:
            self._plan.chances[:] = chances

    def adapt(self, rows: np.ndarray, neck: bool = True) -> None:
        """Sets the weights that are statistics of the images: class priors, and the `neck`'s."""
        layers = {layer.name: layer for layer in self._head.top.layers}
        layers["classification"].adapt(*losses.class_counts(self._plan, rows))
        if neck and "standardise" in layers:
            sample = np.random.default_rng(0).permutation(rows)[:_MOMENT_IMAGES]
            moments = self._first_scorer.moments(sample)
            layers["standardise"].adapt(**{name: each.mean(0) for name, each in moments.items()})

    def train(self, rows: np.ndarray, held_out: np.ndarray, fold: int | None = None) -> None:
        """Trains on `rows` from the present weights, or restores what was trained before."""
        journal, recipe, lineage = self._journal, self._recipe, hashlib.sha256(rows.tobytes())
        if journal.prefix:  # A run's identity covers the labels as given, and not mended ones.
            lineage.update(self._plan.examples.states[rows].tobytes())
        if self._plan.chances is not None:
            lineage.update(np.nan_to_num(self._plan.chances[rows], nan=-1).round(2).tobytes())
        for stage, (loop, epochs, scorer) in self._stages.items():
            if stage == "annotator":
                advance = journal.progress.task("reading the images", self._scorer.cost)
                self._embeddings[rows] = self._scorer.embeddings(rows, advance)["embedding"]
                sizes = (each.spec.image_size for each in self._scored_from.encoders[1:])
                lineage.update("".join(map(str, sizes)).encode())
            name = stage if fold is None else f"fold{fold}_{stage}"
            label = f"training the {stage}" + (
                f", fold {fold} of {len(self._plan.folds)}" if fold else ""
            )
            # A stage starts afresh if its images change, or an earlier stage has gone on.
            with journal.stage(name, lineage.hexdigest()[:8]) as (checkpoints, log):
                watch = None
                if scorer and journal.checkpoints and journal.watches and fold in (None, 1):
                    shown = (self._plan, held_out, fold is None, journal.classes)
                    watch = functools.partial(monitor, scorer, *shown, log, epochs)
                schedule = Schedule(rows, epochs, recipe.batch_size, recipe.seed)
                seconds = loop.run(
                    schedule, journal, checkpoints, log, label, _COSTS[stage], watch, self._deadline
                )
            self.seconds[stage if fold is None else "folds"] += seconds
            lineage.update(f"{stage} {epochs}".encode())
            if stage == "network":
                self._encoder.round_kernels()

    def score(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """`Scorer.scores` with the present weights."""
        return self._scorer.scores(
            rows, self._journal.progress.task("validating", self._scorer.cost)
        )

    def _add(self, stage: str, epochs: int, objective: Objective, scorer: Scorer | None) -> None:
        recipe, encoder = self._recipe, self._encoder
        rates = {"head": recipe.head_learning_rate, "network": recipe.learning_rate}
        is_fine_tuning = stage == "network" and encoder.spec.facts.pretrained
        optimization = Optimization(
            "adamw" if stage == "annotator" else recipe.optimizer,
            rates.get(stage) or _ANNOTATOR_RATE,
            recipe.weight_decay,
            boosted=self._head.class_weights if is_fine_tuning else (),
            scale_loss=stage != "annotator" and encoder.runtime.policy == "mixed_float16",
        )
        loop = Loop(self._cluster, objective, optimization, recipe.seed)
        self._stages[stage] = _Stage(loop, epochs, scorer)
