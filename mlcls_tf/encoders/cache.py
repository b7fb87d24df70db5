"""An encoder's features on disk: a file for each image, and another for its mirror image.

The folder is named by the encoder's cache key, and a file after the bytes of its image. So nothing
is ever stale, runs that differ only in the head share the files, and adding photos adds only
theirs. A file holds float16 features and then their CRC-32.
"""

import contextlib
import math
import shutil
import zlib
from pathlib import Path

import numpy as np
import tensorflow as tf

from mlcls_tf.data import pixels
from mlcls_tf.data.inference import Inference, Tensors
from mlcls_tf.encoders.encoder import Encoder
from mlcls_tf.runtime.cluster import Cluster
from mlcls_tf.runtime.progress import Progress
from tfrecords_tools.base import cache, files
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.reading import Examples


class FeatureCache:
    """The features of some examples by one encoder, with the weights that it has now.

    A key is a pair: a row of the examples, and 1 for its mirror image or else 0.

    Attributes:
        folder: Where the files are.
        computed: How many files `fill` has had to compute.
    """

    def __init__(
        self, cache_dir: Path, encoder: Encoder, examples: Examples, cluster: Cluster
    ) -> None:
        self._encoder, self._examples, self._cluster = encoder, examples, cluster
        self._file_size = 2 * math.prod(encoder.shape) + 4
        self._checked: set[Path] = set()
        self.folder, self.computed = cache.claim(cache_dir / encoder.cache_key()), 0

        def in_float16(batch: Tensors) -> Tensors:
            features = tf.cast(encoder(batch["inputs"]), tf.float32)
            return {"features": tf.saturate_cast(features, tf.float16)}

        load = pixels.whole_images(examples, encoder.spec.input_size, encoder.spec.least_side)
        self._extract = Inference(cluster, load, in_float16, 8, encoder.spec.image_size**2)

    def fill(self, rows: np.ndarray, mirrors: bool, progress: Progress) -> None:
        """Computes the files that are missing or damaged. Every worker must call this.

        `progress` is taken to expect one unit of work for each of the `rows` and `mirrors`.
        """
        cluster = self._cluster
        wanted = {self._path(row, side): (row, side) for row in rows for side in range(1 + mirrors)}
        mine = [path for path in wanted if path not in self._checked][
            cluster.index :: cluster.workers
        ]
        absent = [path for path in mine if not self._is_whole(path)]
        if damaged := list(filter(Path.exists, absent)):
            progress.say(
                f"{len(damaged):,} of the cached features are damaged, and will be computed again, "
                f"such as {damaged[0]}."
            )
        missing = cluster.gather(
            np.array([wanted[path] for path in absent], np.int64).reshape(-1, 2)
        )
        progress.expect(len(missing) - len(rows) * (1 + mirrors))
        if len(missing):
            self._check_space(len(missing))
            for batch in self._extract.batches(missing, progress.task("computing features")):
                for key, features in zip(batch["keys"], batch["features"], strict=True):
                    _write(self._path(*key), features.tobytes())
            cluster.wait()
            if not self.computed:  # Listing a large cache is too slow to repeat.
                self._remove_litter()
        self.computed += len(missing)
        self._checked.update(wanted)

    def count_missing(self, rows: np.ndarray) -> int:
        """How many of the rows have no file."""
        return sum(not self._path(row, 0).exists() for row in rows)

    def read(self, keys: np.ndarray) -> np.ndarray:
        """The features of `keys` [N, 2], in float16. Call `fill` first."""
        batch = np.empty((len(keys), *self._encoder.shape), "<f2")
        for key, features in zip(keys, batch, strict=True):
            _read(self._path(*key), features)
        return batch

    def load(self, keys: tf.Tensor) -> tf.Tensor:
        """`read` in the graph."""
        features = tf.numpy_function(self.read, [keys], tf.float16)
        return tf.ensure_shape(features, [None, *self._encoder.shape])

    def _path(self, row: int, mirrored: int) -> Path:
        digest = self._examples.digests[row]
        return self.folder.joinpath(digest[:2], f"{digest}.{mirrored}")

    def _is_whole(self, path: Path) -> bool:
        if not path.exists():
            return False
        data = memoryview(path.read_bytes())
        return len(data) == self._file_size and _checksum(data[:-4]) == data[-4:]

    def _remove_litter(self) -> None:
        """Other jobs may be writing here, so only the scratch files of finished files can go."""
        for scratch in self.folder.glob(f"*/{files.PARTIAL}*"):
            if files.target_of(scratch).exists():
                scratch.unlink(missing_ok=True)

    def _check_space(self, count: int) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        needed, free = count * self._file_size, shutil.disk_usage(self.folder).free
        if needed > free:
            raise UserError(
                f"The feature cache needs {needed / 1e9:.2f} GB, and the disk of {self.folder} has "
                f"{free / 1e9:.2f} GB free. Free some space, or pass another --cache_dir."
            )


def _write(path: Path, data: bytes) -> None:
    # The scratch file is gone if another job has finished the same file, and tidied up.
    with contextlib.suppress(FileNotFoundError), files.replacing(path, durable=False) as scratch:
        scratch.write_bytes(data + _checksum(data))


def _read(path: Path, features: np.ndarray) -> None:
    with contextlib.suppress(FileNotFoundError), path.open("rb", buffering=0) as file:
        if file.readinto(features.data) == features.nbytes:
            return
    raise UserError(
        f"{path} was removed or cut while in use. Run this again to rebuild it. Several workers "
        "must share one --cache_dir."
    )


def _checksum(data: bytes | memoryview) -> bytes:
    return zlib.crc32(data).to_bytes(4, "little")
