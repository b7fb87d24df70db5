"""Runs a search's candidates on a run's training images: the `Bench` of `search.candidates`."""

import contextlib
import dataclasses
import functools
import gc
import math
import tempfile
import time
from collections.abc import Collection
from pathlib import Path

import numpy as np
import tensorflow as tf

from mlcls_tf.data.split_names import VALIDATION, split_names
from mlcls_tf.data.splits import Plan
from mlcls_tf.encoders import table
from mlcls_tf.encoders.encoder import Encoder
from mlcls_tf.encoders.features import Features
from mlcls_tf.jobs.config import TrainConfig
from mlcls_tf.jobs.names_choice import missing_labels_mode, reason_for_names
from mlcls_tf.jobs.preparation import Prepared, prepare
from mlcls_tf.jobs.run_folder import RunFolder
from mlcls_tf.metrics.missing_labels import has_more_tags, has_one_tag_each
from mlcls_tf.runtime import devices
from mlcls_tf.runtime.cluster import Cluster
from mlcls_tf.runtime.precision import choose_runtime
from mlcls_tf.search import moves
from mlcls_tf.search.costs import Sizes, Timing
from mlcls_tf.search.download import download
from mlcls_tf.search.shape import Flags, Shape, TrunkSize
from mlcls_tf.search.trials import Samples, Stopwatch, blended
from mlcls_tf.training.fit import fit
from mlcls_tf.training.journal import Journal
from mlcls_tf.training.names import read_names
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.images.decoding import open_upright

_NETWORK = ("trunk", "image_size", "tiles", "layers", "context")  # A warm start fixes these.
_PROBE_BATCHES, _PROBE_STEPS = 4, 12


