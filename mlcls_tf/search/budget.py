"""What still fits in the time. It knows the time only by the clock that it is given."""

import dataclasses
from collections.abc import Callable, Sequence

from mlcls_tf.search import costs
from mlcls_tf.search.candidates import Bench, Candidate, untuned
from mlcls_tf.search.moves import ECONOMIES, Move
from mlcls_tf.search.shape import Flags

_MARGIN = 1.1  # On every estimate.
_GRACE = 0.08  # The share of the limit by which a run may be late when something unlikely happens.
_MOST_TRIAL_EPOCHS, _STRETCH = 4, 5
_ENOUGH_EPOCHS, _MOST_EPOCHS, _LARGEST_SIDE = 8, 30, 448  # Of the small network.


@dataclasses.dataclass(frozen=True)
class Budget:
    """`now` gives the seconds that have gone of the `limit`."""

    bench: Bench
    limit: float
    now: Callable[[], float]

    @property
    def leeway(self) -> float:
        """By how much a trial, or the run that it has timed, may exceed the spare time."""
        return _GRACE / 2 * self.limit

    def seconds(self, candidate: Candidate) -> float:
        """Of its whole run."""
        return costs.run_seconds(candidate.shape, candidate.timing, self.bench.sizes)

    def spare(self, candidate: Candidate) -> float:
        """The time that its whole run would leave if it began now."""
        sizes, seconds = self.bench.sizes, self.seconds(candidate)
        mending = sizes.may_lack_tags * costs.mending_seconds(
            candidate.shape, candidate.timing, sizes
        )
        needed = max(_MARGIN * seconds, seconds + mending - _GRACE * self.limit)
        return self.limit - self.now() - needed

    def cut_down(self, first: Candidate) -> tuple[Candidate, list[str]]:
        """`first` with the economies that it needs to fit, or with all of them, and their names.

        The last economy often saves more than was lacking, so earlier ones are then taken back.
        """

        def fits(economies: Sequence[Move]) -> bool:
            return self.spare(self._made(first, economies)[0]) >= 0

        count = next((n for n in range(len(ECONOMIES)) if fits(ECONOMIES[:n])), len(ECONOMIES))
        needed = ECONOMIES[:count]
        for at in reversed(range(count - 1)):
            if fits(fewer := needed[:at] + needed[at + 1 :]):
                needed = fewer
        return self._made(first, needed)

    def smallest(self, first: Candidate) -> Candidate:
        """`first` with every economy."""
        return self._made(first, ECONOMIES)[0]

    def trial_seconds(self, candidate: Candidate, images: int) -> float:
        """Given cached features."""
        steps = self.bench.head_steps(candidate.flags, images)
        return costs.trial_seconds(candidate.shape, candidate.timing, images, steps)

    def affordable(
        self, new: Candidate, parent: Candidate, images: int, allowed: float, before: float
    ) -> Candidate | None:
        """`new`, with as many epochs as its trial may have, if its trial and its run both fit.

        Args:
            new: What a move has made of `parent`.
            parent: Its features of the trial's images are in the cache, or will be.
            images: The size of the trial.
            allowed: The most seconds for the trial. More than the least epochs may take half.
            before: The seconds of other work that comes first.
        """
        options, sizes = [new], self.bench.sizes
        if new.shape["epochs"] and not parent.shape["epochs"]:
            counts = range(_MOST_TRIAL_EPOCHS, new.shape["epochs"], -1)
            options = [*filter(None, (new.changed({"epochs": n}, self.bench) for n in counts)), new]
        for option in options:
            seconds, timing = self.trial_seconds(option, images), option.timing
            if option.shape.features != parent.shape.features:
                seconds += costs.new_features_seconds(timing, images)
                uncached = 1 - images / (sizes.train + sizes.validation)
                timing = dataclasses.replace(timing, uncached=uncached)
            if option.shape["names"] and not parent.shape["names"]:
                seconds += costs.names_seconds(timing, 0.4 * images)
            afterwards = (self.spare(option._replace(timing=timing)) - before) / _MARGIN
            if seconds <= min(allowed if option is new else allowed / 2, afterwards):
                return option
        return None

    def stretched(self, best: Candidate) -> Flags:
        """Gives a trunk that trains the rest of the time, up to five times the epochs that paid."""
        if not best.shape["epochs"] or "epochs" in self.bench.kept:
            return best.flags
        first = self.bench.shape(self.bench.first_flags) or best.shape
        most = _STRETCH * max(best.shape["epochs"], first["epochs"])
        return best.flags | {"epochs": min(best.shape["epochs"] + self._more_epochs(best), most)}

    def grown(self, small: Candidate, largest_side: int) -> Flags:
        """Gives the small network the most pixels that leave enough epochs, and then the rest."""

        def epochs(candidate: Candidate) -> int:
            return candidate.shape["epochs"] + self._more_epochs(candidate)

        sides = range(min(largest_side, _LARGEST_SIDE) // 16 * 16, small.shape["image_size"], -16)
        if "image_size" in self.bench.kept:
            sides = range(0)
        larger = (small.changed({"image_size": side}, self.bench) for side in sides)
        best = next((each for each in larger if each and epochs(each) >= _ENOUGH_EPOCHS), small)
        return best.flags | {"epochs": min(epochs(best), _MOST_EPOCHS)}

    def mending_starts_within(self, best: Candidate) -> float | None:
        """How soon its run must begin to correct for missing tags, if it has no time set aside."""
        about = best.shape, best.timing, self.bench.sizes
        if self.bench.sizes.may_lack_tags or "missing_labels" in self.bench.kept:
            return None
        rest = costs.mending_seconds(*about) + costs.ending_seconds(*about)
        return self.limit * (1 + _GRACE) - self.now() - rest

    def tuning_seconds(self, best: Candidate) -> float | None:
        """How long its run may train before it must give up a tuning that the search chose."""
        frozen = best.changed(untuned(best.flags), self.bench)
        if not (frozen and best.flags.get("epochs") and best.shape["head_epochs"]):
            return None
        cached = frozen._replace(timing=dataclasses.replace(frozen.timing, uncached=0))
        return self.limit * (1 + _GRACE) - self.now() - self.seconds(cached)

    def _more_epochs(self, candidate: Candidate) -> int:
        epoch = _MARGIN * costs.epoch_seconds(candidate.shape, candidate.timing, self.bench.sizes)
        return max(int(self.spare(candidate) // epoch), 0)

    def _made(self, first: Candidate, economies: Sequence[Move]) -> tuple[Candidate, list[str]]:
        new, names = first, dict[str, None]()
        for move in economies:
            if smaller := new.moved(move, self.bench):
                new, names[move.name] = smaller, None
        return new, list(names)
