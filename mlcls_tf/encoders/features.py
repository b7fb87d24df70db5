"""What a head reads: the features of some examples, by each of a model's encoders."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf

from mlcls_tf.data import pixels
from mlcls_tf.data.inference import Tensors
from mlcls_tf.encoders.cache import FeatureCache
from mlcls_tf.encoders.encoder import Encoder
from mlcls_tf.runtime.cluster import Cluster
from mlcls_tf.runtime.progress import Progress
from tfrecords_tools.reading import Examples


class Features:
    """Read from a cache or, without a `cache_dir`, computed from the pixels at each use.

    Making one computes nothing. A cache is keyed by the encoder's weights at its first use.
    """

    def __init__(
        self,
        encoders: Sequence[Encoder],
        examples: Examples,
        cache_dir: Path | None,
        cluster: Cluster | None = None,
    ) -> None:
        self.encoders, self.examples, self.cache_dir = list(encoders), examples, cache_dir
        self.cluster = cluster or Cluster()
        self._caches: dict[str, FeatureCache] = {}

    def by(self, encoders: Sequence[Encoder], cached: bool = True) -> "Features":
        """The same examples' features by other encoders."""
        other = Features(encoders, self.examples, self.cache_dir if cached else None, self.cluster)
        other._caches = self._caches
        return other

    @property
    def computed(self) -> int:
        """How many features were not in the cache, over this object and those made from it."""
        return sum(cache.computed for cache in self._caches.values())

    @property
    def caches(self) -> list[FeatureCache]:
        """One for each encoder, or none."""
        if self.cache_dir is None:
            return []
        for encoder in self.encoders:
            if (key := repr(encoder.spec)) not in self._caches:
                self._caches[key] = FeatureCache(
                    self.cache_dir, encoder, self.examples, self.cluster
                )
        return [self._caches[repr(encoder.spec)] for encoder in self.encoders]

    def extract(
        self, rows: np.ndarray, progress: Progress | None = None, mirrors: bool = False
    ) -> None:
        """Fills the cache for some rows, and with `mirrors` for their mirror images too."""
        for cache in self.caches:
            cache.fill(rows, mirrors, progress or Progress())

    def load(self, keys: tf.Tensor) -> Tensors:
        """A batch for `of`, from keys [N, 2]: a row, and 1 for its mirror image or else 0."""
        if not self.caches:
            spec = self.encoders[0].spec
            return pixels.whole_images(self.examples, spec.input_size, spec.least_side)(keys)
        return {f"features{at}": cache.load(keys) for at, cache in enumerate(self.caches)}

    def of(self, batch: Tensors) -> list[tf.Tensor]:
        """Each encoder's features, from a batch that `load` made."""
        if not self.caches:
            return [encoder(batch["inputs"]) for encoder in self.encoders]
        return [batch[f"features{at}"] for at in range(len(self.encoders))]
