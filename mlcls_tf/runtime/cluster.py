"""The devices and machines that share a job."""

import contextlib
import hashlib
import json
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfrecords_tools.base import files
from tfrecords_tools.base.errors import UserError


class Cluster:
    """A distribution strategy, and the messages that workers exchange between steps.

    Attributes:
        strategy: Multi-worker if TF_CONFIG names several machines; else mirrored over every
            visible GPU, or the CPU if there is none.
        workers: How many processes share the job.
        index: This one's number. The chief, which alone writes the model folder, is 0.
    """

    def __init__(self, strategy: tf.distribute.Strategy | None = None) -> None:
        self.strategy = strategy or _strategy()
        self._local = len(self.strategy.extended.worker_devices)
        self.workers: int = self.strategy.num_replicas_in_sync // self._local
        first = (
            self.strategy.experimental_distribute_values_from_function(
                lambda context: context.replica_id_in_sync_group
            )
            if self.workers > 1
            else 0
        )
        self.index = int(self.strategy.experimental_local_results(first)[0]) // self._local
        self._gather = tf.function(
            lambda values: self.strategy.gather(values, axis=0), reduce_retracing=True
        )

    @property
    def is_chief(self) -> bool:
        return self.index == 0

    def gather(self, values: np.ndarray) -> np.ndarray:
        """Every worker's `values`, joined on the first axis. Each worker must call this."""
        if self.workers == 1:
            return values
        # Collective ops take only a few dtypes, and no empty tensor. So every replica sends a row
        # of padding, and a first column of ones marks the real rows.
        wide = values.astype(np.float32 if values.dtype.kind == "f" else np.int64)
        flat = wide.reshape(len(wide), int(np.prod(wide.shape[1:])))
        marked = np.pad(np.pad(flat, [(0, 0), (1, 0)], constant_values=1), [(1, 0), (0, 0)])
        parts = iter([marked, *[marked[:1]] * (self._local - 1)])
        spread = self.strategy.experimental_distribute_values_from_function(
            lambda _: tf.constant(next(parts))
        )
        joined = self._gather(spread).numpy()
        real = joined[joined[:, 0] == 1, 1:]
        return real.reshape(len(real), *values.shape[1:]).astype(values.dtype)

    def any(self, *flags: bool) -> list[bool]:
        """For each flag, whether it is true on any worker."""
        return [bool(held.any()) for held in self.gather(np.array([flags], bool)).T]

    def require_same(self, what: str, digest: str) -> None:
        """Raises `UserError` on every worker unless all pass the same `digest`. Each must call it.

        Args:
            what: What the digest stands for, to follow "do not have the same", such as "records".
            digest: Any text that is equal where that thing is.
        """
        hashed = hashlib.sha256(digest.encode(errors="surrogatepass")).digest()
        hashes = self.gather(np.frombuffer(hashed, np.uint8)[None])
        if others := np.flatnonzero((hashes != hashes[0]).any(axis=1)).tolist():
            differ = "worker {} differs" if len(others) == 1 else "workers {} differ"
            raise UserError(
                f"The workers do not have the same {what}: "
                f"{differ.format(', '.join(map(str, others)))} from the chief, counting the chief "
                "as worker 0. Run the same command on the same files on every worker."
            )

    def wait(self) -> None:
        """Returns when every worker has got here."""
        self.any(False)

    @contextlib.contextmanager
    def chief_first(self) -> Iterator[None]:
        """The chief runs the block first, so that the other workers find its work done."""
        if not self.is_chief:
            self.wait()
        yield
        if self.is_chief:
            self.wait()

    @contextlib.contextmanager
    def chief_locks(self, folder: Path) -> Iterator[None]:
        """Keeps any other job out of `folder`."""
        with files.locked(folder) if self.is_chief else contextlib.nullcontext():
            yield

    def check_shared(self, path: Path) -> None:
        """Raises `UserError` on every worker unless all see a file that the chief has written."""
        self.wait()
        # On a network file system, a listing asks the server, but `exists` may use a stale cache.
        if self.any(path not in path.parent.glob("*"))[0]:
            raise UserError(f"Not every worker sees {path}. The workers must share that folder.")

    def feed(
        self,
        batch_at: Callable[[int], np.ndarray],
        steps: range,
        load: Callable[[tf.Tensor], dict[str, tf.Tensor]],
    ) -> Iterable[Any]:
        """Spreads batches over the replicas. Each worker loads only its own replicas' shares.

        Nothing is padded: a replica's share of a short batch is short, or empty.

        Args:
            batch_at: A step's whole batch, as int64 [N, 2] rows of (example, draw).
            steps: The steps to feed.
            load: Makes a replica's tensors from its share of those rows.
        """
        replicas, local = self.strategy.num_replicas_in_sync, self._local

        def share(number: np.ndarray) -> np.ndarray:
            step, replica = divmod(int(number), local)
            return np.array_split(batch_at(step), replicas)[self.index * local + replica]

        def load_share(number: tf.Tensor) -> dict[str, tf.Tensor]:
            return load(tf.ensure_shape(tf.numpy_function(share, [number], tf.int64), [None, 2]))

        def dataset() -> tf.data.Dataset:
            numbers = tf.data.Dataset.range(steps.start * local, steps.stop * local)
            # A fixed depth bounds the memory. Autotuning would fill half of the machine's.
            depth = min(os.cpu_count() or 1, 32)
            batches = numbers.map(load_share, num_parallel_calls=depth).prefetch(2 * local)
            options = tf.data.Options()
            options.autotune.enabled = False
            # Spare threads are needed, because one sleeps whenever oneDNN runs an op for it.
            options.threading.private_threadpool_size = 2 * depth
            return batches.with_options(options)

        # A single CPU gets the plain dataset. A distributed one autotunes despite its options, and
        # deleting its iterator may wait up to a minute for the tuning thread to wake.
        if replicas == 1 and "CPU" in self.strategy.extended.worker_devices[0]:
            return dataset()
        return self.strategy.distribute_datasets_from_function(lambda _: dataset())


def _strategy() -> tf.distribute.Strategy:
    if (count := _worker_count()) <= 1:
        devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
        return tf.distribute.MirroredStrategy(devices)
    print(f"Waiting until all {count} workers of TF_CONFIG have started.", flush=True)
    try:
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
    except (ValueError, tf.errors.OpError) as error:
        raise UserError(
            f"Cannot join the workers of TF_CONFIG: {str(error).splitlines()[0]} Check the "
            "addresses, that this worker's port is free, and that no earlier worker still runs."
        ) from error
    # TensorFlow has just installed its own SIGTERM handler. Restore the system's default, because a
    # Python handler could not run while this worker waits for another.
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    return strategy


def _worker_count() -> int:
    try:
        settings = json.loads(os.environ.get("TF_CONFIG") or "{}")
        jobs = settings.get("cluster", {})
        if others := set(jobs) - {"chief", "worker"}:
            raise ValueError(f"only chief and worker tasks are used, not {min(others)}")
        count = sum(map(len, jobs.values()))
        if count > 1:
            kind, index = settings["task"]["type"], int(settings["task"]["index"])
            if not 0 <= index < len(jobs.get(kind, ())):
                raise ValueError(f"it lists no {kind} with the index {index}")
        return count
    except (ValueError, AttributeError, TypeError, KeyError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise UserError(f"TF_CONFIG does not describe a cluster: {cause}.") from error
