"""Runs a function over examples, sharded across the replicas, each example once."""

from collections.abc import Callable, Iterator

import numpy as np
import tensorflow as tf

from mlcls_tf.runtime.cluster import Cluster
from mlcls_tf.runtime.progress import progress_bar

Tensors = dict[str, tf.Tensor]
Loader = Callable[[tf.Tensor], Tensors]


class Inference:
    """A function of a batch, traced once for any number of passes."""

    def __init__(
        self, cluster: Cluster, load: Loader, function: Callable[[Tensors], Tensors], batch: int
    ) -> None:
        self._cluster, self._batch = cluster, batch * cluster.strategy.num_replicas_in_sync
        self._load = lambda keys: {**load(keys), "keys": keys}

        def step(iterator: Iterator[Tensors]) -> tuple[Tensors, ...]:
            results = cluster.strategy.run(
                lambda batch: {**function(batch), "keys": batch["keys"]}, args=(next(iterator),)
            )
            return cluster.strategy.experimental_local_results(results)

        self._step = tf.function(step, autograph=False)

    def batches(self, keys: np.ndarray, label: str = "") -> Iterator[dict[str, np.ndarray]]:
        """This worker's share of the results for `keys` [N, 2], each batch with its `keys`."""
        size = self._batch
        steps = range(-(-len(keys) // size))
        if not steps:
            return
        iterator = iter(self._cluster.feed(lambda at: keys[at * size :][:size], steps, self._load))
        show = bool(label) and self._cluster.is_chief
        with progress_bar(label, len(keys), "images", show=show) as bar:
            for _ in steps:
                for result in self._step(iterator):
                    yield {name: value.numpy() for name, value in result.items()}
                bar.update(min(size, len(keys) - bar.n))

    def __call__(self, rows: np.ndarray, label: str = "") -> dict[str, np.ndarray]:
        """All workers' results for the plain views of `rows`, in their order."""
        unique, positions = np.unique(rows, return_inverse=True)
        batches = list(self.batches(np.column_stack([unique, np.zeros_like(unique)]), label))
        joined = {
            name: self._cluster.gather(np.concatenate([batch.pop(name) for batch in batches]))
            for name in sorted(batches[0])
        }
        order = np.argsort(joined.pop("keys")[:, 0])[positions]
        return {name: values[order] for name, values in joined.items()}
