"""One line that tells the person waiting how far a whole job has got."""

import os
import sys
from collections.abc import Callable
from typing import Any

import tqdm

_FORMAT = "{percentage:3.0f}%|{bar:24}| {elapsed}, {remaining} left: {desc}"


def progress_bar(label: str, total: float, unit: str, show: bool = True, **style: Any) -> tqdm.tqdm:
    """A bar with the time left, on standard error. A log file gets it twice a minute."""
    interval = float(os.environ.get("TQDM_MININTERVAL") or (0.2 if sys.stderr.isatty() else 30))
    return tqdm.tqdm(
        desc=label,
        total=total,
        unit=f" {unit}",
        mininterval=interval,
        maxinterval=60,
        disable=not show,
        **style,
    )


class Progress:
    """The work that a job expects and has done. One unit is one image through a small trunk.

    Without `show` it prints nothing, as on the workers other than the chief.
    """

    def __init__(self, show: bool = False) -> None:
        self._show, self._expected, self._done = show, 0.0, 0.0
        self._bar: tqdm.tqdm | None = None

    def expect(self, work: float) -> None:
        """Adds work that is to come, or with a negative amount takes back what is done already."""
        self._expected += work

    def task(self, label: str, cost: float = 1.0) -> Callable[[int], None]:
        """A function to call with each number of images done, at `cost` units an image."""

        def advance(images: int) -> None:
            self._done += images * cost
            if not self._show:
                return
            total = max(self._expected, 1.01 * self._done)
            if self._bar is None:
                style = {"bar_format": _FORMAT, "leave": False, "smoothing": 0.05, "miniters": 0}
                self._bar = progress_bar(label, total, "", True, **style)
            self._bar.total = total
            self._bar.set_description_str(label, refresh=False)
            self._bar.update(images * cost)

        return advance

    def name(self, label: str) -> None:
        """Names a step whose work is not counted, if the line is showing."""
        if self._bar is not None:
            self._bar.set_description_str(label)

    def scaled(self, cost: float) -> "Progress":
        """The same line, for work whose every unit is `cost` of this one's."""
        return _Scaled(self, cost)

    def say(self, text: str) -> None:
        """Prints above the line."""
        if self._show and text:
            tqdm.tqdm.write(text)
            sys.stdout.flush()

    def close(self) -> None:
        """Removes the line."""
        if self._bar is not None:
            self._bar.close()
            self._bar = None


class _Scaled(Progress):
    def __init__(self, whole: Progress, cost: float) -> None:
        super().__init__()
        self._whole, self._cost = whole, cost

    def expect(self, work: float) -> None:
        self._whole.expect(work * self._cost)

    def task(self, label: str, cost: float = 1.0) -> Callable[[int], None]:
        return self._whole.task(label, cost * self._cost)

    def say(self, text: str) -> None:
        self._whole.say(text)
