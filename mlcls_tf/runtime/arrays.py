"""Named arrays in one file: written whole, checksummed, and never pickled."""

import tokenize
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from tfrecords_tools.base import files
from tfrecords_tools.base.errors import UserError


class DamagedFileError(UserError):
    """A file of ours is missing, cut or altered."""


def save(path: Path, arrays: Mapping[str, Any]) -> None:
    """Writes an .npz file."""
    with files.replacing(path) as scratch:
        np.savez(scratch, allow_pickle=False, **arrays)


def load(path: Path) -> dict[str, np.ndarray]:
    """Reads all of an .npz file, which checks every member's CRC."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            return dict(archive)
    except (
        OSError,
        ValueError,
        EOFError,
        RuntimeError,
        zipfile.BadZipFile,
        tokenize.TokenError,
    ) as error:
        raise DamagedFileError(f"{path} is damaged: {error}") from error


def save_weights(path: Path, weights: Mapping[str, np.ndarray]) -> None:
    """Writes a safetensors file. That format has no checksum, so one goes in its metadata."""
    whole = {name: np.asarray(value, order="C") for name, value in weights.items()}
    with files.replacing(path) as scratch:
        scratch.write_bytes(safetensors.numpy.save(whole, {"crc32": _checksum(whole)}))


def load_weights(path: Path) -> dict[str, np.ndarray]:
    """Reads and checks all of a file that `save_weights` wrote."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            weights = {name: file.get_tensor(name) for name in list(file.keys())}
            if (file.metadata() or {}).get("crc32") != _checksum(weights):
                raise ValueError("it fails its checksum")
    except (OSError, ValueError, TypeError, safetensors.SafetensorError) as error:
        raise DamagedFileError(f"{path} is damaged: {error}") from error
    return weights


def _checksum(weights: Mapping[str, np.ndarray]) -> str:
    crc = 0
    for name in sorted(weights):
        crc = zlib.crc32(weights[name].data, zlib.crc32(name.encode(), crc))
    return f"{crc:08x}"
