"""What a long job tells the person waiting for it."""

import sys

import tqdm


def progress_bar(label: str, total: int, unit: str, done: int = 0, show: bool = True) -> tqdm.tqdm:
    """A bar with the time left, on standard error. A log file gets it twice a minute."""
    interval = 0.2 if sys.stderr.isatty() else 30
    return tqdm.tqdm(
        desc=label,
        total=total,
        initial=done,
        unit=f" {unit}",
        mininterval=interval,
        maxinterval=60,
        disable=not show,
    )
