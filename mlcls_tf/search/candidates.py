"""The candidates of a search, and what it needs of whatever runs them."""

from typing import NamedTuple, Protocol

from mlcls_tf.search.costs import Sizes, Timing
from mlcls_tf.search.moves import Move
from mlcls_tf.search.shape import Flags, Shape


class Bench(Protocol):
    """Where candidates are run. `flags` are changes to the user's.

    Attributes:
        sizes: Of the data.
        kept: The flags that must stay as they are.
        first_flags: Those of the defaults, without the names unless they are needed.
        wants_names: Whether a run without a limit would use the names.
        most_images: How many a trial can have; 0 if the labels are too few to judge one.
    """

    sizes: Sizes
    kept: set[str]
    first_flags: Flags
    wants_names: bool
    most_images: int

    def shape(self, flags: Flags) -> Shape | None:
        """None if the flags contradict each other."""

    def head_steps(self, flags: Flags, images: int) -> int:
        """For how long a trial trains its head."""

    def fetch(self, flags: Flags, seconds: float) -> None:
        """Downloads the weights that the flags need, or raises `UserError` or `TimeoutError`."""

    def probe(self, flags: Flags) -> Timing:
        """Times a few steps."""

    def trial(
        self, flags: Flags, foreseen: Timing, images: int, seconds: float, with_names: bool
    ) -> tuple[Timing, list[float]]:
        """The timing and `Entry.scores`. It may raise `UserError` or `TimeoutError`.

        Without `with_names` it scores the head alone, even if the flags have the names.
        """


class Candidate(NamedTuple):
    """Changes to the user's flags, the model that they give, and its speeds."""

    flags: Flags
    shape: Shape
    timing: Timing

    def moved(self, move: Move, bench: Bench) -> "Candidate | None":
        """None if the move does not apply, changes nothing or goes against the user's flags."""
        change = move.change(self.shape)
        if not change or next(iter(change)) in bench.kept:
            return None
        new = self.changed({k: v for k, v in change.items() if k not in bench.kept}, bench)
        return new if new and new.shape != self.shape else None

    def changed(self, change: Flags, bench: Bench) -> "Candidate | None":
        """With the speeds that are to be expected. None if the flags contradict each other."""
        shape = bench.shape(flags := self.flags | change)
        return Candidate(flags, shape, self.timing.scaled(self.shape, shape)) if shape else None


def untuned(flags: Flags) -> Flags:
    """The same candidate with a frozen trunk, whose features are in the cache."""
    return flags | {"epochs": 0, "folds": 0, "turns": False}
