"""Finds the images that are near copies of each other, in time that grows about linearly.

`signature` describes an image, `signature_index` proposes pairs, and `signature_matching` checks
them. docs/splits.md says what is found and what is not.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from mlcls_tf.data import signature, signature_index, signature_matching
from mlcls_tf.data.signature import VERSION
from mlcls_tf.data.signature_cache import signatures

__all__ = [
    "VERSION",
    "components",
    "copies_of",
    "declared_families",
    "families",
    "links",
    "signatures",
]

_TRIES = 4  # How many proposed pairs are checked for each image.
_FAMILY_TRIES = 32  # And for each family that has grown, in each later round.
_MAX_ROUNDS = 12

# A chain of links can lead from one picture to quite another, so a family may grow only to a share
# of all the images: a small share through weak links, and a large one through strong links.
_STRONG = 0.35  # The least similarity of a strong link.
_MAX_SHARE_WEAK = 0.1
_MAX_SHARE_STRONG = 0.5
# In a small set, every link may grow a family to the large share, clipped to this range of sizes.
_SMALL_SET_LIMITS = 10, 50


def families(signatures: np.ndarray, groups: Sequence[str], digests: Sequence[str]) -> np.ndarray:
    """int [N]: numbers the sets of rows linked by near copies, a non-empty group or equal bytes.

    The numbers count from 0, in the order of each family's first row. The most alike images are
    linked first, and a link of near copies that would make a family too large is left out.
    """
    declared = declared_families(groups, digests)
    ends, similarity = links(signatures, declared)
    parents = list(range(len(declared)))
    sizes = np.bincount(declared).tolist()

    def root(family: int) -> int:
        while parents[family] != family:
            parents[family] = parents[parents[family]]
            family = parents[family]
        return family

    shares = np.where(similarity >= _STRONG, _MAX_SHARE_STRONG, _MAX_SHARE_WEAK)
    always_allowed = np.clip(_MAX_SHARE_STRONG * len(declared), *_SMALL_SET_LIMITS)
    limits = np.maximum(shares * len(declared), always_allowed)
    for pair, limit in zip(declared[ends].tolist(), limits.tolist(), strict=True):
        first, second = sorted(map(root, pair))
        if first != second and sizes[first] + sizes[second] <= limit:
            parents[second] = first
            sizes[first] += sizes[second]
    return np.unique([root(family) for family in declared], return_inverse=True)[1]


def declared_families(groups: Sequence[str], digests: Sequence[str]) -> np.ndarray:
    """int [N]: numbers the sets of rows that are linked by a non-empty group or by equal bytes."""
    first: dict[tuple[int, str], int] = {}
    ends = [
        (row, first.setdefault((kind, key), row) if key else row)
        for kind, keys in enumerate((groups, digests))
        for row, key in enumerate(keys)
    ]
    return components(np.array(ends, int).reshape(-1, 2), len(groups))


def links(signatures: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of near copies: not all of them, but enough to connect each family.

    Args:
        signatures: uint8 [N, K].
        known: int [N], from 0: the families that are known already, and need no links.

    Returns:
        The rows of each pair, int [L, 2], and their similarity, float [L], the highest first.
    """
    parsed = _parsed(signatures)
    pairs = signature_index.candidates(parsed)
    found: list[np.ndarray] = []
    scores = []
    family, has_grown = known, np.ones(len(known), bool)
    # An image's likeliest pairs may all lie in a tight cluster, such as the frames of one still
    # shot. So each family that has grown tries again, with the pairs that lead out of it.
    for _ in range(_MAX_ROUNDS):
        pairs = pairs[family[pairs["first"]] != family[pairs["second"]]]
        ends = np.stack([pairs["first"], pairs["second"]], axis=1)
        # In the first round every image has its tries, also one in a large group.
        owners, tries = (family[ends], _FAMILY_TRIES) if found else (ends, _TRIES)
        chosen = (_is_early(owners.ravel(), tries).reshape(-1, 2) & has_grown[owners]).any(axis=1)
        similarity = signature_matching.similarity(parsed, parsed, pairs[chosen])
        found.append(ends[chosen][similarity > 0])
        scores.append(similarity[similarity > 0])
        # `families` may leave a weak link out, so the search for a strong one goes on.
        strong = ends[chosen][similarity >= _STRONG]
        if not len(strong):
            break
        family = components(family[strong], len(known))[family]
        has_grown = np.isin(np.arange(len(known)), family[strong])
        pairs = pairs[~chosen]
    similarity = np.concatenate(scores)
    order = np.argsort(-similarity, kind="stable")
    return np.concatenate(found)[order], similarity[order]


def copies_of(signatures: np.ndarray, others: np.ndarray) -> np.ndarray:
    """bool [N]: which rows of `signatures` have a near copy among `others`.

    A tiny or flat image is a near copy of nothing. Compare digests to find its exact copies.
    """
    asked, known = _parsed(signatures), _parsed(others)
    pairs = signature_index.candidates(asked, known)
    pairs = pairs[_is_early(pairs["first"], _TRIES)]
    is_copy = signature_matching.similarity(asked, known, pairs) > 0
    return np.isin(np.arange(len(asked)), pairs["first"][is_copy])


def _parsed(signatures: np.ndarray) -> np.ndarray:
    """`signature.LAYOUT` [N] from uint8 [N, K]."""
    return np.ascontiguousarray(signatures, np.uint8).reshape(-1).view(signature.LAYOUT)


def _is_early(owners: np.ndarray, count: int) -> np.ndarray:
    """bool [P]: which entries are among the first `count` that have their value."""
    values, order = np.divmod(np.sort(owners.astype(int) << 32 | np.arange(len(owners))), 1 << 32)
    is_early = np.ones(len(owners), bool)
    is_early[order[count:]] = values[count:] != values[:-count]
    return is_early


def components(ends: np.ndarray, count: int) -> np.ndarray:
    """int [count]: numbers the connected parts of a graph, whose edges are int [E, 2]."""
    graph = sparse.coo_array((np.ones(len(ends)), tuple(ends.T)), shape=(count, count))
    return sparse.csgraph.connected_components(graph, directed=False)[1]
