"""Signatures on disk, found by the digest of their image.

They are kept in files of up to a few thousand. A file is written whole under a name made from
its digests and never changed, so jobs can share the folder and a kill loses one file's work.
"""

import hashlib
import zipfile
from pathlib import Path

import numpy as np

from mlcls_tf.data import signature
from tfrecords_tools.base import cache, files
from tfrecords_tools.reading import Examples

_PER_FILE = 4096


def signatures(examples: Examples, cache_dir: Path) -> np.ndarray:
    """uint8 [N, K]: each image's signature, computed on all cores unless it is in the cache."""
    folder = cache.claim(cache_dir / f"signatures-{signature.VERSION}")
    digests, rows, inverse = np.unique(
        np.array(examples.digests, bytes), return_index=True, return_inverse=True
    )
    found = np.empty((len(digests), signature.LAYOUT.itemsize), np.uint8)
    missing = _read(folder, digests, found)
    missing = missing[np.argsort(rows[missing])]  # Records are quickest to read in their order.
    for start in range(0, len(missing), _PER_FILE):
        part = missing[start : start + _PER_FILE]
        found[part] = signature.compute(examples.image, rows[part].tolist())
        name = hashlib.sha256(digests[part].tobytes()).hexdigest()[:32]
        with files.replacing(folder / f"{name}.npz", durable=False) as scratch:
            np.savez(scratch, digests=digests[part], signatures=found[part])
    return found[inverse]


def _read(folder: Path, digests: np.ndarray, found: np.ndarray) -> np.ndarray:
    """Fills `found` with what is cached of the sorted `digests`, and returns the missing rows."""
    is_missing = np.ones(len(digests), bool)
    for path in folder.glob("[0-9a-f]*.npz"):
        if not is_missing.any():
            break
        try:
            with path.open("rb") as file, np.load(file) as archive:
                stored = archive["digests"]
                places = np.searchsorted(digests, stored).clip(max=len(digests) - 1)
                if (wanted := digests[places] == stored).any():
                    found[places[wanted]] = archive["signatures"][wanted]
                    is_missing[places[wanted]] = False
        except (OSError, EOFError, KeyError, ValueError, RuntimeError, zipfile.BadZipFile):
            continue  # The file is damaged or was just removed. Its images are computed again.
    return np.flatnonzero(is_missing)
