"""A trunk's features on disk, one file for each view of each image.

The folder is named after the trunk's weights and the preprocessing, and a file after the bytes
of its image. So nothing is ever stale, runs that differ only in the head share it, and adding
photos adds only their files. A file is float16 features and then their CRC-32.
"""

import contextlib
import hashlib
import json
import math
import shutil
import zlib
from pathlib import Path

import numpy as np
import tensorflow as tf

from mlcls_tf.data import pixels, preprocessing
from mlcls_tf.data.inference import Inference, Loader, Tensors
from mlcls_tf.model.network import Network
from mlcls_tf.runtime.cluster import Cluster
from mlcls_tf.runtime.progress import progress_bar
from tfrecords_tools.base import files
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.reading import Examples


class FeatureCache:
    """The features of a network's trunk, with the weights that it has now."""

    def __init__(self, cache_dir: Path, network: Network) -> None:
        self._network = network
        self._shape = network.trunk.output.shape[1:]
        self._file_size = 2 * math.prod(self._shape) + 4
        self.folder = cache_dir / f"{network.architecture.trunk}-{_key(network)}"

    def fill(self, examples: Examples, views: int, cluster: Cluster, label: str) -> int:
        """Computes what is missing or damaged: plain views, and if `views` is 2 mirrored ones.

        Returns:
            How many were computed.
        """
        rows = np.unique(examples.digests, return_index=True)[1]
        keys = [(row, view) for row in np.sort(rows) for view in range(views)]
        mine = keys[cluster.index :: cluster.workers]
        absent = [(row, view) for row, view in mine if not self._is_whole(examples, row, view)]
        if damaged := [key for key in absent if self._path(examples, *key).exists()]:
            print(
                f"{len(damaged):,} of the cached features are damaged, and will be computed again, "
                f"such as {self._path(examples, *damaged[0])}."
            )
        missing = cluster.gather(np.array(absent, np.int64).reshape(-1, 2))
        if not len(missing):
            return 0
        self._check_space(len(missing))

        trunk = self._network.feature_function(len(examples), views=1)
        load = pixels.whole_images(examples, self._network.architecture.image_size)

        def in_float16(batch: Tensors) -> Tensors:
            features = tf.cast(trunk(batch["inputs"])[0], tf.float32)
            return {"features": tf.saturate_cast(features, tf.float16)}

        extract = Inference(cluster, load, in_float16, 8, self._network.architecture.image_size**2)
        with progress_bar(
            label, len(missing), "images", show=bool(label) and cluster.is_chief
        ) as bar:
            for batch in extract.batches(missing, bar.update):
                for (row, view), features in zip(batch["keys"], batch["features"], strict=True):
                    _write(self._path(examples, row, view), features.tobytes())
        cluster.wait()
        self._remove_litter()
        return len(missing)

    def loader(self, examples: Examples, views: int = 1) -> Loader:
        """Loads `inputs`, float16 features, in the view that the draw picks. Call `fill` first."""

        def read(keys: np.ndarray) -> np.ndarray:
            batch = np.empty((len(keys), *self._shape), "<f2")
            for (row, draw), features in zip(keys, batch, strict=True):
                _read(self._path(examples, row, draw % views), features)
            return batch

        def load(keys: tf.Tensor) -> Tensors:
            features = tf.numpy_function(read, [keys], tf.float16)
            return {"inputs": tf.ensure_shape(features, [None, *self._shape])}

        return load

    def _path(self, examples: Examples, row: int, view: int) -> Path:
        digest = examples.digests[row]
        return self.folder / digest[:2] / f"{digest}.{view}"

    def _is_whole(self, examples: Examples, row: int, view: int) -> bool:
        path = self._path(examples, row, view)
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


def _key(network: Network) -> str:
    shape = network.architecture
    settings = [
        preprocessing.VERSION,
        network.runtime.policy,
        shape.image_size,
        shape.output_stride,
    ]
    digest = hashlib.sha256(json.dumps([*settings, shape.preset], sort_keys=True).encode())
    for weight in network.trunk.weights:
        digest.update(weight.numpy().tobytes())
    return digest.hexdigest()[:16]
