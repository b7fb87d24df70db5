"""Checks a JPEG file's structure without decoding its pixels."""

import re

from tfrecords_tools.base.errors import UserError

START = b"\xff\xd8\xff"
_END = b"\xff\xd9"
_SCAN = b"\xff\xda"
_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")  # Not an escaped byte, a restart or padding.


def outline(data: bytes) -> bytes:
    """A JPEG file that fails to decode exactly when `data` would, and is usually far quicker.

    libjpeg fails on bad tables and markers, and decodes whatever bits lie between them. So where a
    single scan runs straight to the end marker, its compressed pixels can be left out.

    Raises:
        UserError: The file has no end marker. Pillow may forgive that, and TensorFlow does not.
    """
    position, first_pixels = 2, None
    while marker := _MARKER.search(data, position):
        if marker[0] == _END:
            return data[:position] + _END if position == first_pixels else data
        position = marker.end() + int.from_bytes(data[marker.end() : marker.end() + 2])
        if marker[0] == _SCAN and first_pixels is None:
            first_pixels = position
    if position > len(data):
        raise UserError("the image is damaged or truncated: a segment runs past its end")
    raise UserError("the image is truncated")
