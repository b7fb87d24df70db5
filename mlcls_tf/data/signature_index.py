"""Proposes the pairs of signatures that are worth comparing, without looking at every pair.

Hashes are sorted several times, each time with their bits in another order, and each is compared
with its next few neighbours only (Charikar, 2002). The work is therefore the same for every
image, however many copies it has.
"""

import functools
from collections.abc import Iterator

import numpy as np

from mlcls_tf.data import signature

PAIR = np.dtype([("first", "i4"), ("second", "i4"), ("mirrored", "?")])

_SORTS = 8
_NEIGHBOURS = 2
_MAX_BITS = 11  # Two hashes that differ in more of their 64 bits cast no vote.
_MAX_OCTAVES = 1.0  # Nor do keypoints whose scales differ by more than this.
_WHOLE_WEIGHT = 4  # A vote from the hashes of whole images counts as this many from keypoints.
_KEY_BITS = 32


def candidates(signatures: np.ndarray, others: np.ndarray | None = None) -> np.ndarray:
    """`PAIR` [P]: the likely near copies, the likeliest first.

    Args:
        signatures: `signature.LAYOUT` [N], whose rows are `first`.
        others: Likewise, for `second`. If None, pairs are sought within `signatures`.
    """
    both = signatures if others is None else np.concatenate([signatures, others])
    boundary = None if others is None else len(signatures)
    used = both["scale"] > 0
    rows = np.flatnonzero(used.any(axis=1))
    whole = _votes(
        both["whole"][rows, 0], signature.WHOLE_MIRROR[0], rows, np.zeros_like(rows), boundary
    )
    owners = np.repeat(np.arange(len(both), dtype=np.int32), used.sum(axis=1))
    patches = _votes(
        both["hashes"][used], signature.PATCH_MIRROR, owners, both["scale"][used], boundary
    )
    codes, pair_of_vote = np.unique(np.concatenate([whole[0], patches[0]]), return_inverse=True)
    scores = np.bincount(pair_of_vote, np.concatenate([_WHOLE_WEIGHT * whole[1], patches[1]]))
    codes = codes[np.argsort(-scores, kind="stable")]
    pairs = np.empty(len(codes), PAIR)
    pairs["first"], pairs["mirrored"] = codes >> 32, codes & 1
    pairs["second"] = ((codes & 0xFFFFFFFF) >> 1) - (boundary or 0)
    return pairs


def _votes(
    hashes: np.ndarray,
    mirror: np.uint64,
    owners: np.ndarray,
    scales: np.ndarray,
    boundary: int | None,
) -> tuple[np.ndarray, np.ndarray]:
    """A vote for each pair of similar hashes: the pair of images as one integer, and a weight.

    Args:
        hashes: uint64 [H].
        mirror: The bits that mirroring flips.
        owners: int [H], ascending: the image of each hash.
        scales: int [H], as in `signature.LAYOUT`.
        boundary: If given, only an image before this row pairs with one at or after it.
    """
    split = None if boundary is None else int(np.searchsorted(owners, boundary))
    found = []
    for first, second in _similar(hashes, mirror, split):
        zoom = abs(scales[first].astype(int) - scales[second]) / signature.STEPS_PER_OCTAVE
        plausible = (owners[first] != owners[second]) & (zoom <= _MAX_OCTAVES)
        found.append((np.minimum(first, second) << 32 | np.maximum(first, second))[plausible])
    matches = np.sort(np.concatenate([np.empty(0, int), *found]))
    first, second = np.divmod(matches[np.diff(matches, prepend=-1) > 0], 1 << 32)
    difference = hashes[first] ^ hashes[second]
    plain, mirrored = np.bitwise_count(difference), np.bitwise_count(difference ^ mirror)
    codes = owners[first].astype(int) << 32 | owners[second] << 1 | (mirrored < plain)
    return codes, 2 * _MAX_BITS - np.minimum(plain, mirrored)


def _similar(
    hashes: np.ndarray, mirror: np.uint64, split: int | None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields indices of similar hashes. With `split`, one is before it and the other is not."""
    pivots = [bit for bit in range(64) if int(mirror) >> bit & 1][:4]
    for attempt in range(_SORTS):
        # Mirroring every hash that has one chosen bit set makes mirror images sort together.
        facing = hashes ^ (hashes >> pivots[attempt % len(pivots)] & 1) * mirror
        words = facing.view("<u2").reshape(-1, 4).T
        keys = np.arange(len(hashes))  # The low half is the index, so a plain sort is enough.
        for table, word in zip(_key_tables(attempt), words, strict=True):
            keys |= table[word]
        if split is None:
            order = np.sort(keys) & 0xFFFFFFFF
            in_order = facing[order]
            for step in range(1, _NEIGHBOURS + 1):
                close = np.bitwise_count(in_order[:-step] ^ in_order[step:]) <= _MAX_BITS
                yield order[:-step][close], order[step:][close]
        elif 0 < split < len(hashes):
            asked, known = np.sort(keys[:split]), np.sort(keys[split:])
            places, first = np.searchsorted(known, asked), asked & 0xFFFFFFFF
            for step in range(-_NEIGHBOURS, _NEIGHBOURS):
                second = known.take(places + step, mode="clip") & 0xFFFFFFFF
                close = np.bitwise_count(facing[first] ^ facing[second]) <= _MAX_BITS
                yield first[close], second[close]


@functools.cache
def _key_tables(attempt: int) -> np.ndarray:
    """int64 [4, 65536]: what each 16-bit word of a hash adds to the high half of its sort key.

    Low frequencies tend to lead the key, because their signs are the least likely to change.
    """
    order = np.argsort((np.arange(64) + 12) * np.random.default_rng(attempt).random(64))
    values = np.zeros(64, np.int64)
    values[order[:_KEY_BITS]] = np.left_shift(1, np.arange(63, 63 - _KEY_BITS, -1))
    return values.reshape(4, 16) @ (np.arange(1 << 16) >> np.arange(16)[:, None] & 1)
