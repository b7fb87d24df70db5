"""Named arrays in one file: written whole, checksummed, and never pickled."""

import tokenize
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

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
