"""Runs a function over examples, sharded across the replicas, each example once."""

import concurrent.futures
from collections.abc import Callable, Iterator

import numpy as np
import tensorflow as tf

from mlcls_tf.runtime import devices
from mlcls_tf.runtime.cluster import Cluster

Tensors = dict[str, tf.Tensor]
Arrays = dict[str, np.ndarray]
Loader = Callable[[tf.Tensor], Tensors]
Advance = Callable[[int], object]


class Inference:
    """A function of a batch, traced once for any number of passes."""

    def __init__(
        self,
        cluster: Cluster,
        load: Loader,
        function: Callable[[Tensors], Tensors],
        batch: int,
        pixels: int,
    ) -> None:
        """`batch` is a CPU's batch size. A GPU's follows from `pixels`, the area of one image."""
        self._cluster = cluster
        self._batch = devices.inference_batch(batch, pixels) * cluster.strategy.num_replicas_in_sync
        self._load = lambda keys: {**load(keys), "keys": keys}

        def step(iterator: Iterator[Tensors]) -> tuple[Tensors, ...]:
            results = cluster.strategy.run(
                lambda batch: {**function(batch), "keys": batch["keys"]}, args=(next(iterator),)
            )
            return cluster.strategy.experimental_local_results(results)

        self._step = tf.function(step, autograph=False)

    def batches(self, keys: np.ndarray, advance: Advance | None = None) -> Iterator[Arrays]:
        """This worker's share of the results for `keys` [N, 2], each batch with its `keys`.

        A GPU works on the next step while a result is copied back and while the caller uses it.
        After each step, `advance` gets the number of keys that all the workers did in it.
        """
        size = self._batch
        steps = range(-(-len(keys) // size))
        if not steps:
            return
        iterator = iter(self._cluster.feed(lambda at: keys[at * size :][:size], steps, self._load))
        with concurrent.futures.ThreadPoolExecutor(1) as copier:
            started = (copier.submit(_to_arrays, self._step(iterator)) for _ in steps)
            ahead = next(started)
            for step in steps:
                current, ahead = ahead, next(started, ahead)
                yield from current.result()
                if advance:
                    advance(min(size, len(keys) - step * size))

    def __call__(self, rows: np.ndarray, advance: Advance | None = None) -> Arrays:
        """All workers' results for the unmirrored images of `rows`, in the order of `rows`.

        A row that is repeated is computed once, and `advance` counts it once.
        """
        unique, positions = np.unique(rows, return_inverse=True)
        batches = list(self.batches(np.column_stack([unique, np.zeros_like(unique)]), advance))
        joined = {
            name: self._cluster.gather(np.concatenate([batch.pop(name) for batch in batches]))
            for name in sorted(batches[0])
        }
        order = np.argsort(joined.pop("keys")[:, 0])[positions]
        return {name: values[order] for name, values in joined.items()}


def _to_arrays(results: tuple[Tensors, ...]) -> list[Arrays]:
    return [{name: value.numpy() for name, value in result.items()} for result in results]
