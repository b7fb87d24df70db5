"""What a conversion repaired, and what stops it."""

import collections
import contextlib
from collections.abc import Iterator

from tfrecords_tools.base.errors import UserError

_MOST_SHOWN = 500  # More problems than this nearly always share one cause.


class Findings:
    """Collects repairs and problems, so that one run reports them all."""

    def __init__(self) -> None:
        self.repairs: dict[str, list[str]] = collections.defaultdict(list)
        self.problems: list[str] = []

    def repair(self, kind: str, where: object) -> None:
        """Counts something unambiguous that was put right or left out, such as "box clipped"."""
        self.repairs[kind].append(str(where))

    def problem(self, where: object, cause: str) -> None:
        """Notes something ambiguous or unreadable in the file `where`."""
        self.problems.append(f"{where}: {cause}")

    @contextlib.contextmanager
    def collecting(self) -> Iterator[None]:
        """Turns a UserError into a problem, so that the other files are still checked."""
        try:
            yield
        except UserError as error:
            self.problems.append(str(error))

    def raise_problems(self) -> None:
        """Raises one error that lists the problems, if there are any."""
        if self.problems:
            count = f"{len(self.problems)} problem{'s' * (len(self.problems) > 1)}"
            shown, hidden = self.problems[:_MOST_SHOWN], len(self.problems) - _MOST_SHOWN
            rest = [f"and {hidden:,} more"] if hidden > 0 else []
            raise UserError("\n  ".join([f"The source has {count}:", *shown, *rest]))
