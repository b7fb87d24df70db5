"""Turns any image file into the picture that a viewer shows, as a plain RGB JPEG or PNG."""

import contextlib
import dataclasses
import io
import math
import struct
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageCms

from tfrecords_tools.base import limits
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.images import jpeg, levels
from tfrecords_tools.images.opening import opened

# An image of more than SHRINK_ABOVE pixels is stored with about SHRINK_TO.
SHRINK_ABOVE, SHRINK_TO = 2048 * 2048, 1536 * 1536

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@dataclasses.dataclass(frozen=True, slots=True)
class StoredImage:
    """An image as the records hold it.

    Attributes:
        data: An upright RGB JPEG or 8-bit RGB PNG.
        size: Its (width, height).
        full_size: The upright (width, height) before any shrinking.
        orientation: The original's EXIF orientation, 1 to 8.
        changes: What was done to it, for the summary.
    """

    data: bytes
    size: tuple[int, int]
    full_size: tuple[int, int]
    orientation: int = 1
    changes: tuple[str, ...] = ()


def read_image(path: Path) -> bytes:
    """The bytes of an image file. A UserError gives the cause, and the caller names the file."""
    try:
        if not path.is_file():
            raise UserError("there is no such image file")
        if path.stat().st_size > limits.MAX_IMAGE_BYTES:
            raise UserError(f"the file is past the limit of {limits.MAX_IMAGE_BYTES:,} bytes")
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"the file cannot be read ({error.strerror})") from error


def normalise(data: bytes) -> StoredImage:
    """Checks the whole image, and re-encodes it unless it can be stored as it is."""
    is_jpeg = data.startswith(jpeg.START)
    if is_jpeg and (size := _size_if_plain_jpeg(data)):
        return StoredImage(data, size, size)
    with opened(data) as picture:
        if _is_plain_png(picture, data):
            return StoredImage(data, picture.size, picture.size)
        pixels = math.prod(picture.size)
        scale = math.sqrt(SHRINK_TO / pixels) if pixels > SHRINK_ABOVE else 1
        upright, full_size, orientation = _decode(picture, scale)
        changes = {
            "image turned upright": orientation != 1,
            "large image stored smaller": scale < 1,
            "image converted to RGB": picture.mode != "RGB",
            "deep image stretched from its darkest to its brightest value": picture.info.get(
                "stretched"
            ),
            "alpha channel ignored, as it holds data and not transparency": _has_data_band(picture),
        }
    file = io.BytesIO()
    if is_jpeg:
        upright.save(file, "JPEG", quality=97, subsampling=0)
    else:
        upright.save(file, "PNG", compress_level=2)
    made = tuple(change for change, happened in changes.items() if happened)
    return StoredImage(
        file.getvalue(), upright.size, full_size, orientation, made or ("image stored as PNG",)
    )


def servable(data: bytes) -> bytes:
    """Bytes for the model's own decoder, which turns and checks RGB and grey JPEGs by itself."""
    if data.startswith(jpeg.START):
        with opened(jpeg.outline(data)) as picture:
            if picture.mode in ("RGB", "L"):
                return data
    return normalise(data).data


def open_upright(data: bytes, max_side: int | None = None) -> Image.Image:
    """The RGB picture that a viewer shows, shrunk if a side is longer than `max_side`."""
    with opened(data) as picture:
        return _decode(picture, min(1, max_side / max(picture.size)) if max_side else 1)[0]


def upright_size(data: bytes) -> tuple[int, int]:
    """The width and height that a viewer shows, from the file's header."""
    with opened(data) as picture:
        return picture.size[::-1] if _orientation(picture) >= 5 else picture.size


def _size_if_plain_jpeg(data: bytes) -> tuple[int, int] | None:
    """The size of a JPEG that can be stored as it is, once it has been checked; else None."""
    with opened(jpeg.outline(data)) as picture:
        size = picture.size
        if picture.mode != "RGB" or math.prod(size) > SHRINK_ABOVE or _orientation(picture) != 1:
            return None
        picture.draft("L", (1, 1))
        picture.load()
    return size


def _is_plain_png(picture: Image.Image, data: bytes) -> bool:
    """Whether this is a whole PNG that can be stored as it is."""
    if picture.format != "PNG" or picture.mode != "RGB" or math.prod(picture.size) > SHRINK_ABOVE:
        return False
    if "transparency" in picture.info or not data.endswith(b"IEND\xaeB`\x82"):
        return False
    Image.open(io.BytesIO(data)).verify()  # TensorFlow checks the checksums; `load` does not.
    picture.load()  # A PNG's EXIF may follow its pixels.
    return _orientation(picture) == 1


def _orientation(picture: Image.Image) -> int:
    """The EXIF orientation, 1 to 8. As in browsers, XMP and unreadable EXIF are ignored."""
    if not picture.info.get("exif"):
        return 1
    exif = Image.Exif()
    try:
        exif.load(picture.info["exif"])
        orientation = exif.get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError, OSError, struct.error):
        return 1
    return int(orientation) if orientation in _TURNS else 1


def _decode(picture: Image.Image, scale: float) -> tuple[Image.Image, tuple[int, int], int]:
    """The upright RGB picture at `scale`, its size at scale 1, and the file's orientation."""
    # Pillow's TIFF and HEIF decoders apply the orientation themselves.
    applied = getattr(picture, "tag_v2", {}).get(ExifTags.Base.Orientation)
    applied = applied or picture.info.get("original_orientation")
    width, height = picture.size
    size = max(1, round(width * scale)), max(1, round(height * scale))
    drafted = picture.draft(None, size) if picture.format in ("JPEG", "MPO") else None
    picture.load()
    orientation = _orientation(picture)
    rgb = _to_rgb(picture).resize(size, Image.Resampling.BICUBIC, drafted[1] if drafted else None)
    if orientation in _TURNS:
        rgb = rgb.transpose(_TURNS[orientation])
    rgb.info = {}
    full_size = (height, width) if orientation >= 5 else (width, height)
    return rgb, full_size, applied if applied in _TURNS else orientation


def _has_data_band(picture: Image.Image) -> bool:
    """Whether the image has an alpha channel that is not transparency."""
    if picture.mode not in ("RGBA", "LA"):
        return False
    seen = levels.sample(np.asarray(picture), np)
    return bool(levels.alpha_is_data(seen if picture.mode == "RGBA" else seen[:, [0, 0, 0, 1]], np))


def _to_rgb(picture: Image.Image) -> Image.Image:
    if picture.mode == "CMYK" and (profile := picture.info.get("icc_profile")):
        with contextlib.suppress(ImageCms.PyCMSError):  # Viewers ignore a broken profile too.
            srgb = ImageCms.createProfile("sRGB")
            managed = ImageCms.profileToProfile(
                picture, io.BytesIO(profile), srgb, outputMode="RGB"
            )
            picture = managed or picture
    if picture.has_transparency_data and not _has_data_band(picture):
        rgba = picture.convert("RGBA")
        picture = Image.new("RGB", picture.size, "white")
        picture.paste(rgba, mask=rgba)
    return picture if picture.mode == "RGB" else picture.convert("RGB")
