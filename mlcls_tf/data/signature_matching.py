"""Decides whether two signatures are of near copies, for many pairs at once.

They are if the hashes of the whole images nearly agree, or if one shift and zoom takes a large
share of the keypoints of one image onto keypoints of the other that have similar hashes.
"""

import dataclasses

import numpy as np

from mlcls_tf.data import signature

_MAX_WHOLE_BITS = 12  # How many of their 256 bits the hashes of whole images may differ in.
_MAX_PATCH_BITS = 19  # Likewise, of the 64 bits of a keypoint.
_MAX_SCALE_ERROR = 0.25  # Between the zoom of the images and that of a pair of keypoints.
_MIN_MATCHES = 7
_MIN_OVERLAP = 0.7  # The part that both images show, as a share of the image that shows less.
# The share of that part's keypoints that must match, by how many keypoints the plainer image has.
# Simple drawings resemble each other by chance more often than photos do.
_MIN_SHARE = {20: 0.55, 48: 0.25}
# Distances are in pixels, at the size at which keypoints are found.
_MAX_ERROR = 1.5
_MIN_SPREAD = 11.5  # A few matches closer together show one similar object, not the same picture.
_MANY_MATCHES = 20  # This many need no spread.
_GUESSES = 6
_CHUNK = 256


@dataclasses.dataclass(frozen=True)
class _Keypoints:
    """The keypoints of P images.

    Attributes:
        hashes: uint64 [P, KEYPOINTS].
        places: complex64 [P, KEYPOINTS]: x + iy, in pixels from the image's centre.
        octaves: float32 [P, KEYPOINTS]: the binary logarithm of the scale, or 0 in an unused slot.
        reach: float32 [P, 2]: half the image's height and width.
    """

    hashes: np.ndarray
    places: np.ndarray
    octaves: np.ndarray
    reach: np.ndarray

    @classmethod
    def of(cls, signatures: np.ndarray, mirrored: np.ndarray | bool = False) -> "_Keypoints":
        """From `signature.LAYOUT` [P], as they would be in the mirrored image where asked."""
        flip = np.reshape(mirrored, (-1, 1))
        reach = signatures["size"].astype(np.float32) / 2
        x = (signatures["x"] / np.float32(127.5) - 1) * reach[:, 1:]
        y = (signatures["y"] / np.float32(127.5) - 1) * reach[:, :1]
        return cls(
            hashes=signatures["hashes"] ^ (flip * signature.PATCH_MIRROR),
            places=np.where(flip, -x, x) + 1j * y,
            octaves=signatures["scale"] / np.float32(signature.STEPS_PER_OCTAVE),
            reach=reach,
        )

    def count_inside(self, places: np.ndarray, reach: np.ndarray) -> np.ndarray:
        """int [P]: how many keypoints, once moved to `places`, lie in an image of that reach."""
        inside = (abs(places.imag) < reach[:, :1]) & (abs(places.real) < reach[:, 1:])
        return (inside & (self.octaves > 0)).sum(axis=1)


