"""Opens an image file of any supported format, and names the cause where that fails."""

import contextlib
import io
import math
import threading
from collections.abc import Iterator

import numpy as np
import pillow_heif
from PIL import ExifTags, Image

from tfrecords_tools.base import limits
from tfrecords_tools.base.errors import UserError

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF")
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_TIFF_GREY_OR_RGB = (0, 1, 2)  # Values of the tag PhotometricInterpretation.
_PNG_DEPTH = 24  # The offset of the byte that gives the bits in a channel.
_HUGE_PIXELS = 32_000_000
_ONE_HUGE_AT_A_TIME = threading.RLock()  # Each may take gigabytes while it is decoded.


@contextlib.contextmanager
def opened(data: bytes) -> Iterator[Image.Image]:
    """Yields the image, with at most 8 bits a channel. An ordinary one is not decoded yet.

    Whatever a decoder raises, here or in the block, becomes a UserError.
    """
    if not data:
        raise UserError("the file is empty")
    try:
        picture = _read_header(data)
        pixels = math.prod(picture.size) if picture else 0
        limits.check_pixels(pixels)
        is_small = picture and pixels <= _HUGE_PIXELS
        with contextlib.nullcontext() if is_small else _ONE_HUGE_AT_A_TIME:
            yield picture if picture and not _is_deep(picture, data) else _read_deep(picture, data)
    except Image.DecompressionBombError as error:
        refused_above = 2 * (Image.MAX_IMAGE_PIXELS or 0)
        limits.check_pixels(refused_above + 1)
        raise UserError(
            f"the image is past Pillow's limit of {refused_above:,} pixels in this program; scale "
            f"it down, or set PIL.Image.MAX_IMAGE_PIXELS = {limits.MAX_PIXELS:_}"
        ) from error
    except (UserError, MemoryError):
        raise
    except Exception as error:  # The decoders have no common type of error.
        raise UserError(f"the image is damaged or truncated ({str(error).strip()})") from error


def _read_header(data: bytes) -> Image.Image | None:
    """None stands for a TIFF file that Pillow cannot open, such as one of many bands."""
    with contextlib.suppress(Image.UnidentifiedImageError):
        return Image.open(io.BytesIO(data), formats=_FORMATS)
    if data.startswith(_TIFF_STARTS):
        return None
    if pillow_heif.is_supported(data):
        return pillow_heif.HeifImageFile(io.BytesIO(data))
    raise UserError("the file is not an image in a known format, or is damaged")


def _is_deep(picture: Image.Image, data: bytes) -> bool:
    if picture.format == "PNG":
        return data[_PNG_DEPTH] > 8
    tags = getattr(picture, "tag_v2", {})
    if tags.get(ExifTags.Base.PhotometricInterpretation) in _TIFF_GREY_OR_RGB:
        return max(tags.get(ExifTags.Base.BitsPerSample, (1,))) > 8
    return picture.mode.startswith(("I", "F"))


def _read_deep(picture: Image.Image | None, data: bytes) -> Image.Image:
    from tfrecords_tools.images import deep  # Its libraries are slow to import, and seldom needed.

    if picture is None or picture.format == "TIFF":
        return deep.from_tiff(data)
    picture.load()  # A PNG's EXIF may follow its pixels.
    shown = deep.from_png(data) if picture.format == "PNG" else deep.from_array(np.asarray(picture))
    shown.info["exif"] = picture.info.get("exif")
    return shown
