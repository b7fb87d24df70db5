"""A paired difference in words, for figures that `compare` does not give."""

import numpy as np


def gain(old: np.ndarray, new: np.ndarray) -> str:
    """In points, with its 95% interval. Each array is a figure, and then its value in resamples."""
    change = 100 * (new - old)
    margin = 1.96 * np.std(change[1:], ddof=1)
    return f"{change[0]:+.1f} ({change[0] - margin:+.1f} to {change[0] + margin:+.1f})"
