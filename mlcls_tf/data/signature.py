"""An image's signature: under 1 kB by which its near copies can be recognised.

It holds a perceptual hash of the whole image, and the place, scale and hash of its strongest
keypoints. Keypoints are extrema of a difference of Gaussians, as in SIFT (Lowe, 2004). A hash is
the signs of a cosine transform, so it ignores brightness and contrast, and mirroring an image
flips a fixed set of its bits. No brightness or colour is kept.
"""

import concurrent.futures
import functools
import io
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import threadpoolctl
from PIL import Image
from scipy import fft

VERSION = 2  # Raise it with any change to what is computed: stored signatures then do not compare.

KEYPOINTS = 64
LAYOUT = np.dtype(
    [
        ("whole", "<u8", 4),  # The hash of the whole image, lowest frequencies first.
        ("hashes", "<u8", KEYPOINTS),  # Of the patch around each keypoint.
        ("x", "u1", KEYPOINTS),  # From 0 at the left edge to 255 at the right.
        ("y", "u1", KEYPOINTS),
        ("scale", "u1", KEYPOINTS),  # In steps of 1 / STEPS_PER_OCTAVE. Zero marks an unused slot.
        ("size", "<u4", 2),  # The height and width at which keypoints were found.
    ]
)
STEPS_PER_OCTAVE = 48

_SIDE = 88  # Images are resized to the area of a square with this side.
_MAX_ASPECT = 4.0
_MIN_SIDE = 16  # A smaller image holds too little to tell a copy from a look-alike.
_LEVELS_PER_OCTAVE = 3
_SIGMAS = 2 ** (np.arange(8) / _LEVELS_PER_OCTAVE)
_MIN_CONTRAST = 0.15  # In grey levels. Rounding to 8 bits makes weaker extrema than this.
_MIN_ROUNDNESS = 0.09  # SIFT's edge test: one curvature may be nine times the other.
_PATCH = 9  # Samples along each side of a patch.
_SPACING = 1.1  # Between those samples, in units of the keypoint's sigma.
_PER_TASK = 16
_MAX_THREADS = 8  # Part of the work holds the interpreter's lock, which limits what more can gain.


