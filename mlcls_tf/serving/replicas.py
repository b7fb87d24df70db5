"""A copy of a model on each device, and the threads that keep them busy."""

import collections
import concurrent.futures
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf

from mlcls_tf.metrics.operating_point import OperatingPoint
from mlcls_tf.model.folder import StoredModel

Item = TypeVar("Item")
Result = TypeVar("Result")


class Replicas:
    """The model on every visible GPU, or else on the CPU. Calls go to each device in turn.

    Attributes:
        models: The copy on each device, by the device's name.
        first: The one whose decision is at the operating point.
    """

    def __init__(self, stored: StoredModel, point: OperatingPoint) -> None:
        self.models = {}
        for at, device in enumerate(
            tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
        ):
            with tf.device(device.name):  # The point's warnings are printed once.
                self.models[device.name] = stored.load(point=None if at else point)
        self.first = next(iter(self.models.values()))
        self._turns = itertools.cycle(self.models)
        self._traced: dict[str, Any] = {}
        self._lock = threading.Lock()

    def __call__(self, images: np.ndarray) -> dict[str, tf.Tensor]:
        """`Model.__call__`, for any number of threads at once."""
        with self._lock:  # Keras cannot trace in two threads at once.
            device = next(self._turns)
            model = self.models[device]
            if device not in self._traced:
                with tf.device(device):
                    function = tf.function(lambda images: model(images), autograph=False)
                    shape = [None, *images.shape[1:]]
                    self._traced[device] = function.get_concrete_function(tf.TensorSpec(shape))
        with tf.device(device):
            return self._traced[device](tf.constant(images))


def map_ahead(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int, depth: int
) -> Iterator[Result]:
    """Like `map`, on several threads, and at most `depth` items ahead of the caller."""
    pool = concurrent.futures.ThreadPoolExecutor(threads)
    waiting: collections.deque[concurrent.futures.Future] = collections.deque()
    try:
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) > depth:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
