"""Reads images of more than 8 bits a channel, which Pillow clips, cuts to 8 bits or cannot open."""

import io

import imagecodecs
import numpy as np
import tifffile
from PIL import ExifTags, Image

from tfrecords_tools.base import limits
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.images import levels

_GREY = (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.MINISWHITE)
_ALPHA = (tifffile.EXTRASAMPLE.ASSOCALPHA, tifffile.EXTRASAMPLE.UNASSALPHA)


def from_png(data: bytes) -> Image.Image:
    """A 16-bit PNG file in 8 bits."""
    return from_array(imagecodecs.png_decode(data))


def from_tiff(data: bytes) -> Image.Image:
    """The first page of a TIFF file in 8 bits, with its orientation as EXIF."""
    with tifffile.TiffFile(io.BytesIO(data)) as file:
        page = file.pages.first
        limits.check_pixels(page.imagewidth * page.imagelength * page.imagedepth)
        has_alpha = len(page.extrasamples) == 1 and page.extrasamples[0] in _ALPHA
        bands = page.samplesperpixel - has_alpha
        if page.photometric not in (*_GREY, tifffile.PHOTOMETRIC.RGB):
            raise UserError("this TIFF's colours are neither RGB nor grey; save it as RGB")
        if page.photometric in _GREY and bands not in (1, 3):
            raise UserError(
                f"the TIFF has {bands} bands, and does not say which are red, green and blue; "
                "save the one or three bands to learn from as a grey or RGB image"
            )
        # The axes are planes, depth, rows, columns and samples. Bands are the first or the last.
        planes = page.asarray(maxworkers=1).reshape(page.shaped)[:, 0]
        values = np.moveaxis(planes, 0, 2).reshape(*planes.shape[1:3], -1)
        picture = from_array(
            values[..., : min(bands, 3) + has_alpha],
            invert=page.photometric == tifffile.PHOTOMETRIC.MINISWHITE,
        )
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = int(page.tags.valueof("Orientation", 1))
    picture.info["exif"] = exif.tobytes()
    return picture


def from_array(values: np.ndarray, *, invert: bool = False) -> Image.Image:
    """Takes [H, W] or [H, W, C] to 8 bits. The last of two or four channels is alpha.

    `info["stretched"]` of the result tells whether its contrast was stretched.
    """
    values = np.atleast_3d(values)
    colours = values[..., : 3 if values.shape[2] >= 3 else 1]
    # Grey counts three times, as it does in the SavedModel, which decodes everything to RGB.
    seen = np.repeat(levels.sample(colours, np), 3 // colours.shape[2])
    seen = seen[np.isfinite(seen)]
    if not seen.size:
        raise UserError("the image's pixels are all NaN or infinite")
    black, white = levels.black_and_white(seen, np)
    pixels = levels.to_8_bits(np.nan_to_num(colours, nan=black), black, white, np)
    pixels = ~pixels if invert else pixels
    if values.shape[2] in (2, 4):
        opaque = np.iinfo(values.dtype).max if values.dtype.kind in "iu" else 1
        alpha = levels.to_8_bits(np.nan_to_num(values[..., -1]), 0, opaque, np)
        pixels = np.dstack([pixels, alpha])
    picture = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    picture.info["stretched"] = black != 0 or white not in levels.USUAL_WHITES
    return picture
