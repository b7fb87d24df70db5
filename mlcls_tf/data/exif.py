"""Reads inside the graph what TensorFlow's decoders ignore: above all, the EXIF orientation."""

import tensorflow as tf

_ORIENTATION_TAG = 0x0112
_START_OF_SCAN = 0xDA
_APP1, _APP2 = 0xE1, 0xE2


def integer(data: tf.Tensor, offset: tf.Tensor | int, size: int) -> tf.Tensor:
    """The big-endian int64 in `size` bytes of the string `data`, padded with zeros."""
    return _number(_bytes(data, offset, size), False)


def jpeg_orientation(data: tf.Tensor) -> tf.Tensor:
    """The orientation, 1 to 8, of a JPEG file."""
    found, offset = _find_segment(data, _APP1, b"Exif")
    return tf.cond(found, lambda: _tiff_orientation(data, offset + 10), lambda: _int64(1))


def jpeg_has_profile(data: tf.Tensor) -> tf.Tensor:
    """Whether a JPEG file carries an ICC colour profile."""
    return _find_segment(data, _APP2, b"ICC_PROFILE")[0]


def png_orientation(data: tf.Tensor) -> tf.Tensor:
    """The orientation, 1 to 8, in a PNG file's eXIf chunk."""
    return _tiff_orientation(data, _find_chunk(data, b"eXIf", b"IEND") + 8)


def png_has_alpha(data: tf.Tensor) -> tf.Tensor:
    """Whether a PNG file has an alpha channel, which its colour type tells."""
    return integer(data, 25, 1) >= 4


def png_has_transparent_colours(data: tf.Tensor) -> tf.Tensor:
    """Whether a PNG file names some colours as transparent."""
    return _text(data, _find_chunk(data, b"tRNS", b"IDAT") + 4, 4) == b"tRNS"


def upright(image: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    """Turns an image [H, W, 3] the way that a viewer does."""

    def when(*values: int) -> tf.Tensor:
        return tf.reduce_any(orientation == _int64(values))

    turned = tf.cond(when(5, 6, 7, 8), lambda: tf.transpose(image, [1, 0, 2]), lambda: image)
    mirrored = tf.cond(when(2, 3, 6, 7), lambda: tf.reverse(turned, [1]), lambda: turned)
    return tf.cond(when(3, 4, 7, 8), lambda: tf.reverse(mirrored, [0]), lambda: mirrored)


def _find_segment(data: tf.Tensor, marker: int, name: bytes) -> tuple[tf.Tensor, tf.Tensor]:
    """Whether a JPEG file has a segment, and its offset.

    This steps from segment to segment, as a plain search could find one inside a thumbnail.
    """

    def is_wanted(offset: tf.Tensor) -> tf.Tensor:
        return (_text(data, offset + 1, 1) == bytes([marker])) & (
            _text(data, offset + 4, len(name)) == name
        )

    def before_wanted(offset: tf.Tensor) -> tf.Tensor:
        lead, kind = tf.unstack(_bytes(data, offset, 2))
        return (lead == 0xFF) & (kind != _START_OF_SCAN) & ~is_wanted(offset)

    def skip(offset: tf.Tensor) -> list[tf.Tensor]:
        is_fill = _text(data, offset + 1, 1) == b"\xff"
        return [offset + tf.where(is_fill, _int64(1), 2 + integer(data, offset + 2, 2))]

    (offset,) = tf.while_loop(before_wanted, skip, [_int64(2)])
    return is_wanted(offset), offset


def _find_chunk(data: tf.Tensor, *kinds: bytes) -> tf.Tensor:
    """The offset of a PNG file's first chunk of one of `kinds`, or one past its end."""
    (offset,) = tf.while_loop(
        lambda at: tf.reduce_all(_text(data, at + 4, 4) != tf.constant([*kinds, b""])),
        lambda at: [at + 12 + integer(data, at, 4)],
        [_int64(8)],
    )
    return offset


def _tiff_orientation(data: tf.Tensor, start: tf.Tensor) -> tf.Tensor:
    """Looks the tag up in the first directory of the TIFF structure at `start`."""
    order = _text(data, start, 2)
    little = order == b"II"
    directory = start + _number(_bytes(data, start + 4, 4), little)
    count = _number(_bytes(data, directory, 2), little)
    entries = tf.reshape(_bytes(data, directory + 2, 12 * 256), [256, 12])[:count]
    is_long = _number(entries[:, 2:4], little) == 4
    values = tf.where(is_long, _number(entries[:, 8:], little), _number(entries[:, 8:10], little))
    found = (_number(entries[:, :2], little) == _ORIENTATION_TAG) & (little | (order == b"MM"))
    return tf.maximum(tf.reduce_max(tf.where(found, values, _int64(1))), 1)


def _text(data: tf.Tensor, offset: tf.Tensor | int, size: int) -> tf.Tensor:
    start = tf.minimum(tf.cast(offset, tf.int64), tf.cast(tf.strings.length(data), tf.int64))
    return tf.strings.substr(data, start, _int64(size))


def _bytes(data: tf.Tensor, offset: tf.Tensor | int, size: int) -> tf.Tensor:
    raw = tf.io.decode_raw(_text(data, offset, size), tf.uint8, fixed_length=size)
    return tf.cast(raw, tf.int64)


def _number(digits: tf.Tensor, little: tf.Tensor | bool) -> tf.Tensor:
    places = [256**place for place in range(digits.shape[-1])]
    return tf.reduce_sum(digits * tf.where(little, _int64(places), _int64(places[::-1])), axis=-1)


def _int64(value: object) -> tf.Tensor:
    return tf.constant(value, tf.int64)
