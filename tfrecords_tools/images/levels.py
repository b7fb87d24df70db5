"""How pixel values become a picture: the range of a deep image, and what an alpha channel means.

Conversion, `predict` and the SavedModel must agree on these rules, so they are written once, with
no branches. `xp` is `numpy`, or `tf.experimental.numpy` inside a graph.
"""

from types import ModuleType
from typing import Any

Array = Any  # A NumPy array or a TensorFlow tensor.

_SAMPLE_SIDE = 512
USUAL_WHITES = (65535.0, 255.0, 1.0)
_OPAQUE = 250  # Background removers leave alpha a little short of 255.


def sample(image: Array, xp: ModuleType) -> Array:
    """An even grid of pixels of an image [H, W, C], as float64 [N, C]."""
    height, width = xp.size(image[:, 0, 0]), xp.size(image[0, :, 0])
    grid = image[:: height // _SAMPLE_SIDE + 1, :: width // _SAMPLE_SIDE + 1]
    return xp.asarray(xp.reshape(grid, [-1, image.shape[2]]), "float64")


def black_and_white(values: Array, xp: ModuleType) -> tuple[Array, Array]:
    """The values of a deep image to show as black and as white, from a finite sample [N].

    An image that spans at least a quarter of a usual range (0 to 1, 255 or 65,535) keeps that
    range, as in a viewer. Any other is stretched from its darkest value to its brightest.
    """
    low, high = _range_without_outliers(values, xp)
    black, white = low, xp.where(high > low, high, low + 1)
    for usual in USUAL_WHITES:
        fits = (low >= 0) & (high <= usual) & ((4 * (high - low) >= usual) | (high == low))
        black, white = xp.where(fits, 0.0, black), xp.where(fits, usual, white)
    return black, white


def to_8_bits(image: Array, black: Array, white: Array, xp: ModuleType) -> Array:
    """Maps `black` to 0 and `white` to 255, as uint8 of the same shape."""
    black, white = xp.asarray(black, "float32"), xp.asarray(white, "float32")
    values = xp.minimum(xp.maximum(xp.asarray(image, "float32"), black), white)
    return xp.asarray((values - black) / (white - black) * 255 + 0.5, "uint8")


def alpha_is_data(rgba: Array, xp: ModuleType) -> Array:
    """Whether the fourth channel of a sample [N, 4], from 0 to 255, is not transparency.

    Satellites and microscopes store a band such as infrared there. Unlike transparency, such a band
    is almost nowhere opaque, and either is 0 over parts of the picture or has no constant level.
    """
    alpha, brightness = rgba[:, 3], xp.sum(rgba[:, :3], axis=1)
    visible = alpha > 0

    def varies(where: Array) -> Array:
        return xp.max(xp.where(where, brightness, 0.0)) > xp.min(xp.where(where, brightness, 765.0))

    def is_rare(where: Array) -> Array:
        return 100 * xp.count_nonzero(where & visible) <= xp.count_nonzero(visible)

    is_level = 4 * xp.count_nonzero(alpha == xp.max(alpha)) > xp.count_nonzero(visible)
    return is_rare(alpha >= _OPAQUE) & (varies(~visible) | (varies(visible) & ~is_level))


def _range_without_outliers(values: Array, xp: ModuleType) -> tuple[Array, Array]:
    """The least and greatest values, apart from those that lie far from all the others.

    The bulk of the values leaves out both extremes, which may be no-data codes or burnt-in text,
    and a thousandth at each end, which may be hot pixels. An outlier is further from the bulk than
    the bulk is wide.
    """
    ordered = xp.sort(values)
    least, greatest = ordered[0], ordered[-1]
    first, last = xp.count_nonzero(ordered == least), xp.count_nonzero(ordered < greatest) - 1
    trim = xp.maximum(last - first, 0) // 1000
    low, high = ordered[xp.minimum(first + trim, last)], ordered[last - trim]
    kept = (high == low) | ((ordered >= 2 * low - high) & (ordered <= 2 * high - low))
    return xp.min(xp.where(kept, ordered, greatest)), xp.max(xp.where(kept, ordered, least))
