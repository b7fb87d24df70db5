"""What the studies of the two papers share: their arguments, stored scores and intervals."""

import argparse
import hashlib
from collections.abc import Callable
from pathlib import Path

import numpy as np

from mlcls_tf.runtime import arrays, quiet
from tfrecords_tools.reading import Records

Arrays = dict[str, np.ndarray]


def study_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("records", type=Records)
    parser.add_argument("--work_dir", type=Path, required=True, help="Holds this study's scores.")
    parser.add_argument("--cache_dir", type=Path, help="The feature cache. Default: --work_dir.")
    return parser


def kept(work_dir: Path, about: list, work: Callable[[], Arrays]) -> Arrays:
    """The result of `work`, which is run, and TensorFlow imported, only if it is not stored.

    `about` holds everything that the result depends on.
    """
    name = hashlib.sha256(repr(about).encode()).hexdigest()[:16]
    if not (path := work_dir / f"{name}.npz").exists():
        quiet.import_tensorflow()
        arrays.save(path, work())
    return arrays.load(path)


def gain(old: np.ndarray, new: np.ndarray) -> str:
    """In points, with its 95% interval. Each array is a figure, and then its value in resamples."""
    change = 100 * (new - old)
    margin = 1.96 * np.std(change[1:], ddof=1)
    return f"{change[0]:+.1f} ({change[0] - margin:+.1f} to {change[0] + margin:+.1f})"
