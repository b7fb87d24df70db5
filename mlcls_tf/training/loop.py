"""The one training loop, for every stage and any number of replicas.

Keras's `fit` is not used: it fails on several workers, and on several devices an uneven batch
changes its update.
"""

import contextlib
import dataclasses
import functools
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from mlcls_tf.data.inference import Loader, Tensors
from mlcls_tf.runtime.cluster import Cluster
from mlcls_tf.runtime.signals import deferred_signals
from mlcls_tf.training.checkpoints import Checkpoints, Position
from mlcls_tf.training.journal import Journal
from mlcls_tf.training.optimizers import Optimization
from mlcls_tf.training.summaries import Log
from tfrecords_tools.base.errors import UserError

_LOG_STEPS = 10  # Losses are fetched this often, and not in every step, which would stall a GPU.


@dataclasses.dataclass(frozen=True)
class Objective:
    """What a stage trains.

    Attributes:
        layer: Its `variables` train, and its other weights are checkpointed with them.
        variables: The weights that get gradients.
        load: Makes a batch from (example, draw) keys.
        losses: From a batch to terms [N], one of them the `total` that is minimised.
    """

    layer: keras.layers.Layer
    variables: Sequence[keras.Variable]
    load: Loader
    losses: Callable[[Tensors], Tensors]


