"""What the labels of one moment say about all the photos, and which photos to ask about next."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from mlcls_tf.active import choice
from mlcls_tf.active.audit import Estimate
from mlcls_tf.active.distinct import Distinct
from mlcls_tf.active.pool import Pool
from mlcls_tf.active.space import Space
from tfrecords_tools.records.states import PRESENT

RANDOM_EVERY = 4  # One photo in so many is drawn at random, for the estimate.


@dataclasses.dataclass(frozen=True, eq=False)
class Proposals:
    """It never changes, and any thread may use it.

    Attributes:
        classes: The names, in the order of every class axis.
        encoded: bool [N], the photos that have scores.
        scores: float32 [N, C], calibrated, or NaN where the photo is not encoded.
        held_out: The same, but a labelled photo is scored by a probe that was fitted without it.
        thresholds: [C]. A class is proposed where its score reaches this.
        estimate: How accurate that is.
        maps: From an encoded row to its maps, float32 [H, W, C] from 0 to 1.
        states: int8 [N, C], the labels that these come from.
        asked: bool [N, C], the cells that a person has answered, also with "not sure".
        order: The audit's order of the rows.
        pool: The photos.
        space: Where they are compared.
    """

    classes: tuple[str, ...]
    encoded: np.ndarray
    scores: np.ndarray
    held_out: np.ndarray
    thresholds: np.ndarray
    estimate: Estimate
    maps: Callable[[int], np.ndarray]
    states: np.ndarray
    asked: np.ndarray
    order: np.ndarray
    pool: Pool
    space: Space

    def next(self, count: int, skip: Iterable[int] = (), at_random: bool = True) -> list[int]:
        """Up to `count` photos to label whole, in the order in which to show them.

        None is a near copy of another, of a photo with an answer, or of one in `skip`.

        Args:
            skip: Rows that are being shown already.
            at_random: Whether to mix in the random photos that the estimate needs. Those may have
                answers for some classes, such as all but a new one.
        """
        is_begun = self.asked.any(axis=1)
        is_open = self._open(~self.asked.all(axis=1), skip)
        taken = np.flatnonzero(self.encoded & (is_begun | ~is_open))
        distinct, drawn = self._distinct(taken), []
        # The places follow from the number of answers, so that a short queue gets its share too.
        places = [at for at in range(count) if (len(taken) + at + 1) % RANDOM_EVERY == 0]
        if at_random:
            rows = self.order[is_open[self.order]]
            drawn = list(itertools.islice(_unfinished(rows, is_begun, distinct), len(places)))
        is_open[drawn] = False

        rows = self.order[(is_open & ~is_begun)[self.order]]
        need = choice.needs(self.scores[rows], (self.states == PRESENT).sum(axis=0))
        best = choice.ranked(self.pool.vectors, self.space, rows, need, [*taken, *drawn])
        chosen = list(itertools.islice(distinct.take(best), count - len(drawn)))
        self.pool.remember_chosen(chosen)
        for place, row in zip(places, drawn, strict=False):
            chosen.insert(place, row)
        return chosen

    def next_for(self, column: int, count: int, skip: Iterable[int] = ()) -> list[int]:
        """Up to `count` photos without an answer for one class, the likeliest to have it first."""
        is_open = self._open(~self.asked[:, column], skip)
        rows = self.order[is_open[self.order]]
        likeliest = rows[np.argsort(-self.scores[rows, column], kind="stable")]
        distinct = self._distinct(np.flatnonzero(self.encoded & ~is_open))
        return list(itertools.islice(distinct.take(likeliest), count))

    def _open(self, lacks_answer: np.ndarray, skip: Iterable[int]) -> np.ndarray:
        is_open = self.encoded & lacks_answer
        is_open[list(skip)] = False
        return is_open

    def _distinct(self, taken: np.ndarray) -> Distinct:
        return Distinct(self.pool.files.examples.digests, self.pool.files.signatures, taken)


def _unfinished(rows: np.ndarray, is_begun: np.ndarray, distinct: Distinct) -> Iterator[int]:
    """`rows` without the repeats. A photo that has some answers is not a repeat of itself."""
    for begun, run in itertools.groupby(rows.tolist(), is_begun.__getitem__):
        yield from (iter if begun else distinct.take)(run)
