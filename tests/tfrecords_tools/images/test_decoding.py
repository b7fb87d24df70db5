import io
import struct
import subprocess
import sys
import zlib

import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tfrecords_tools.base import limits
from tfrecords_tools.base.errors import UserError
from tfrecords_tools.images import decoding

RED, GREEN, BLUE, WHITE = (255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 255)
QUARTERS = np.array([[RED, GREEN], [BLUE, WHITE]], np.uint8).repeat(16, 0).repeat(32, 1)
NOISE = np.random.default_rng(0).integers(0, 256, (40, 56, 3), np.uint8)
# What a camera stores for the upright picture `a`, after the EXIF standard's table.
AS_SHOT = {
    1: lambda a: a,
    2: lambda a: a[:, ::-1],
    3: lambda a: a[::-1, ::-1],
    4: lambda a: a[::-1],
    5: lambda a: a.swapaxes(0, 1),
    6: lambda a: np.rot90(a),
    7: lambda a: a[::-1, ::-1].swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


def encode(picture, kind, orientation=None, **settings):
    if isinstance(picture, np.ndarray):
        picture = Image.fromarray(np.ascontiguousarray(picture))
    if orientation:
        exif = Image.Exif()
        exif[0x0112] = orientation
        settings["exif"] = exif.tobytes()
    file = io.BytesIO()
    if kind == "HEIF":
        pillow_heif.from_bytes(picture.mode, picture.size, picture.tobytes()).save(file, **settings)
    else:
        picture.save(file, kind, **settings)
    return file.getvalue()


def stored_pixels(data):
    picture = Image.open(io.BytesIO(decoding.normalise(data).data))
    assert picture.mode == "RGB"
    assert picture.format in ("JPEG", "PNG")
    assert picture.getexif().get(0x0112, 1) == 1
    return np.asarray(picture).astype(int)


def assert_quarters(pixels):
    assert pixels.shape == QUARTERS.shape
    np.testing.assert_allclose(pixels[8::16, 16::32], QUARTERS[8::16, 16::32], atol=12)


@pytest.mark.parametrize(
    "data",
    [
        encode(NOISE, "JPEG"),
        encode(NOISE, "JPEG", orientation=1),
        encode(NOISE, "JPEG", progressive=True),
        encode(NOISE, "JPEG", restart_marker_blocks=2),
        encode(NOISE, "JPEG", exif=b"Exif\0\0not a TIFF header"),
        encode(NOISE, "JPEG") + b"a motion photo's video",
        encode(NOISE, "PNG"),
    ],
    ids=["plain", "exif", "progressive", "restarts", "broken exif", "trailer", "png"],
)
def test_an_ordinary_image_is_stored_byte_for_byte(data):
    assert decoding.normalise(data) == decoding.StoredImage(data, (56, 40), (56, 40))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "HEIF"])
@pytest.mark.parametrize("orientation", AS_SHOT)
def test_every_orientation_is_stored_upright(kind, orientation):
    data = encode(AS_SHOT[orientation](QUARTERS), kind, orientation)
    assert_quarters(stored_pixels(data))
    stored = decoding.normalise(data)
    assert (stored.full_size, stored.orientation) == ((64, 32), orientation)
    assert decoding.open_upright(data, max_side=32).size == (32, 16)


@pytest.mark.parametrize(
    ("kind", "settings"), [("BMP", {}), ("TIFF", {}), ("PPM", {}), ("WEBP", {"lossless": True})]
)
def test_other_formats_lose_nothing(kind, settings):
    np.testing.assert_array_equal(stored_pixels(encode(NOISE, kind, **settings)), NOISE)


@pytest.mark.parametrize(
    ("mode", "kind"),
    [("CMYK", "JPEG"), ("CMYK", "TIFF"), ("P", "BMP"), ("P", "PNG"), ("P", "GIF"), ("RGB", "AVIF")],
)
def test_other_modes_keep_their_colours(mode, kind):
    assert_quarters(stored_pixels(encode(Image.fromarray(QUARTERS).convert(mode), kind)))


@pytest.mark.parametrize(
    ("value", "kind"),
    [
        (np.uint8(100), "JPEG"),
        (np.uint8(100), "PNG"),
        (np.uint16(25700), "PNG"),
        (np.uint16(25700), "TIFF"),
        (np.uint16(25700), "PPM"),
        (np.float32(100 / 255), "TIFF"),
    ],
)
def test_grey_of_any_depth(value, kind):
    assert (stored_pixels(encode(np.full((8, 8), value), kind)) == 100).all()


def png_of(width, height, depth, rows):
    chunks = [b"IHDR" + struct.pack(">IIBB3x", width, height, depth, 2)]
    chunks += [b"IDAT" + zlib.compress(rows), b"IEND"]
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def test_16_bit_colour_is_stored_in_8():
    data = png_of(1, 1, 16, b"\0" + struct.pack(">3H", 65535, 25700, 0))
    assert stored_pixels(data).tolist() == [[[255, 100, 0]]]
    assert decoding.normalise(data).data[24] == 8


@pytest.mark.parametrize(("kind", "settings"), [("PNG", {}), ("WEBP", {"lossless": True})])
def test_transparency_is_laid_on_white(kind, settings):
    rgba = np.array([[[0, 0, 0, 0], [255, 0, 0, 255], [0, 0, 0, 51]]], np.uint8)
    assert stored_pixels(encode(rgba, kind, **settings)).tolist() == [
        [[255, 255, 255], [255, 0, 0], [204, 204, 204]]
    ]