def _frequencies(side: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The vertical and horizontal frequency of the lowest `count` cosines, without the mean."""
    rows, columns = np.divmod(np.arange(side * side), side)
    lowest = np.argsort(rows**2 + columns**2, kind="stable")[1 : count + 1]
    return rows[lowest], columns[lowest]


def _packed(bits: np.ndarray) -> np.ndarray:
    """uint64 [..., B / 64] from bool [..., B]. The first bit is the least significant."""
    return np.ascontiguousarray(np.packbits(bits, axis=-1, bitorder="little")).view("<u8")


_WHOLE_FREQUENCIES = _frequencies(20, 256)
_PATCH_FREQUENCIES = _frequencies(_PATCH, 64)
# The bits that flip when an image is mirrored: those of the odd horizontal frequencies.
WHOLE_MIRROR = _packed(_WHOLE_FREQUENCIES[1] % 2 == 1)
PATCH_MIRROR = _packed(_PATCH_FREQUENCIES[1] % 2 == 1)[0]


def compute(read: Callable[[Any], bytes], keys: Sequence[Any]) -> np.ndarray:
    """uint8 [N, K]: the signatures of the images that `read` returns for `keys`, on all cores."""
    found = np.empty((len(keys), LAYOUT.itemsize), np.uint8)

    def fill(start: int) -> None:
        for row, key in enumerate(keys[start : start + _PER_TASK], start):
            found[row] = np.frombuffer(_signature(read(key)), np.uint8)

    # On a busy machine, BLAS's own threads would make these small products many times slower.
    with (
        threadpoolctl.threadpool_limits(1, "blas"),
        concurrent.futures.ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_THREADS)) as pool,
    ):
        list(pool.map(fill, range(0, len(keys), _PER_TASK)))
    return found


def _signature(file: bytes) -> bytes:
    """The signature of a JPEG or PNG, in `LAYOUT`. A tiny or flat image has no keypoints."""
    signature = np.zeros((), LAYOUT)
    with Image.open(io.BytesIO(file)) as image:
        if min(image.size) < _MIN_SIDE:
            return signature.tobytes()
        stretch = min(max(image.width / image.height, 1 / _MAX_ASPECT), _MAX_ASPECT) ** 0.5
        width, height = round(_SIDE * stretch), round(_SIDE / stretch)
        # A JPEG is decoded at reduced scale. The box leaves out the padding that this adds.
        _, box = image.draft("L", (width, height)) or (None, None)
        small = image.convert("L").resize((width, height), Image.Resampling.BILINEAR, box)
    grey = np.asarray(small, np.float32)

    spectrum = _cosines(height)[:20] @ grey @ _cosines(width)[:20].T
    signature["whole"] = _packed(spectrum[_WHOLE_FREQUENCIES] > 0)
    signature["size"] = height, width
    blurred = _blurs(height) @ grey @ _blurs(width)
    level, y, x = _keypoints(blurred)
    count = len(level)
    signature["hashes"][:count] = _patch_hashes(blurred, level, y, x)
    signature["x"][:count] = np.rint((x + 0.5) / width * 255)
    signature["y"][:count] = np.rint((y + 0.5) / height * 255)
    signature["scale"][:count] = np.rint(level * STEPS_PER_OCTAVE / _LEVELS_PER_OCTAVE)
    return signature.tobytes()


@functools.cache
def _cosines(length: int) -> np.ndarray:
    """float32 [length, length]: the orthonormal cosine transform, a frequency to a row."""
    return fft.dct(np.eye(length, dtype=np.float32), axis=0, norm="ortho")


@functools.cache
def _blurs(length: int) -> np.ndarray:
    """float32 [levels, length, length]: symmetric matrices that blur an axis by each sigma."""
    cosines = _cosines(length)
    gains = np.exp(-0.5 * np.outer(_SIGMAS, np.pi * np.arange(length) / length) ** 2)
    return ((cosines.T * gains[:, None]) @ cosines).astype(np.float32)


def _keypoints(blurred: np.ndarray) -> np.ndarray:
    """float [3, at most KEYPOINTS]: the level, y and x of the strongest blobs, strongest first."""
    _, height, width = blurred.shape
    response = np.abs(blurred[1:] - blurred[:-1]).ravel()
    steps = np.array([height * width, width, 1])  # To the next level, row and column.
    highest = response
    for step in steps:
        highest = np.maximum(
            np.maximum(highest[: -2 * step], highest[2 * step :]), highest[step:-step]
        )
    margin = steps.sum()
    peaks = margin + np.flatnonzero(response[margin:-margin] >= np.maximum(highest, _MIN_CONTRAST))
    places = np.array(np.unravel_index(peaks, blurred.shape))

    before, after = response[peaks - steps[:, None]], response[peaks + steps[:, None]]
    curvature = 2 * response[peaks] - before - after + 1e-6
    rising = response[peaks + width - 1] + response[peaks - width + 1]
    falling = response[peaks + width + 1] + response[peaks - width - 1]
    # The Hessian's determinant is small along an edge, where a keypoint could slide.
    determinant = curvature[1] * curvature[2] - ((rising - falling) / 4) ** 2
    sigma = _SIGMAS[places[0]]
    to_border = np.minimum(places[1:], [[height - 1], [width - 1]] - places[1:]).min(axis=0)
    is_blob = determinant > _MIN_ROUNDNESS * (curvature[1] + curvature[2]) ** 2
    usable = np.flatnonzero(is_blob & (to_border >= 2 * sigma))
    # Larger blobs are favoured, since an enlarged crop has to find the same ones again.
    strongest = usable[np.argsort(-(determinant * sigma**7)[usable], kind="stable")[:KEYPOINTS]]
    return (places + (after - before) / (2 * curvature))[:, strongest]


def _patch_hashes(
    blurred: np.ndarray, level: np.ndarray, y: np.ndarray, x: np.ndarray
) -> np.ndarray:
    """uint64 [N]: a hash of the patch around each keypoint, sampled bilinearly at its scale."""
    _, height, width = blurred.shape
    sigma = _SIGMAS[0] * 2 ** (level / _LEVELS_PER_OCTAVE)
    offsets = np.outer(sigma * _SPACING, np.arange(_PATCH) - _PATCH // 2)
    down, top = np.modf((y[:, None] + offsets).clip(0, height - 1.001).astype(np.float32))
    right, left = np.modf((x[:, None] + offsets).clip(0, width - 1.001).astype(np.float32))
    sharper = np.maximum(np.rint(level).astype(int) - 2, 0)
    rows = (sharper[:, None] * height + top.astype(int)) * width
    corners = rows[:, :, None] + left.astype(int)[:, None]
    pixels = blurred.ravel()
    upper, upper_right, lower, lower_right = (
        pixels[step:].take(corners) for step in (0, 1, width, width + 1)
    )
    upper += (upper_right - upper) * right[:, None]
    lower += (lower_right - lower) * right[:, None]
    patches = upper + (lower - upper) * down[:, :, None]
    return _packed(patches.reshape(-1, _PATCH**2) @ _patch_basis() > 0)[:, 0]


@functools.cache
def _patch_basis() -> np.ndarray:
    """float32 [samples, 64]: the cosine whose sign gives each bit of a patch's hash."""
    vertical, horizontal = (_cosines(_PATCH)[each] for each in _PATCH_FREQUENCIES)
    return np.einsum("by,bx->yxb", vertical, horizontal).reshape(-1, 64)
