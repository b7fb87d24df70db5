"""Runs the head, whole-network and annotator stages in turn."""

import collections
import contextlib
import functools
import hashlib
import time

import numpy as np

from mlcls_tf.data import cached
from mlcls_tf.data.splits import Plan
from mlcls_tf.encoders.feature_cache import FeatureCache
from mlcls_tf.jobs.config import SCRATCH_TRUNK, TrainConfig
from mlcls_tf.jobs.run_folder import RunFolder
from mlcls_tf.model.network import Network
from mlcls_tf.model.scorer import Scorer
from mlcls_tf.runtime.cluster import Cluster
from mlcls_tf.training import objectives
from mlcls_tf.training.checkpoints import Checkpoints
from mlcls_tf.training.loop import Loop, Objective, Schedule
from mlcls_tf.training.monitor import monitor
from mlcls_tf.training.optimizers import Optimization
from mlcls_tf.training.summaries import Log
from tfrecords_tools.base import files
from tfrecords_tools.records.states import ABSENT, PRESENT

_ANNOTATOR_RATE = 1e-3
_MOMENT_IMAGES = 256


class Stages:
    """Fits a network to rows of a plan: once for each fold, and once for the final weights.

    Attributes:
        seconds: The time of each stage; a training stage's includes the runs that it resumes.
        features_computed: How many views were not in the cache.
        cache: The trunk's features, if they are all that the trained network's scores need.
        scorer: Scores the plan's examples with the trained network.
    """

    def __init__(
        self,
        config: TrainConfig,
        network: Network,
        plan: Plan,
        classes: tuple[str, ...],
        cluster: Cluster,
        run: RunFolder,
    ) -> None:
        self._config, self._network, self._plan = config, network, plan
        self._classes, self._cluster, self._run = classes, cluster, run
        self.seconds: dict[str, float] = collections.defaultdict(float)
        self.features_computed = 0
        self._loops: dict[str, tuple[Loop, int, Scorer | None]] = {}
        objectives.freeze_blocks(network, config.frozen_blocks)

        cache = FeatureCache(config.cache_path, network) if config.head_epochs else None
        self.cache = None if config.epochs or config.second_size else cache
        self.scorer = self._first_scorer = Scorer(network, cluster, plan.examples, self.cache)
        if cache:
            began = time.monotonic()
            for rows, views in ((plan.train, 1 + config.cached_flips), (plan.validation, 1)):
                part = plan.examples.subset(rows)
                self.features_computed += cache.fill(part, views, cluster, "features")
            self.seconds["features"] = time.monotonic() - began
            if not self.cache:
                self._first_scorer = Scorer(network, cluster, plan.examples, cache)
            objective = objectives.head(config, network, plan, cache)
            rate = config.head_learning_rate
            self._add("head", config.head_epochs, objective, rate, self._first_scorer)
        if config.epochs:
            objective = objectives.whole(config, network, plan)
            self._add("network", config.epochs, objective, config.learning_rate, self.scorer)
        if network.annotator:
            depth = network.top.output["embedding"].shape[1]
            self._embeddings = np.zeros((len(plan.examples), depth), np.float32)
            sequences = cached.label_sequences(plan.examples.states, plan.train)
            objective = objectives.annotator(network.annotator, self._embeddings, sequences)
            self._add("annotator", config.annotator_epochs, objective, _ANNOTATOR_RATE, None)

    def adapt(self, rows: np.ndarray, neck: bool = True) -> None:
        """Sets the weights of the head, and `neck`, that follow from the images without descent."""
        layers = {layer.name: layer for layer in self._network.top.layers}
        states = self._plan.examples.states[rows]
        layers["classification"].adapt((states == PRESENT).sum(0), (states == ABSENT).sum(0))
        if neck and "standardise" in layers:
            sample = np.random.default_rng(0).permutation(rows)[:_MOMENT_IMAGES]
            moments = self._first_scorer.moments(sample)
            layers["standardise"].adapt(**{name: each.mean(0) for name, each in moments.items()})

    def fit(self, rows: np.ndarray, fold: int | None = None) -> None:
        """Trains the network, from the weights that it has, or restores what was trained before."""
        config, lineage = self._config, hashlib.sha256(rows.tobytes())
        for stage, (loop, epochs, scorer) in self._loops.items():
            name = stage if fold is None else f"fold{fold}_{stage}"
            if stage == "annotator":
                self._embeddings[rows] = self.scorer.embeddings(rows)["embedding"]
                lineage.update(str(config.second_size or "").encode())
            # A stage starts afresh if its images change, or an earlier stage has gone on.
            checkpoints = Checkpoints(self._run.checkpoints / name, lineage.hexdigest()[:8])
            lineage.update(f"{stage} {epochs}".encode())
            schedule = Schedule(rows, epochs, config.batch_size, config.seed)
            folder = self._run.logs / name if self._cluster.is_chief else None
            if folder and not checkpoints.exist():
                files.remove(folder)  # Its curves are those of weights that are gone.
            with contextlib.closing(Log(folder, config.profile)) as log:
                watch = None
                if scorer and fold is None:
                    watch = functools.partial(
                        monitor, scorer, self._plan, self._classes, log, epochs
                    )
                seconds = loop.run(
                    name, schedule, checkpoints, config.checkpoint_seconds, log, watch
                )
            self.seconds[stage if fold is None else "folds"] += seconds

    def _add(
        self,
        stage: str,
        epochs: int | None,
        objective: Objective,
        rate: float | None,
        scorer: Scorer | None,
    ) -> None:
        assert epochs and rate, "The config is resolved."
        config, network = self._config, self._network
        is_fine_tuning = stage == "network" and config.trunk != SCRATCH_TRUNK
        optimization = Optimization(
            "adamw" if stage == "annotator" else config.optimizer,
            rate,
            config.weight_decay,
            boosted=network.class_weights if is_fine_tuning else (),
            scale_loss=stage != "annotator" and network.runtime.policy == "mixed_float16",
        )
        self._loops[stage] = (
            Loop(self._cluster, objective, optimization, config.seed),
            epochs,
            scorer,
        )
