"""Turns a file's bytes into the network's input, in the same way for training and serving."""

import functools

import tensorflow as tf
import tensorflow.experimental.numpy as tnp

from mlcls_tf.data import exif
from tfrecords_tools.base.limits import MAX_PIXELS
from tfrecords_tools.images import levels

# Part of the feature cache's key. Raise it when the pixels of a stored image come out differently.
VERSION = 1

_JPEG_RATIOS = (1, 2, 4, 8)


def preprocess(image_bytes: tf.Tensor, size: int, least_side: int = 0) -> tf.Tensor:
    """Takes JPEG or PNG files, string [N], to whole upright images, float32 [N, size, size, 3].

    A large JPEG is decoded at reduced scale, with sides of at least `size` and `least_side`.
    """
    return tf.map_fn(
        lambda data: prepare(data, size, least_side),
        image_bytes,
        fn_output_signature=tf.TensorSpec([size, size, 3]),
    )


def prepare(data: tf.Tensor, size: int, least_side: int = 0) -> tf.Tensor:
    """`preprocess` for one file."""
    return resize(decode(data, max(size, least_side)), size)


def decode(data: tf.Tensor, size: int) -> tf.Tensor:
    """Decodes a JPEG or PNG file to uint8 [H, W, 3]: upright RGB, with transparency on white.

    A large JPEG is decoded at the smallest scale that keeps both sides at least `size`. A 16-bit
    PNG and an alpha channel follow the rules in `levels`, as they do in conversion. Other formats
    fail, because TensorFlow gets the colours of some of them wrong.
    """
    is_jpeg = exif.integer(data, 0, 2) == 0xFFD8
    is_png = exif.integer(data, 0, 4) == 0x89504E47
    with tf.control_dependencies([tf.Assert(is_jpeg | is_png, ["Not a JPEG or PNG file."])]):
        image, orientation = tf.cond(
            tf.identity(is_jpeg),
            lambda: (_decode_jpeg(data, size), exif.jpeg_orientation(data)),
            lambda: (_decode_png(data), exif.png_orientation(data)),
        )
    return exif.upright(tf.ensure_shape(image, [None, None, 3]), orientation)


def resize(image: tf.Tensor, size: int) -> tf.Tensor:
    """Stretches [H, W, 3] to float32 [size, size, 3], 0 to 255, without aliasing.

    It resizes one axis at a time, with the other axis folded into the channels. That gives the same
    values as resizing the whole image at once, in a quarter of the time.
    """

    def shrink(rows: tf.Tensor) -> tf.Tensor:
        return tf.image.resize(tf.expand_dims(rows, 1), [size, 1], antialias=True)

    short = shrink(tf.reshape(image, [tf.shape(image)[0], -1]))
    columns = tf.reshape(tf.transpose(tf.reshape(short, [size, -1])), [-1, 3 * size])
    return tf.reshape(tf.transpose(tf.reshape(shrink(columns), [3 * size, size])), [size, size, 3])


def _decode_jpeg(data: tf.Tensor, size: int) -> tf.Tensor:
    sides, channels = tf.split(tf.image.extract_jpeg_shape(data, output_type=tf.int64), [2, 1])
    # TensorFlow ignores colour profiles, without which a CMYK image has the wrong colours.
    is_managed = tf.cond(channels[0] == 4, lambda: exif.jpeg_has_profile(data), lambda: False)
    with tf.control_dependencies([tf.Assert(~is_managed, ["Convert this CMYK JPEG to RGB."])]):
        data = tf.identity(data)
    halvings = tf.reduce_min(sides) >= [size * ratio for ratio in _JPEG_RATIOS[1:]]
    decoder = functools.partial(
        tf.io.decode_jpeg, _within_limit(data, sides), channels=3, dct_method="INTEGER_ACCURATE"
    )
    return tf.switch_case(
        tf.reduce_sum(tf.cast(halvings, tf.int32)),
        [functools.partial(decoder, ratio=ratio) for ratio in _JPEG_RATIOS],
    )


# A function of its own, so that it is traced once however many graphs decode images.
@tf.function(input_signature=[tf.TensorSpec([], tf.string)], autograph=False)
def _decode_png(data: tf.Tensor) -> tf.Tensor:
    sides = tf.stack([exif.integer(data, 16, 4), exif.integer(data, 20, 4)])
    data = _within_limit(data, sides)
    is_deep, has_alpha = exif.integer(data, 24, 1) == 16, exif.png_has_alpha(data)

    def through_rgba() -> tf.Tensor:
        rgba = tf.cond(
            is_deep,
            lambda: _to_8_bits(tf.io.decode_png(data, 4, tf.uint16)),
            lambda: tf.io.decode_png(data, 4),
        )
        is_data = has_alpha & levels.alpha_is_data(levels.sample(rgba, tnp), tnp)
        return tf.cond(is_data, lambda: rgba[..., :3], lambda: _on_white(rgba))

    # If asked for alpha, TensorFlow makes an opaque PNG of under 8 bits nearly transparent.
    is_plain = ~(is_deep | has_alpha | exif.png_has_transparent_colours(data))
    return tf.cond(is_plain, lambda: tf.io.decode_png(data, 3), through_rgba)


def _to_8_bits(image: tf.Tensor) -> tf.Tensor:
    """Takes an RGBA image from uint16 to uint8."""
    colours, alpha = image[..., :3], image[..., 3:]
    black, white = levels.black_and_white(tf.reshape(levels.sample(colours, tnp), [-1]), tnp)
    parts = levels.to_8_bits(colours, black, white, tnp), levels.to_8_bits(alpha, 0, 65535, tnp)
    return tf.concat(parts, axis=-1)


def _on_white(rgba: tf.Tensor) -> tf.Tensor:
    darkness, alpha = tf.cast(~rgba[..., :3], tf.uint16), tf.cast(rgba[..., 3:], tf.uint16)
    return ~tf.cast((darkness * alpha + 127) // 255, tf.uint8)


def _within_limit(data: tf.Tensor, sides: tf.Tensor) -> tf.Tensor:
    fits = tf.reduce_prod(tf.cast(sides, tf.float64)) <= MAX_PIXELS
    with tf.control_dependencies([tf.Assert(fits, [f"Over the limit of {MAX_PIXELS:,} pixels."])]):
        return tf.identity(data)
