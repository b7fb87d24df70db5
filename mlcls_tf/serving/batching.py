"""Tags the images of many callers at once, in batches that they share."""

import asyncio
import collections
import concurrent.futures
import os
import threading
from collections.abc import AsyncGenerator, Iterable
from typing import NamedTuple

import numpy as np

from mlcls_tf.serving.tagger import Prediction, Tagger

_MAX_DECODERS = 8  # Each holds a whole decoded photo.


class _Decoded(NamedTuple):
    photo: bytes
    pixels: np.ndarray
    answer: concurrent.futures.Future


class Batcher:
    """Decodes on several threads, and runs the network on one for each device, for one event loop.

    The network never waits for a batch to fill. It takes the images that were decoded while it was
    busy, so a lone image starts at once, and the batches grow with the load.
    """

    def __init__(self, tagger: Tagger) -> None:
        self._tagger = tagger
        decoders = min(os.cpu_count() or 1, _MAX_DECODERS)
        self._decoders = concurrent.futures.ThreadPoolExecutor(decoders)
        self._network = concurrent.futures.ThreadPoolExecutor(tagger.devices)
        self._decoded: collections.deque[_Decoded] = collections.deque()
        self._taking = threading.Lock()
        # Each device has a batch and the next, and each decoder is busy. More only takes memory.
        self._depth = 2 * tagger.devices * tagger.batch_size + decoders
        self._room = asyncio.Semaphore(self._depth)

    def warm_up(self) -> None:
        """Runs every size of batch once, so that no caller waits for tracing or compiling."""
        blank = np.zeros((8, 8, 3), np.uint8)
        pixels = self._tagger.prepare(blank)
        for power in range(self._tagger.batch_size.bit_length()):
            for _ in range(self._tagger.devices):  # They take turns.
                self._tagger.predict_prepared([blank] * 2**power, [pixels] * 2**power)

    async def tag(self, photos: Iterable[bytes]) -> AsyncGenerator[Prediction | Exception, None]:
        """Yields each image file's prediction, or the error that it met, in order.

        A caller has only a few batches queued at a time, so a long list takes turns with the
        others. Closing the generator drops whatever has not started.
        """
        started: collections.deque[asyncio.Task] = collections.deque()
        try:
            for photo in photos:
                started.append(asyncio.create_task(self._tag_one(photo)))
                if len(started) == self._depth:
                    yield await started.popleft()
            while started:
                yield await started.popleft()
        finally:
            for task in started:
                task.cancel()

    def close(self) -> None:
        """Waits for the work that has started, and drops the rest."""
        for pool in (self._decoders, self._network):
            pool.shutdown(cancel_futures=True)

    async def _tag_one(self, photo: bytes) -> Prediction | Exception:
        async with self._room:
            try:
                decoding = self._decoders.submit(self._tagger.prepare, photo)
                image = _Decoded(
                    photo, await asyncio.wrap_future(decoding), concurrent.futures.Future()
                )
                self._decoded.append(image)
                self._network.submit(self._run_batch)
                return await asyncio.wrap_future(image.answer)
            except Exception as error:  # Whatever it is, it must not reach the other images.
                return error

    def _run_batch(self) -> None:
        """Called once for each image. It may find that an earlier batch took them all."""
        with self._taking:
            # The tagger pads a batch to a power of two. Taking just such a number wastes nothing.
            count = min(1 << len(self._decoded).bit_length() >> 1, self._tagger.batch_size)
            taken = [self._decoded.popleft() for _ in range(count)]
        wanted = [image for image in taken if image.answer.set_running_or_notify_cancel()]
        if not wanted:
            return
        photos, pixels, answers = map(list, zip(*wanted, strict=True))
        try:
            predictions = self._tagger.predict_prepared(photos, pixels)
        except Exception as error:
            for answer in answers:
                answer.set_exception(error)
        else:
            for answer, found in zip(answers, predictions, strict=True):
                answer.set_result(found)
