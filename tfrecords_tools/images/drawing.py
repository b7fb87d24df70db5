"""Showing a map on the picture that it belongs to."""

import numpy as np
from PIL import Image

# From cold to hot. Brightness rises all the way, so the scale reads without colour vision too.
_RAMP = np.array([(12, 8, 48), (104, 24, 124), (208, 62, 78), (250, 150, 24), (255, 240, 130)])
_COLOURS = np.stack(
    [np.interp(np.arange(256), np.linspace(0, 255, len(_RAMP)), channel) for channel in _RAMP.T],
    axis=1,
).astype(np.uint8)
_OPACITY = 0.5


def overlay(picture: Image.Image, heat: np.ndarray) -> Image.Image:
    """An RGB copy of `picture`, dimmed where `heat` is 0 and glowing where it is 1.

    Args:
        picture: Of any size and mode.
        heat: float [h, w], 0 to 1, covering the whole picture at any resolution.
    """
    levels = np.rint(np.nan_to_num(np.asarray(heat, np.float32)).clip(0, 1) * 255)
    colours = Image.fromarray(levels.astype(np.uint8))
    colours = colours.resize(picture.size, Image.Resampling.BILINEAR)
    colours.putpalette(_COLOURS.tobytes())
    return Image.blend(picture.convert("RGB"), colours.convert("RGB"), _OPACITY)
