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

RANDOM_EVERY = 4  # One photo in so many is drawn at random, for the estimate.


@dataclasses.dataclass(frozen=True, eq=False)
class Chooser:
    """Chooses photos by the scores of any model. It never changes, and any thread may use it.

    Attributes:
        pool: The photos.
        order: The audit's order of their rows.
        encoded: bool [N], the photos that have scores.
        scores: float32 [N, C], calibrated, or NaN where the photo is not encoded.
        asked: bool [N, C], the cells that a person has answered, also with "not sure".
        positives: [C], how many labelled photos have each class.
        elsewhere: [M, D], the vectors of labelled photos that need not be in the pool.
    """

    pool: Pool
    order: np.ndarray
    encoded: np.ndarray
    scores: np.ndarray
    asked: np.ndarray
    positives: np.ndarray
    elsewhere: np.ndarray

    def next(self, count: int, skip: Iterable[int] = ()) -> list[int]:
        """Up to `count` photos to label whole, in the order in which to show them.

        None is a near copy of another, of a photo with an answer, or of one in `skip`.

        Every fourth is drawn at random, and may have answers for some classes already. The estimate
        needs those, and they find the mistakes of which the model is sure.

        Args:
            skip: Rows that are being shown already.
        """
        is_begun = np.count_nonzero(self.asked, axis=1) > 0
        is_open = self._open(np.count_nonzero(~self.asked, axis=1) > 0, skip)
        taken = np.flatnonzero(self.encoded & (is_begun | ~is_open))
        distinct = self._distinct(taken)
        # The places follow from the number of answers, so that a short queue gets its share too.
        places = [at for at in range(count) if (len(taken) + at + 1) % RANDOM_EVERY == 0]
        rows = self.order[is_open[self.order]]
        drawn = list(itertools.islice(_unfinished(rows, is_begun, distinct), len(places)))
        is_open[drawn] = False

        rows = self.order[(is_open & ~is_begun)[self.order]]
        need = choice.needs(self.scores[rows], self.positives)
        vectors = self.pool.vectors
        labelled = np.vstack([self.elsewhere, vectors[[*taken, *drawn][-choice.MOST_LABELLED :]]])
        space = Space.of(vectors, self.order[self.encoded[self.order]], self.pool.widths)
        best = choice.ranked(vectors, space, rows, need, labelled)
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


@dataclasses.dataclass(frozen=True, eq=False)
class Proposals(Chooser):
    """What the quick model makes of the labels of one moment.

    Attributes:
        classes: The names, in the order of every class axis.
        held_out: As `scores`, but a labelled photo is scored by a probe fitted without it.
        thresholds: [C]. A class is proposed where its score reaches this.
        estimate: How accurate that is.
        maps: From an encoded row to its maps, float32 [H, W, C] from 0 to 1.
    """

    classes: tuple[str, ...]
    held_out: np.ndarray
    thresholds: np.ndarray
    estimate: Estimate
    maps: Callable[[int], np.ndarray]


def _unfinished(rows: np.ndarray, is_begun: np.ndarray, distinct: Distinct) -> Iterator[int]:
    """`rows` without the repeats. A photo that has some answers is not a repeat of itself."""
    for begun, run in itertools.groupby(rows.tolist(), is_begun.__getitem__):
        yield from (iter if begun else distinct.take)(run)
