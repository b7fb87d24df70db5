"""Rasterizing boxes: per class, the sum of its instances' binary masks."""

import struct

import numpy as np
from isal import isal_zlib

# Corners are float32 fractions, so one on a pixel's centre may be rounded to either side of it.
_TIE = 1e-3


def rasterize(corners: np.ndarray, height: int, width: int) -> np.ndarray:
    """uint8 [height, width]: how many boxes cover each pixel's centre, up to 255.

    Args:
        corners: float [K, 4]: xmin, ymin, xmax, ymax as fractions. A box that covers no centre
            gets the pixel under its own centre, so that it never vanishes.
        height: The mask's height in pixels.
        width: The mask's width in pixels.
    """
    mask = np.zeros((height, width), np.uint8)
    edges = pixel_edges(corners[:, :2], corners[:, 2:], np.array([width, height]))
    for count, (left, top, right, bottom) in enumerate(np.hstack(edges).tolist()):
        region = mask[top:bottom, left:right]
        region += 1 if count < 255 else region < 255
    return mask


def encode_masks(boxes: np.ndarray, height: int, width: int) -> dict[int, bytes]:
    """A grey PNG for each class in `boxes` (float32 [K, 6], as in a record), by ascending class."""
    masks = {}
    for label in sorted(set(boxes[:, 0].tolist())):
        mask = rasterize(boxes[boxes[:, 0] == label, 1:5], height, width)
        masks[int(label)] = _to_png(mask)
    return masks


def _to_png(mask: np.ndarray) -> bytes:
    """An 8-bit grey PNG.

    Pillow, libpng and OpenCV all take four times as long or more, which makes converting a source
    with boxes take about 50% longer.
    """
    height, width = mask.shape
    rows = np.empty((height, 1 + width), np.uint8)
    rows[:, 0] = 2  # The filter that stores a row's difference from the one above.
    rows[0, 1:] = mask[0]
    np.subtract(mask[1:], mask[:-1], out=rows[1:, 1:])
    chunks = (
        b"IHDR" + struct.pack(">IIB4x", width, height, 8),
        b"IDAT" + isal_zlib.compress(rows.data, 1),
        b"IEND",
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", isal_zlib.crc32(chunk))
        for chunk in chunks
    )


def pixel_edges(
    lows: np.ndarray, highs: np.ndarray, lengths: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The first pixel that each span of fractions covers, and the one after its last."""
    lows, highs = (edges.astype(np.float64) * lengths for edges in (lows, highs))
    starts, stops = ((edges + 0.5 - _TIE).astype(int) for edges in (lows, highs))
    middles = np.minimum((lows + highs) // 2, lengths - 1).astype(int)
    return np.where(starts < stops, starts, middles), np.where(starts < stops, stops, middles + 1)