def similarity(signatures: np.ndarray, others: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """float [P]: 0 for distinct images, and up to 1 for near copies, the more alike they are.

    Args:
        signatures: `signature.LAYOUT` [N].
        others: Likewise, [M].
        pairs: `signature_index.PAIR` [P]: a row of each, and whether one is mirrored.
    """
    result = np.zeros(len(pairs))
    for start in range(0, len(pairs), _CHUNK):
        chunk = pairs[start : start + _CHUNK]
        first, second = signatures[chunk["first"]], others[chunk["second"]]
        flips = chunk["mirrored"][:, None] * signature.WHOLE_MIRROR
        bits = np.bitwise_count(first["whole"] ^ second["whole"] ^ flips).sum(axis=1)
        # Most bits of a plain image, such as a gradient, say nothing about it.
        has_detail = np.minimum(*(each["scale"][:, _MIN_MATCHES - 1] for each in (first, second)))
        share = _matching_share(_Keypoints.of(first), _Keypoints.of(second, chunk["mirrored"]))
        is_same = (bits <= _MAX_WHOLE_BITS) & (has_detail > 0)
        result[start : start + _CHUNK] = np.where(is_same, 1, share)
    return result


def _matching_share(first: _Keypoints, second: _Keypoints) -> np.ndarray:
    """float [P]: the share of keypoints that match, or 0 where that does not show a near copy."""
    matched, zoom, shift = _align(first, second)
    count = matched.sum(axis=1)
    visible = np.minimum(
        first.count_inside(first.places * zoom + shift, second.reach),
        second.count_inside((second.places - shift) / zoom, first.reach),
    )
    share = count / np.maximum(visible, np.maximum(count, 1))

    reach, centre = first.reach * abs(zoom), np.hstack([shift.imag, shift.real])
    sides = np.minimum(centre + reach, second.reach) - np.maximum(centre - reach, -second.reach)
    smaller = 4 * np.minimum(reach.prod(axis=1), second.reach.prod(axis=1))
    overlaps = sides.clip(0).prod(axis=1) >= _MIN_OVERLAP * smaller

    # The geometric mean of the matches' standard deviations along their two principal axes.
    centred = (first.places - _mean(first.places, matched)) * np.maximum(abs(zoom), 1)
    moments = _mean(abs(centred) ** 2, matched), abs(_mean(centred**2, matched))
    spread = ((moments[0] ** 2 - moments[1] ** 2).clip(0)[:, 0] / 4) ** 0.25
    is_enough = count >= np.where(spread >= _MIN_SPREAD, _MIN_MATCHES, _MANY_MATCHES)
    keypoints = np.minimum(*(np.count_nonzero(each.octaves, axis=1) for each in (first, second)))
    needed = np.interp(keypoints, list(_MIN_SHARE), list(_MIN_SHARE.values()))
    return share * (overlaps & is_enough & (share >= needed))


def _align(first: _Keypoints, second: _Keypoints) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Finds the zoom and shift from `first` to `second` on which most keypoints agree.

    Returns:
        Which keypoints of `first` agree, bool [P, KEYPOINTS], and the zoom and the shift, each
        complex [P, 1]. The angle of the zoom is a slight rotation.
    """
    never = np.uint8(64)
    distances = np.bitwise_count(first.hashes[:, :, None] ^ second.hashes[:, None])
    distances |= (second.octaves == 0)[:, None] * never
    rows, nearest = np.arange(len(distances))[:, None], distances.argmin(axis=2)
    bits = distances[rows, np.arange(signature.KEYPOINTS), nearest] | (first.octaves == 0) * never
    similar = bits <= _MAX_PATCH_BITS
    start, end = first.places, second.places[rows, nearest]
    zooms = np.exp2(second.octaves[rows, nearest] - first.octaves)

    # Each of the closest pairs of hashes gives a rough guess, which is less sure further away.
    guesses = rows, np.argsort(bits, axis=1, kind="stable")[:, :_GUESSES], None
    away = (start[:, None] - start[guesses]) * zooms[guesses]
    agree = abs(end[guesses] + away - end[:, None]) < _MAX_ERROR + 0.15 * abs(away)
    agree &= similar[:, None] & (abs(zooms[:, None] / zooms[guesses] - 1) < _MAX_SCALE_ERROR)
    matched = agree[rows[:, 0], agree.sum(axis=2).argmax(axis=1)]
    for error in (2 * _MAX_ERROR, _MAX_ERROR):
        zoom, shift = _fit(start, end, matched)
        matched = abs(start * zoom + shift - end) < error * np.sqrt(abs(zoom))
        matched &= similar & (abs(zooms / abs(zoom) - 1) < _MAX_SCALE_ERROR)
    return matched, zoom, shift


def _fit(start: np.ndarray, end: np.ndarray, used: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The zoom and shift that best solve `end = start * zoom + shift`, by least squares."""
    centre = _mean(start, used)
    centred = start - centre
    # The small constant makes the zoom 1 where there are too few keypoints to tell.
    zoom = (_mean(centred.conj() * end, used) + 0.01) / (_mean(abs(centred) ** 2, used) + 0.01)
    return zoom, _mean(end, used) - centre * zoom


def _mean(values: np.ndarray, used: np.ndarray) -> np.ndarray:
    """[P, 1]: the mean of the used values in each row, or 0 if there is none."""
    count = used.sum(axis=1, keepdims=True, dtype=np.float32)
    return (values * used).sum(axis=1, keepdims=True) / np.maximum(count, 1)