@dataclasses.dataclass(frozen=True, eq=False)
class Schedule:
    """Which examples each step sees. That depends on the step alone, so a run can resume."""

    rows: np.ndarray
    epochs: int
    batch_size: int
    seed: int

    @property
    def epoch_steps(self) -> int:
        return -(-len(self.rows) // self.batch_size)

    @property
    def steps(self) -> int:
        return self.epochs * self.epoch_steps

    def batch_at(self, step: int) -> np.ndarray:
        """Keys [N, 2]. An epoch's batches differ by one image at most, so none is tiny."""
        epoch, index = divmod(step, self.epoch_steps)
        start, stop = (len(self.rows) * at // self.epoch_steps for at in (index, index + 1))
        rows = self.rows[_order(self.seed, epoch, len(self.rows))[start:stop]]
        return np.column_stack([rows, rows + epoch]).astype(np.int64)


@functools.lru_cache(maxsize=4)
def _order(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(count)


class Loop:
    """Trains an objective. The step is traced once, however many times `run` is called."""

    def __init__(
        self, cluster: Cluster, objective: Objective, optimization: Optimization, seed: int
    ) -> None:
        self._cluster, self._objective, self._optimization = cluster, objective, optimization
        self._seed = seed
        with cluster.strategy.scope():
            self._optimizer = optimization.build(objective.variables)
        self._fresh = [each.numpy() for each in self._optimizer.variables]
        moving = [each for each in objective.layer.weights if each.name.startswith("moving_")]
        self._state = [*objective.variables, *moving, *self._optimizer.variables]
        self._seeds = [each for each in objective.layer.variables if "seed_generator" in each.name]
        self._step = tf.function(self._distributed_step, autograph=False)

    def run(
        self,
        schedule: Schedule,
        journal: Journal,
        checkpoints: Checkpoints | None = None,
        log: Log | None = None,
        label: str = "training",
        cost: float = 1.0,
        after_epoch: Callable[[int, int], None] | None = None,
        deadline: float | None = None,
    ) -> float:
        """Trains from the newest checkpoint to the schedule's end, and returns its seconds.

        Args:
            schedule: The batches.
            journal: Has the progress line, and the time between checkpoints.
            checkpoints: With these, SIGTERM and Ctrl-C save before they end the process.
            log: Gets the losses.
            label: What the stage is doing, in words.
            cost: The work of one image, in the progress line's units.
            after_epoch: Called with the numbers of epochs and steps that are done.
            deadline: A time of `time.monotonic`, past which this raises `TimeoutError`.
        """
        cluster, progress, log = self._cluster, journal.progress, log or Log(None)
        start = self._restore(checkpoints)
        progress.expect(-cost * len(schedule.rows) * start.step / schedule.epoch_steps)
        steps = range(start.step, schedule.steps)
        if not steps:
            return start.seconds
        if start.step:
            progress.say(f"Resuming {label} at step {start.step} of {schedule.steps}.")

        iterator = iter(cluster.feed(schedule.batch_at, steps, self._objective.load))
        advance, tally = progress.task(label, cost), _Tally(log, label)
        began = saved = time.monotonic()
        deferring: contextlib.AbstractContextManager[list[int]] = (
            deferred_signals() if checkpoints else contextlib.nullcontext([])
        )
        with deferring as signals, log.profiling() as profile:
            for step in steps:
                rate, count = (
                    self._optimization.rate_at(step, schedule.steps),
                    len(schedule.batch_at(step)),
                )
                tally.add(
                    self._step(iterator, *map(tf.constant, (step, rate, float(count)))), count
                )
                done, now = step + 1, time.monotonic()
                profile(done - start.step)
                advance(count)
                stop, due, late = cluster.any(
                    bool(signals),
                    now - saved >= journal.checkpoint_seconds,
                    now > (deadline or now),
                )
                due = due or stop or late or done == schedule.steps
                if due or done % _LOG_STEPS == 0:
                    tally.report(done, rate)
                if due:
                    self._save(checkpoints, Position(done, start.seconds + now - began), label)
                    saved = time.monotonic()
                if late and done < schedule.steps:
                    raise TimeoutError(f"The time ran out while {label}.")
                if stop:
                    break
                if after_epoch and done % schedule.epoch_steps == 0:
                    after_epoch(done // schedule.epoch_steps, done)
        if any(cluster.any(bool(signals))):
            progress.close()
            print(f"Stopped while {label}. The same command resumes it.", file=sys.stderr)
            raise SystemExit(128 + (signals[0] if signals else signal.SIGTERM))
        return start.seconds + now - began

    def _restore(self, checkpoints: Checkpoints | None) -> Position:
        for variable, value in zip(self._optimizer.variables, self._fresh, strict=True):
            variable.assign(value)
        if not checkpoints:
            return Position()
        start = checkpoints.restore(self._state)
        if len(set(self._cluster.gather(np.array([start.step])))) > 1:
            raise UserError(
                f"The workers see different checkpoints. They must share {checkpoints.folder}."
            )
        return start

    def _save(self, checkpoints: Checkpoints | None, position: Position, label: str) -> None:
        values = [each.numpy() for each in self._state]
        _require_finite(values, label, position.step)
        if checkpoints and self._cluster.is_chief:
            checkpoints.save(values, position)
        self._cluster.wait()

    def _distributed_step(
        self, iterator: Iterator[Any], step: tf.Tensor, rate: tf.Tensor, count: tf.Tensor
    ) -> Tensors:
        strategy = self._cluster.strategy
        self._optimizer.learning_rate = rate
        losses = strategy.run(self._replica_step, args=(next(iterator), step, count))
        return {name: strategy.reduce("SUM", losses[name], axis=None) for name in sorted(losses)}

    def _replica_step(self, batch: Tensors, step: tf.Tensor, count: tf.Tensor) -> Tensors:
        """One replica's share of the gradient of the mean over all `count` images of the step."""
        context, variables = tf.distribute.get_replica_context(), list(self._objective.variables)
        # Dropout follows from the step, so that it resumes, and differs between the replicas.
        replica = tf.cast(context.replica_id_in_sync_group, tf.int64)
        for index, state in enumerate(self._seeds):
            seed = [(self._seed * 1024 + replica) * 1024 + index, tf.cast(step, tf.int64) * 64]
            state.assign(tf.cast(tf.stack(seed), state.dtype))
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch([each.value for each in variables])
            terms = self._objective.losses(batch)
            losses = {name: tf.reduce_sum(values) / count for name, values in terms.items()}
            penalty = self._optimization.penalty(variables) / context.num_replicas_in_sync
            scaled = self._optimizer.scale_loss(losses["total"] + penalty)
        gradients = tape.gradient(
            scaled, [each.value for each in variables], unconnected_gradients="zero"
        )
        self._optimizer.apply([tf.convert_to_tensor(each) for each in gradients], variables)
        return losses


class _Tally:
    """Keeps the losses of the steps since its last report on their device."""

    def __init__(self, log: Log, label: str) -> None:
        self._log, self._label = log, label
        self._losses: list[Tensors] = []
        self._images, self._since = 0, time.monotonic()

    def add(self, losses: Tensors, images: int) -> None:
        self._losses.append(losses)
        self._images += images

    def report(self, step: int, rate: float) -> None:
        """Logs the mean losses and the speed, and stops a run that has diverged."""
        means = {
            f"loss/{name}": float(np.mean([each[name] for each in self._losses]))
            for name in self._losses[0]
        }
        _require_finite([means["loss/total"]], self._label, step)
        now = time.monotonic()
        speed = self._images / max(now - self._since, 1e-9)
        self._log.scalars(step, means | {"learning_rate": rate, "images_per_second": speed})
        self._losses, self._images, self._since = [], 0, now


def _require_finite(values: Sequence[Any], label: str, step: int) -> None:
    if not all(np.isfinite(value).all() for value in values):
        raise UserError(
            f"While {label}, the loss became NaN or infinite by step {step}. The last good "
            "checkpoint, if there is one, is kept. Try a lower learning rate, with --overwrite."
        )
