import io
import struct

import hypothesis
import hypothesis.strategies as st
import imagecodecs
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageOps

from mlcls_tf.data import exif, preprocessing
from mlcls_tf.encoders.spec import EncoderSpec
from tfrecords_tools.images import decoding

PICTURE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (6, 10, 3), np.uint8))
FILE = [tf.TensorSpec([], tf.string)]

decode = tf.function(lambda data: preprocessing.decode(data, 16), FILE, autograph=False)
orientation_of = tf.function(exif.jpeg_orientation, FILE, autograph=False)


def encoded(picture, format, **options):
    file = io.BytesIO()
    picture.save(file, format, **options)
    return file.getvalue()


def tiff(orientation, order, kind="H"):
    """A directory of an image width, which a careless reader might take, and the orientation."""
    header = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HIH", 42, 8, 2)
    width = struct.pack(f"{order}HHIHH", 0x0100, 3, 1, 7, 0)
    value = struct.pack(order + kind, orientation).ljust(4, b"\0")
    entry = struct.pack(f"{order}HHI", 0x0112, {"H": 3, "I": 4}[kind], 1) + value
    return header + width + entry + bytes(4)


def segment(marker, content):
    return struct.pack(">BBH", 0xFF, marker, len(content) + 2) + content


def jpeg_with(*segments):
    return b"\xff\xd8" + b"".join(segments) + encoded(PICTURE, "JPEG", subsampling=0)[2:]


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_turned_as_pillow_turns_it(orientation, order):
    block = b"Exif\0\0" + tiff(orientation, order)
    for data in (jpeg_with(segment(0xE1, block)), encoded(PICTURE, "PNG", exif=block)):
        wanted = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))), int)
        assert wanted.shape[0] == (10 if orientation > 4 else 6)
        np.testing.assert_allclose(decode(data), wanted, atol=1)


def test_only_the_photos_own_orientation_counts():
    own = b"Exif\0\0" + tiff(6, "<")
    thumbnail = jpeg_with(segment(0xE1, b"Exif\0\0" + tiff(3, ">")))
    xmp = segment(0xE1, b'http://ns.adobe.com/xap/1.0/\0<x tiff:Orientation="8"/>')
    preview = segment(0xED, thumbnail)
    assert orientation_of(jpeg_with(segment(0xE1, own + thumbnail))) == 6
    assert orientation_of(jpeg_with(xmp, preview, b"\xff\xff", segment(0xE1, own))) == 6
    assert orientation_of(jpeg_with(xmp, preview)) == 1
    assert orientation_of(jpeg_with() + thumbnail) == 1
    assert orientation_of(jpeg_with(segment(0xE1, b"Exif\0\0" + tiff(8, ">", "I")))) == 8


@hypothesis.given(st.sampled_from([b"", b"II*\0", b"MM\0*\0\0\0\x08"]), st.binary(max_size=40))
def test_damaged_exif_leaves_the_picture_readable(start, rest):
    found = decode(jpeg_with(segment(0xE1, b"Exif\0\0" + start + rest))).numpy()
    assert sorted(found.ravel()) == sorted(decode(jpeg_with()).numpy().ravel())


def test_transparency_lies_on_white():
    rgba = np.uint8([[[10, 20, 30, 255], [10, 20, 30, 0], [0, 100, 255, 51]]])
    found = decode(encoded(Image.fromarray(rgba), "PNG"))
    assert found.numpy().tolist() == [[[10, 20, 30], [255, 255, 255], [204, 224, 255]]]


@hypothesis.settings(max_examples=150)
@hypothesis.given(
    st.sampled_from([(1, 1), (1, 2), (9, 7), (40, 30), (30, 600)]),
    st.integers(1, 4),
    st.sampled_from([(0, 2), (0, 200), (0, 256), (0, 1024), (31_000, 33_000), (0, 65_536)]),
    st.booleans(),
    st.sampled_from(["nothing", "hot pixel", "border"]),
)
def test_the_graph_and_conversion_show_any_png_alike(shape, channels, span, is_deep, oddity):
    values = np.random.default_rng(0).integers(*span, (*shape, channels)).astype(np.uint16)
    values[0, : {"nothing": 0, "hot pixel": 1, "border": None}[oddity]] = 65_535
    data = imagecodecs.png_encode(values if is_deep else values.astype(np.uint8))
    stored = Image.open(io.BytesIO(decoding.normalise(data).data))
    np.testing.assert_array_equal(decode(data), stored)


@pytest.mark.parametrize("depth", [np.uint8, np.uint16])
def test_a_transparent_grey_is_white_at_any_depth(depth):
    step = np.iinfo(depth).max // 255
    data = encoded(Image.fromarray(depth([[0, 100, 200]]) * step), "PNG", transparency=100 * step)
    for found in (decode(data).numpy(), np.asarray(decoding.open_upright(data))):
        assert found[0, :, 0].tolist() == [0, 255, 200]


@pytest.mark.parametrize("colours", [2, 4, 16, 256])
def test_a_palette_of_any_depth_is_opaque(colours):
    picture = PICTURE.quantize(colours)
    np.testing.assert_array_equal(decode(encoded(picture, "PNG")), picture.convert("RGB"))


@pytest.mark.parametrize(
    ("size", "decoded"),
    [((31, 64), (31, 64)), ((32, 64), (16, 32)), ((100, 64), (25, 16)), ((512, 256), (64, 32))],
)
def test_large_jpegs_are_decoded_smaller_but_not_below_the_input(size, decoded):
    assert tuple(decode(encoded(Image.new("RGB", size), "JPEG")).shape[1::-1]) == decoded


def test_resizing_does_not_alias():
    stripes = np.zeros((64, 64, 3), np.uint8)
    stripes[:, ::4] = 200
    np.testing.assert_allclose(preprocessing.resize(stripes, 16)[:, 1:-1], 50, atol=0.01)


@hypothesis.given(st.integers(1, 70), st.integers(1, 70), st.integers(1, 40))
def test_resizing_is_pillows_bilinear(height, width, size):
    image = np.random.default_rng(size).integers(0, 256, (height, width, 3), np.uint8)
    planes = (Image.fromarray(np.float32(plane)) for plane in np.moveaxis(image, 2, 0))
    expected = [each.resize((size, size), Image.Resampling.BILINEAR) for each in planes]
    found = preprocessing.resize(tf.constant(image), size)
    np.testing.assert_allclose(found, np.dstack(expected), atol=0.01)


@pytest.mark.parametrize(
    ("size", "sides", "decoded"),
    [(112, (300, 440), (300, 440)), (112, (900, 900), (225, 225)), (252, (4000, 3000), (500, 375))],
)
def test_a_jpeg_keeps_pixels_enough_to_antialias(size, sides, decoded):
    noise = np.random.default_rng(0).integers(0, 256, sides[::-1], np.uint8)
    data = encoded(Image.fromarray(noise), "JPEG")
    (picture := Image.open(io.BytesIO(data))).draft("L", decoded)
    expected = picture.convert("F").resize((size, size), Image.Resampling.BILINEAR)
    found = preprocessing.prepare(tf.constant(data), size, EncoderSpec("dinov2", size).least_side)
    np.testing.assert_allclose(found[..., 0], expected, atol=0.5)
