"""Encodes photos in a thread of its own, with the encoders that `train` would use."""

import threading
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from mlcls_tf.active.pool import Pool, chunk_sizes
from mlcls_tf.data.photo_files import PhotoFiles
from mlcls_tf.encoders import hub, pretrained, table
from mlcls_tf.runtime.precision import choose_runtime
from mlcls_tf.training.names import names_encoder, names_folder
from tfrecords_tools.base.errors import UserError

_FIRST_CHUNK = 8  # The chunks grow from this size, so that the first photos are ready soon.


class Encoding:
    """The work of encoding a list of photos, which any thread may watch or reorder.

    Attributes:
        pool: None until the encoders are loaded.
        uses_names: Whether the pool's last encoder is SigLIP's, for the class names.
        error: What ended the work early, if anything did.
    """

    def __init__(
        self,
        photos: Sequence[Path],
        order: np.ndarray,
        cache_dir: Path,
        say: Callable[[str], object],
    ) -> None:
        self._files, self._cache_dir, self._say = PhotoFiles(photos, cache_dir), cache_dir, say
        self._waiting, self._changed = order, threading.Condition()
        self._thread = threading.Thread(target=self._run, name="encoding", daemon=True)
        self._is_closed = self._is_paused = self._has_ended = False
        self.pool: Pool | None = None
        self.uses_names = True
        self.error: Exception | None = None

    @property
    def encoded(self) -> np.ndarray:
        """bool [N]: the photos that are ready by now."""
        return self.pool.encoded.copy() if self.pool else np.zeros(len(self._files.examples), bool)

    @property
    def problems(self) -> dict[int, str]:
        """For each row that has proved unreadable, the cause."""
        return self._files.problems

    def start(self, first: Iterable[int] = ()) -> None:
        """Begins the work, with the rows `first`."""
        self.prefer(first)
        self._thread.start()

    def prefer(self, rows: Iterable[int]) -> None:
        """Moves those of `rows` that are still waiting to the front."""
        front = np.array(list(dict.fromkeys(rows)), int)
        with self._changed:
            front = front[np.isin(front, self._waiting)]
            self._waiting = np.append(front, self._waiting[~np.isin(self._waiting, front)])

    def wait(self, count: int | None = None, timeout: float | None = None) -> bool:
        """Waits until `count` photos are encoded or the work has ended, and raises its `error`.

        Returns False if the time ran out first.
        """
        with self._changed:
            is_done = self._changed.wait_for(
                lambda: (
                    self._has_ended
                    or (count is not None and self.pool and self.pool.encoded.sum() >= count)
                ),
                timeout,
            )
        if self.error:
            raise self.error
        return bool(is_done)

    def pause(self, is_paused: bool = True) -> None:
        """Rests after the photos in hand, to leave the cores to other work, or goes on."""
        with self._changed:
            self._is_paused = is_paused
            self._changed.notify_all()

    def close(self) -> None:
        """Stops after the photos in hand. What is encoded stays in the cache."""
        self._is_closed = True
        self.pause(False)
        if self._thread.is_alive() and self.pool:  # A download is not waited for.
            self._thread.join()

    def _run(self) -> None:
        try:
            pool, sizes = self._load(), chunk_sizes(_FIRST_CHUNK)
            self.pool = pool
            while len(self._waiting):
                with self._changed:
                    self._changed.notify_all()
                    self._changed.wait_for(lambda: not self._is_paused)
                    if self._is_closed:
                        break
                    rows, self._waiting = np.split(self._waiting, [next(sizes)])
                pool.encode(rows)
        except Exception as error:  # `wait` raises it in the thread that can report it.
            self.error = error
        with self._changed:
            self._has_ended = True
            self._changed.notify_all()

    def _load(self) -> Pool:
        size, runtime = table.trunk_named(table.DEFAULT_TRUNK).image_size, choose_runtime()
        encoders = [pretrained.first_encoder(pretrained.find(table.DEFAULT_TRUNK, size), runtime)]
        encoders[0].round_kernels()
        if not hub.cached_folder(table.NAMES_MODEL):
            self._say(f"Downloading {table.NAMES_MODEL}, which reads the class names.")
        try:
            names_folder()
        except UserError as error:
            self.uses_names = False
            self._say(f"Going on without the class names. {error}")
        else:
            encoders.append(names_encoder(size, runtime))
        pool = Pool(self._files, encoders, self._cache_dir)
        pool.features.caches  # noqa: B018  They are made once, before other threads ask for them.
        return pool