class Bench:
    """`ready` is the run with the user's flags, of which those in `kept` may not change."""

    def __init__(
        self, ready: Prepared, kept: Collection[str], run: RunFolder, cluster: Cluster
    ) -> None:
        self._ready, self._run, self._cluster = ready, run, cluster
        given, plan, records = ready.given, ready.taught_plan, ready.records
        self._images = sum(records.splits[name] for name in split_names(given.train_split))
        self.samples = Samples(ready.plan)
        self.most_images = 0 if given.init_from else self.samples.most
        needs_names = bool(given.names or given.unlabelled or not len(plan.train))
        self.wants_names = needs_names or bool(given.allows_names and reason_for_names(ready))
        self.kept = {*kept, *(_NETWORK if given.init_from else ())}
        self.kept |= {"names"} if needs_names or not given.allows_names else set()
        # What the defaults made of the data stays, whatever else changes.
        pinned = {name: getattr(ready.config, name) for name in ("image_size", "tiles", "layers")}
        self.first_flags = pinned | {"names": needs_names}

        scored = [] if ready.eval_split == VALIDATION else split_names(ready.eval_split)
        self.sizes = Sizes(
            len(plan.train if plan.split else np.union1d(plan.train, plan.validation))
            * bool(len(plan.train)),
            len(plan.validation) if plan.split else 0,
            sum(records.splits[name] for name in scored),
            len(plan.unlabelled),
            len(records.classes),
            _may_lack_tags(ready),
        )
        self._trunks = moves.OTHER_TRUNKS | {ready.config.trunk: _size_of(ready.encoders[0])}
        self._features = {repr(self._shape(self.first_flags).features): self._by(ready.encoders)}
        self._held_out: dict[str, np.ndarray] = {}
        self._names: np.ndarray | None = None

    def config(self, flags: Flags) -> TrainConfig:
        """The user's flags with these changes, and without a limit."""
        return dataclasses.replace(self._ready.given, time_limit=None, **flags)

    def shape(self, flags: Flags) -> Shape | None:
        with contextlib.suppress(UserError):
            return self._shape(flags)
        return None

    def head_steps(self, flags: Flags, images: int) -> int:
        recipe = self._recipe(flags, pupils := len(self.samples.plan(images).train))
        return (recipe.head_epochs or 0) * math.ceil(pupils / recipe.batch_size)

    def fetch(self, flags: Flags, seconds: float) -> None:
        if flags["names"]:
            download(table.NAMES_MODEL, "tokenizer.json", seconds)
        if "trunk" in flags:
            download(table.repository_of(flags["trunk"]), "config.json", seconds)

    def probe(self, flags: Flags) -> Timing:
        shape, timed = self._shape(flags), flags
        if shape.tiles > 1 and not self._ready.parent:  # One tile tells as much, and sooner.
            timed = flags | {"image_size": shape["image_size"] // shape.tiles, "tiles": 1}
        timing = self._time_few_steps(timed).scaled(self._shape(timed), shape)
        return self._with_cache(self._features_of(flags), shape, timing)

    def trial(
        self, flags: Flags, foreseen: Timing, images: int, seconds: float, with_names: bool
    ) -> tuple[Timing, list[float]]:
        watch, plan, timing = Stopwatch(seconds), self.samples.plan(images), foreseen
        deadline, rows, shape = time.monotonic() + seconds, plan.validation, self._shape(flags)
        key = repr([flags | {"names": None}, images])
        try:
            features = self._features_of(flags)
            if key not in self._held_out:
                recipe = self._recipe(flags, len(plan.train))
                fitted = fit(features, plan, recipe, journal=Journal(progress=watch))
                self._held_out[key] = fitted.held_out["cnn"]
                timing = dataclasses.replace(timing, **watch.speeds)
            logits = self._held_out[key]
            if with_names and flags["names"] and self.config(flags).keeps_names:
                if self._names is None:
                    watch = Stopwatch(deadline - time.monotonic())
                    self._names, timing = self._read_names(features, rows, timing, watch)
                logits = blended(logits, self._names, plan.examples.states[rows])
        except tf.errors.ResourceExhaustedError as error:
            raise UserError("It needs more memory.") from error
        return self._with_cache(features, shape, timing), self.samples.scores(logits, rows)

    def _time_few_steps(self, flags: Flags) -> Timing:
        plan, shape = self._ready.taught_plan, self._shape(flags)
        features = self._features_of(flags)
        batch = devices.inference_batch(8, shape["image_size"] ** 2)
        batch *= self._cluster.strategy.num_replicas_in_sync
        pool = self.samples.plan(self.samples.most).train if self.samples.most else plan.train
        rows = (pool if len(pool) else plan.unlabelled)[: _PROBE_BATCHES * batch]
        size = min(shape["batch_size"], batch) if shape["epochs"] else shape["batch_size"]
        epochs = math.ceil(_PROBE_STEPS / math.ceil(len(rows) / size))
        recipe = dataclasses.replace(
            self._recipe(flags, len(rows)),
            batch_size=size,
            head_epochs=epochs * bool(shape["head_epochs"]),
            epochs=min(shape["epochs"], 1),
        )
        with tempfile.TemporaryDirectory() as folder:
            timed = features
            if shape["head_epochs"] and _uncached(features, rows) < 1:
                timed = Features(features.encoders, plan.examples, Path(folder), self._cluster)
            watch = Stopwatch()
            fit(timed, Plan(plan.examples, rows, rows[:1]), recipe, journal=Journal(progress=watch))
            timing = Timing(watch.overhead, self._reading(rows[:8]), **watch.speeds)
        timing = dataclasses.replace(
            timing,
            features=timing.features or timing.tuning / shape.tuning_passes or timing.reading,
        )
        if flags["names"]:
            timing = self._read_names(features, rows, timing, Stopwatch())[1]
        return timing

    def _shape(self, flags: Flags) -> Shape:
        config, plan = self.config(flags).for_images(self._images), self._ready.plan
        folds = len(plan.folds) if config.folds is None else config.folds
        folds *= not (plan.split or config.epochs)
        return Shape(vars(config) | {"folds": folds}, self._trunks[config.trunk])

    def _recipe(self, flags: Flags, images: int) -> TrainConfig:
        """For a trial on so many images. A longer or shorter head stage stays so in proportion."""
        config = dataclasses.replace(self.config(flags), annotator_epochs=0)
        usual = dataclasses.replace(config, head_epochs=None)
        part, whole = (usual.for_images(n).head_epochs or 0 for n in (images, self._images))
        shape = self._shape(flags)
        head_epochs = math.ceil(shape["head_epochs"] * part / max(whole, 1))
        lengths = {"head_epochs": head_epochs, "epochs": shape.trial_epochs(images)}
        return dataclasses.replace(config, **lengths).for_images(images)

    def _features_of(self, flags: Flags) -> Features:
        """Only the first encoder and the last are kept in memory. Tuning needs one of its own."""
        shape = self._shape(flags)
        if shape["epochs"] or (key := repr(shape.features)) not in self._features:
            self._features = dict(list(self._features.items())[:1])
            gc.collect()
            ready = prepare(self.config(flags), self._ready.records, self._run, self._cluster)
            if shape["epochs"]:
                return self._by(ready.encoders)
            self._features[key] = self._by(ready.encoders)
        return self._features[key]

    def _by(self, encoders: list[Encoder]) -> Features:
        examples, cache = self._ready.taught_plan.examples, self._ready.config.cache_path
        return Features(encoders, examples, cache, self._cluster)

    def _read_names(
        self, features: Features, rows: np.ndarray, timing: Timing, watch: Stopwatch
    ) -> tuple[np.ndarray, Timing]:
        records = self._ready.records
        with self._cluster.strategy.scope():
            runtime = choose_runtime(self._ready.config.precision)
        names = read_names(records.classes, records.descriptions, features, rows, runtime, watch)
        uncached = features.by([names.encoder]).caches[0].count_missing(self._rows) / len(
            self._rows
        )
        speed = watch.speeds.get("features", timing.names)
        return names.logits[rows], dataclasses.replace(timing, names=speed, names_uncached=uncached)

    def _with_cache(self, features: Features, shape: Shape, timing: Timing) -> Timing:
        if not shape["head_epochs"]:
            return timing
        return dataclasses.replace(timing, uncached=_uncached(features, self._rows))

    @functools.cached_property
    def _rows(self) -> np.ndarray:
        return np.arange(len(self._ready.taught_plan.examples))

    def _reading(self, rows: np.ndarray) -> float:
        began = time.monotonic()
        for row in rows:
            open_upright(self._ready.taught_plan.examples.image(row), 640)
        return (time.monotonic() - began) / len(rows)


def _may_lack_tags(ready: Prepared) -> bool:
    mode, plan = missing_labels_mode(ready), ready.plan
    train, validation = (plan.examples.states[rows] for rows in (plan.train, plan.validation))
    if mode != "auto" or not len(train):
        return mode == "unknown"
    return has_one_tag_each(train) or has_more_tags(validation, train)


def _uncached(features: Features, rows: np.ndarray) -> float:
    """The share of the rows that the head's cache lacks."""
    (cache,) = features.by([features.encoders[0].unresized()]).caches
    return cache.count_missing(rows) / len(rows)


def _size_of(encoder: Encoder) -> TrunkSize:
    names = {"blocks": "num_layers", "width": "hidden_dim", "patch": "patch_size"}
    settings = encoder.spec.settings
    sizes = {ours: settings[name] for ours, name in names.items() if name in settings}
    return TrunkSize(**sizes, is_divisible=encoder.spec.facts.divisible)
