"""From any photo to the picture that a viewer shows, in a form that TensorFlow decodes alike."""

import contextlib
import dataclasses
import io
import math
import re
import struct
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageCms, ImageFile

from tfrecords_tools.base import limits
from tfrecords_tools.base.errors import UserError

# A picture of more pixels than the first is stored with as many as the second.
SHRINK_ABOVE, SHRINK_TO = 2048 * 2048, 1536 * 1536

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "HEIF")
_JPEG_FORMATS = ("JPEG", "MPO")  # Phones append a depth map or a preview, which makes an MPO.
_JPEG_END = b"\xff\xd9"
_JPEG_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")  # Not an escape, a restart or padding.
_HUGE_PIXELS = 32_000_000
_ONE_HUGE_AT_A_TIME = threading.Lock()  # Each may take gigabytes while it is decoded.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

pillow_heif.register_heif_opener()
Image.init()
Image.MAX_IMAGE_PIXELS = limits.MAX_PIXELS
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # We refuse instead.
warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")  # Of odd EXIF, naming no file.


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
    with _opened(data) as picture:
        is_jpeg, mode, size = picture.format in _JPEG_FORMATS, picture.mode, picture.size
        if _is_storable(picture, data):
            if is_jpeg:
                _check_jpeg(picture, data)
            return StoredImage(data, size, size)
        pixels = math.prod(size)
        scale = math.sqrt(SHRINK_TO / pixels) if pixels > SHRINK_ABOVE else 1
        with _ONE_HUGE_AT_A_TIME if pixels > _HUGE_PIXELS else contextlib.nullcontext():
            upright, full_size, orientation = _decode(picture, scale)
    file = io.BytesIO()
    if is_jpeg:
        upright.save(file, "JPEG", quality=97, subsampling=0)
    else:
        upright.save(file, "PNG", compress_level=2)
    changes = {
        "image turned upright": orientation != 1,
        "large image stored smaller": scale < 1,
        "image converted to RGB": mode != "RGB",
    }
    made = tuple(change for change, happened in changes.items() if happened)
    return StoredImage(
        file.getvalue(), upright.size, full_size, orientation, made or ("image stored as PNG",)
    )


def servable(data: bytes) -> bytes:
    """Bytes for the exported model, which turns and checks RGB and grey JPEGs by itself."""
    with _opened(data) as picture:
        if picture.format in _JPEG_FORMATS and picture.mode in ("RGB", "L"):
            return data
    return normalise(data).data


def open_upright(data: bytes, max_side: int | None = None) -> Image.Image:
    """The RGB picture that a viewer shows, shrunk if a side is longer than `max_side`."""
    with _opened(data) as picture:
        return _decode(picture, min(1, max_side / max(picture.size)) if max_side else 1)[0]


@contextlib.contextmanager
def _opened(data: bytes) -> Iterator[ImageFile.ImageFile]:
    """Reads the header. Whatever a decoder raises, then or in the block, becomes a UserError."""
    if not data:
        raise UserError("the file is empty")
    too_large = f"the image is past the limit of {limits.MAX_PIXELS:,} pixels; scale it down"
    try:
        file = io.BytesIO(data)
        picture = Image.open(file, formats=[name for name in _FORMATS if name in Image.OPEN])
        if math.prod(picture.size) > limits.MAX_PIXELS:
            raise UserError(too_large)
        # A download that stopped may be padded with zeros, which decode without an error.
        if picture.format in _JPEG_FORMATS and data.rfind(_JPEG_END, file.tell()) < 0:
            raise UserError("the image is truncated")
        yield picture
    except Image.DecompressionBombError as error:
        raise UserError(too_large) from error
    except Image.UnidentifiedImageError as error:
        raise UserError("the file is not an image in a known format, or is damaged") from error
    except (UserError, MemoryError):
        raise
    except Exception as error:  # Pillow's decoders have no common type of error.
        raise UserError(f"the image is damaged or truncated ({str(error).strip()})") from error


def _is_storable(picture: Image.Image, data: bytes) -> bool:
    if picture.mode != "RGB" or math.prod(picture.size) > SHRINK_ABOVE:
        return False
    if picture.format == "PNG":
        bit_depth = data[24]
        if bit_depth != 8 or "transparency" in picture.info or not data.endswith(b"IEND\xaeB`\x82"):
            return False
        Image.open(io.BytesIO(data)).verify()  # TensorFlow checks the checksums; `load` does not.
        picture.load()  # A PNG's EXIF may follow its pixels.
    elif picture.format not in _JPEG_FORMATS:
        return False
    return _orientation(picture) == 1


def _check_jpeg(picture: ImageFile.ImageFile, data: bytes) -> None:
    """Raises what decoding would, for a JPEG of which only the header has been read.

    libjpeg fails on tables and markers, and decodes any bits between them. So where one scan runs
    straight to the end marker, decoding the header alone checks as much, in a fraction of the time.
    """
    assert picture.fp is not None
    scan = picture.fp.tell()
    marker = _JPEG_MARKER.search(data, scan)
    if marker and marker[0] == _JPEG_END:
        picture.fp = io.BytesIO(data[:scan] + _JPEG_END)
    while marker and marker[0] != _JPEG_END:
        length = int.from_bytes(data[marker.end() : marker.end() + 2])
        marker = _JPEG_MARKER.search(data, marker.end() + length)
    if marker is None:  # Pillow forgives this, and TensorFlow does not.
        raise UserError("the image is damaged: a segment runs past its end")
    picture.draft("L", (1, 1))
    picture.load()


def _orientation(picture: Image.Image) -> int:
    """The turn that EXIF asks for. As in browsers, XMP and unreadable EXIF ask for none."""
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
    # The TIFF and HEIF decoders turn the picture themselves.
    applied = getattr(picture, "tag_v2", {}).get(ExifTags.Base.Orientation)
    applied = applied or picture.info.get("original_orientation")
    width, height = picture.size
    size = max(1, round(width * scale)), max(1, round(height * scale))
    drafted = picture.draft(None, size) if picture.format in _JPEG_FORMATS else None
    picture.load()
    orientation = _orientation(picture)
    rgb = _to_rgb(picture).resize(size, Image.Resampling.BICUBIC, drafted[1] if drafted else None)
    if orientation in _TURNS:
        rgb = rgb.transpose(_TURNS[orientation])
    rgb.info = {}
    full_size = (height, width) if orientation >= 5 else (width, height)
    return rgb, full_size, applied if applied in _TURNS else orientation


def _to_rgb(picture: Image.Image) -> Image.Image:
    if picture.mode.startswith(("I", "F")):  # Pillow would clip these to white.
        values = np.nan_to_num(np.asarray(picture, np.float32))
        white = 65535 if picture.mode != "F" else 1 if values.max() <= 1 else 255
        picture = Image.fromarray(np.rint(values * (255 / white)).clip(0, 255).astype(np.uint8))
    if picture.mode == "CMYK" and (profile := picture.info.get("icc_profile")):
        with contextlib.suppress(ImageCms.PyCMSError):  # Viewers ignore a broken profile too.
            srgb = ImageCms.createProfile("sRGB")
            managed = ImageCms.profileToProfile(
                picture, io.BytesIO(profile), srgb, outputMode="RGB"
            )
            picture = managed or picture
    if picture.has_transparency_data:
        rgba = picture.convert("RGBA")
        picture = Image.new("RGB", picture.size, "white")
        picture.paste(rgba, mask=rgba)
    return picture if picture.mode == "RGB" else picture.convert("RGB")
