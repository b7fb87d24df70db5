"""The photos to choose from, each summarised by one vector that fits in memory."""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from mlcls_tf.active import chosen
from mlcls_tf.data.photo_files import PhotoFiles
from mlcls_tf.encoders.encoder import Encoder
from mlcls_tf.encoders.features import Features

CHUNK = 64  # How many photos to take at a time.
_LARGEST_CHUNK, _BRIEF_SECONDS = 512, 10


class Pool:
    """Photos that are encoded a few at a time, into the feature cache that training reads.

    Attributes:
        files: The photos.
        features: Theirs, by the encoders.
        vectors: float16 [N, D], the `summaries` of the rows that are encoded.
        widths: The widths of the parts of a vector.
        encoded: bool [N]. A row is set only when all of the above is there for it.
    """

    def __init__(self, files: PhotoFiles, encoders: Sequence[Encoder], cache_dir: Path) -> None:
        self.files, self.features = files, Features(encoders, files.examples, cache_dir)
        self._cache_dir = cache_dir
        self.widths = [encoder.shape[-1] for encoder in encoders for _ in range(2)]
        self.vectors = np.zeros((len(files.examples), sum(self.widths)), np.float16)
        self.encoded = np.zeros(len(files.examples), bool)

    def encode(self, rows: np.ndarray) -> None:
        """Encodes a chunk of rows. Those that cannot be read go to the files' `problems`."""
        with self.files.opened(rows) as readable:
            self.features.extract(readable)
        if len(readable):
            self.vectors[readable] = summaries(self.features, readable)
            self.encoded[readable] = True

    def remember_chosen(self, rows: Sequence[int]) -> None:
        """Notes that these photos were suggested for what they would teach, and not at random."""
        digests = self.files.examples.digests
        chosen.remember(self._cache_dir, len(digests), [digests[row] for row in rows])


def chunk_sizes(first: int = CHUNK) -> Iterator[int]:
    """Sizes that double up to `CHUNK`, and beyond it while the caller is quick to ask again.

    Starting to encode a chunk takes most of a second, which a fast machine would spend too often.
    """
    size = first
    while True:
        began = time.monotonic()
        yield size
        is_brief = time.monotonic() - began < _BRIEF_SECONDS
        size = min(2 * size, _LARGEST_CHUNK if is_brief else max(size // 2, CHUNK))


def read(features: Features, encoder: int, rows: Sequence[int] | np.ndarray) -> np.ndarray:
    """The cached features of some rows by the encoder at that position, in float16."""
    return features.caches[encoder].read(np.column_stack([rows, np.zeros_like(rows)]))


def summaries(features: Features, rows: np.ndarray) -> np.ndarray:
    """float16 [N, D]: two parts for each encoder, from the cached features of a few rows.

    The first is its summary token or, without one, the maximum over its cells. The second is the
    mean of its cells.
    """
    parts = []
    for at, encoder in enumerate(features.encoders):
        cells = read(features, at, rows).reshape(len(rows), -1, encoder.shape[-1])
        if encoder.spec.facts.gives_tokens:
            parts += [cells[:, 0], cells[:, 1:].mean(axis=1, dtype=np.float32)]
        else:
            parts += [cells.max(axis=1), cells.mean(axis=1, dtype=np.float32)]
    return np.concatenate(parts, axis=1, dtype=np.float16)
