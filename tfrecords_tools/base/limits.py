"""How large an input may be. Larger ones are refused before they can exhaust the memory."""

import logging
import stat
import warnings
from pathlib import Path

from tfrecords_tools.base.errors import UserError

MAX_PIXELS = 250_000_000  # Phones reach 200 megapixels.
MAX_IMAGE_BYTES = 1 << 30
MAX_ANNOTATION_BYTES = 2 << 30  # COCO's largest JSON has 0.5 GB and LVIS's 1.1 GB.
MAX_XML_BYTES = 32 << 20  # An XML file describes one image.
MAX_CLASSES = 30_000  # Open Images has 20,000.
MAX_BOXES = 100_000  # In one image.
MAX_CLASS_NAME = 200  # Characters.


def configure_image_libraries() -> None:
    """Makes MAX_PIXELS the only limit, and drops warnings about odd files that name no file.

    This changes the whole process, so only the binaries call it.
    """
    from PIL import Image

    Image.MAX_IMAGE_PIXELS = MAX_PIXELS
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
    warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")
    for library in ("PIL", "tifffile", "imagecodecs"):
        logging.getLogger(library).setLevel(logging.CRITICAL)


def check_pixels(count: int) -> None:
    """Raises if an image of `count` pixels is too large. The caller names the file."""
    if count > MAX_PIXELS:
        raise UserError(f"the image is past the limit of {MAX_PIXELS:,} pixels; scale it down")


def read_annotation(path: Path, limit: int = MAX_ANNOTATION_BYTES) -> bytes:
    """The bytes of an annotation file. One that is too large is refused before it is read."""
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise UserError(f"{path}: not a regular file.")
    if (size := status.st_size) > limit:
        raise UserError(
            f"{path}: {size:,} bytes is past the limit of {limit:,} for such a file. "
            "Is it the right file? If so, split it."
        )
    return path.read_bytes()
