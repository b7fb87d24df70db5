"""Keeps copies and near copies out of what a person is asked to label."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from mlcls_tf.data import near_copies

_BLOCK = 32


class Distinct:
    """The photos that are taken, and a filter for those that repeat none of them."""

    def __init__(
        self, digests: Sequence[str], signatures: np.ndarray, taken: Iterable[int]
    ) -> None:
        """`digests` [N] and `signatures` [N, K] describe all the photos, and `taken` are rows."""
        self._digests, self._signatures, self._taken = digests, signatures, list(taken)
        self._taken_digests = {digests[row] for row in self._taken}

    def are_repeats(self, rows: np.ndarray) -> np.ndarray:
        """bool: which of `rows` are taken, or are copies or near copies of photos that are."""
        found = np.array([self._digests[row] in self._taken_digests for row in rows], bool)
        if self._taken and not found.all():
            asked, taken = self._signatures[rows[~found]], self._signatures[self._taken]
            found[~found] = near_copies.copies_of(asked, taken)
        return found

    def take(self, rows: Iterable[int]) -> Iterator[int]:
        """Yields and takes each of `rows`, unless it repeats a photo that is taken by then."""
        rows, size = iter(rows), _BLOCK
        while len(block := np.array(list(itertools.islice(rows, size)), int)):
            block, size = block[~self.are_repeats(block)], min(2 * size, 32 * _BLOCK)
            if not len(block):
                continue
            same = near_copies.declared_families([""] * len(block), self._digests_of(block))
            pairs, _ = near_copies.links(self._signatures[block], same)
            families = near_copies.components(same[pairs], len(block))[same]
            for row in block[np.sort(np.unique(families, return_index=True)[1])].tolist():
                self._taken.append(row)
                self._taken_digests.add(self._digests[row])
                yield row

    def _digests_of(self, rows: np.ndarray) -> list[str]:
        return [self._digests[row] for row in rows]
