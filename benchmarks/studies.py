"""What the studies of the two papers share: their arguments, and paired differences."""

import argparse
from pathlib import Path

import numpy as np

from tfrecords_tools.reading import Records


def study_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("records", type=Records)
    parser.add_argument("--work_dir", type=Path, required=True, help="Holds this study's scores.")
    parser.add_argument("--cache_dir", type=Path, help="The feature cache. Default: --work_dir.")
    return parser


def gain(old: np.ndarray, new: np.ndarray) -> str:
    """In points, with its 95% interval. Each array is a figure, and then its value in resamples."""
    change = 100 * (new - old)
    margin = 1.96 * np.std(change[1:], ddof=1)
    return f"{change[0]:+.1f} ({change[0] - margin:+.1f} to {change[0] + margin:+.1f})"
