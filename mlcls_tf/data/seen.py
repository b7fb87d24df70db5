"""The images that some weights have trained on, by which to know them and their copies again."""

import dataclasses
import hashlib
from collections.abc import Mapping

import numpy as np

from mlcls_tf.data import near_copies
from tfrecords_tools.reading import Examples

_SIGNATURES_KEY = f"seen_signatures_{near_copies.VERSION}"


@dataclasses.dataclass(frozen=True, eq=False)
class Seen:
    """Nothing here shows a picture or a name, so it can travel in a model folder.

    Attributes:
        digests: Of the images' bytes.
        groups: Digests of the names of their groups.
        signatures: uint8 [N, K], as `near_copies` makes them. None if they are not known.
    """

    digests: frozenset[str] = frozenset()
    groups: frozenset[str] = frozenset()
    signatures: np.ndarray | None = None

    def plus(self, examples: Examples, signatures: np.ndarray) -> "Seen":
        """These images and some more."""
        new = signatures[[digest not in self.digests for digest in examples.digests]]
        return Seen(
            self.digests | set(examples.digests),
            self.groups | {_digest(group) for group in examples.groups if group},
            signatures if self.signatures is None else np.concatenate([self.signatures, new]),
        )

    def related(
        self, examples: Examples, signatures: np.ndarray, by_group: bool = True
    ) -> np.ndarray:
        """bool [N]: the examples that are among these, near copies of them, or in their groups."""
        found = np.array([digest in self.digests for digest in examples.digests], bool)
        if by_group and self.groups:
            found |= [_digest(group) in self.groups for group in examples.groups]
        if self.signatures is not None:
            found[~found] = near_copies.copies_of(signatures[~found], self.signatures)
        return found

    def to_arrays(self) -> dict[str, np.ndarray]:
        """For a model's history."""
        arrays = {
            "seen": np.array(sorted(self.digests), "S"),
            "seen_groups": np.array(sorted(self.groups), "S"),
        }
        return arrays | ({} if self.signatures is None else {_SIGNATURES_KEY: self.signatures})

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Seen":
        """The inverse of `to_arrays`. An earlier release stored the digests alone."""
        digests, groups = (
            frozenset(arrays.get(key, np.array([])).astype(str).tolist())
            for key in ("seen", "seen_groups")
        )
        return cls(digests, groups, arrays.get(_SIGNATURES_KEY))


def _digest(group: str) -> str:
    return hashlib.sha256(group.encode()).hexdigest()[:16]