def test_a_transparent_colour_is_white_too():
    pixels = stored_pixels(encode(QUARTERS, "PNG", transparency=RED))
    assert pixels[0, [0, -1]].tolist() == [list(WHITE), list(GREEN)]


def test_a_50_megapixel_photo_is_stored_smaller():
    stored = decoding.normalise(encode(Image.new("L", (8160, 6120), 90), "JPEG", orientation=6))
    assert stored.full_size == (6120, 8160)
    assert stored.size == Image.open(io.BytesIO(stored.data)).size == (1330, 1774)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "BMP"])
def test_one_pixel(kind):
    assert stored_pixels(encode(np.full((1, 1, 3), 128, np.uint8), kind)).tolist() == [[[128] * 3]]


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [16_000, 60_000])
@pytest.mark.parametrize("call", [decoding.normalise, decoding.servable, decoding.open_upright])
def test_too_many_pixels_are_refused_from_the_header(call, side, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", limits.MAX_PIXELS)
    jpeg = encode(NOISE, "JPEG").replace(struct.pack(">2H", 40, 56), struct.pack(">H", side) * 2, 1)
    for data in (jpeg, png_of(side, side, 8, b"")):
        with pytest.raises(UserError, match="limit of 250,000,000 pixels"):
            call(data)


def test_pillows_own_limit_is_respected_and_named(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    with pytest.raises(UserError, match=r"limit of 2,000 pixels.*MAX_IMAGE_PIXELS = 250_000_000"):
        decoding.servable(encode(NOISE, "JPEG"))


def test_only_a_binary_changes_pillows_settings(tmp_path):
    (tmp_path / "a.heic").write_bytes(encode(NOISE, "HEIF"))
    large = struct.pack(">2H", 15_000, 16_000)
    (tmp_path / "b.jpg").write_bytes(
        encode(NOISE, "JPEG").replace(struct.pack(">2H", 40, 56), large, 1)
    )
    script = """
import pathlib, warnings, numpy
from PIL import Image
before = Image.MAX_IMAGE_PIXELS, list(warnings.filters)
from tfrecords_tools import preview
from tfrecords_tools.base import cli
from tfrecords_tools.images import decoding
decoding.normalise(pathlib.Path("a.heic").read_bytes())
assert before == (Image.MAX_IMAGE_PIXELS, warnings.filters) and "HEIF" not in Image.OPEN
def main(_):
    print(len(decoding.servable(pathlib.Path("b.jpg").read_bytes())))
cli.run(preview.PreviewOptions, main)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert (done.stderr, int(done.stdout)) == (b"", (tmp_path / "b.jpg").stat().st_size)


@given(st.floats(0, 0.95), st.booleans(), st.booleans())
def test_a_jpeg_cut_anywhere_is_refused(share, progressive, padded):
    # The comment stands for an EXIF thumbnail, whose end marker is not the photo's.
    data = encode(NOISE, "JPEG", progressive=progressive, comment=b"\xff\xd9")
    cut = data[: int(share * len(data))]
    with pytest.raises(UserError, match=r"truncated|empty|damaged"):
        decoding.normalise(cut.ljust(len(data), b"\0") if padded else cut)


def test_the_quick_jpeg_check_accepts_garbled_pixels_and_only_what_decodes():
    whole = encode(NOISE[:16, :16], "JPEG")
    first_pixels = whole.index(b"\xff\xda") + 14
    verdicts = set()
    for place in range(180, len(whole) - 4, 5):
        for damage in (b"\xff\xc4", b"\xff\x55", b"\x7f\xfe"):
            data = whole[:place] + damage + whole[place + 2 :]
            try:
                accepted = decoding.normalise(data).data == data
            except UserError:
                accepted = False
            if accepted:
                Image.open(io.BytesIO(data)).load()
            if place > first_pixels and b"\xff" not in data[place - 1 : place + 3]:
                assert accepted  # Only pixels changed, and any bits decode.
            verdicts.add(accepted)
    assert verdicts == {True, False}


def test_a_stray_marker_that_swallows_the_end_of_a_jpeg_is_refused():
    data = encode(NOISE, "JPEG")
    with pytest.raises(UserError, match="runs past its end"):
        decoding.normalise(data[:-50] + b"\xff\xea\x70\x00" + data[-46:])


def test_a_jpeg_with_a_bad_table_is_refused():
    data = bytearray(encode(NOISE, "JPEG"))
    data[data.index(b"\xff\xc4") + 5] = 200
    with pytest.raises(UserError, match="damaged"):
        decoding.normalise(bytes(data))


@pytest.mark.parametrize("kind", ["PNG", "WEBP", "BMP", "TIFF", "GIF", "HEIF"])
def test_other_cut_files_are_refused(kind):
    data = encode(NOISE, kind)
    with pytest.raises(UserError, match="damaged"):
        decoding.normalise(data[: len(data) * 2 // 3])


def test_servable_passes_jpegs_and_transcodes_the_rest():
    for data in (encode(NOISE, "JPEG", orientation=6), encode(NOISE[..., 0], "JPEG")):
        assert decoding.servable(data) is data
    for data in (encode(Image.new("CMYK", (4, 4)), "JPEG"), encode(NOISE, "PNG", orientation=6)):
        assert decoding.servable(data) == decoding.normalise(data).data != data
    with pytest.raises(UserError, match="not an image"):
        decoding.servable(b"<html>404</html>")
