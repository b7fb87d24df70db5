import io

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tfrecords_tools.base.errors import UserError
from tfrecords_tools.images import decoding

GREY = np.arange(256).reshape(8, 32)  # Every level once, so a stretch gives exactly this.
COLOUR = np.dstack([GREY, GREY[::-1], GREY // 2])
NOISE = np.random.default_rng(0).integers(0, 256, (40, 50, 4), np.uint8)


def tiff(values, **settings):
    file = io.BytesIO()
    settings.setdefault("photometric", "rgb" if values.ndim == 3 else "minisblack")
    tifffile.imwrite(file, values, **settings)
    return file.getvalue()


def png(values):
    return imagecodecs.png_encode(np.ascontiguousarray(values))


def pgm(values):
    return b"P5 32 8 65535 " + values.astype(">u2").tobytes()


def shown(data):
    pixels = np.asarray(Image.open(io.BytesIO(decoding.normalise(data).data)))
    np.testing.assert_array_equal(decoding.open_upright(data), pixels)
    return pixels.astype(int)


def as_rgb(levels):
    return np.broadcast_to(np.atleast_3d(levels), (*levels.shape[:2], 3))


@pytest.mark.parametrize(
    ("write", "levels"), [(png, GREY), (png, COLOUR), (tiff, GREY), (tiff, COLOUR), (pgm, GREY)]
)
@pytest.mark.parametrize(("step", "offset"), [(4, 0), (16, 0), (64, 0), (8, 31_744)])
def test_few_bits_in_16_get_the_whole_range(write, levels, step, offset):
    data = write(np.uint16(levels * step + offset))
    np.testing.assert_array_equal(shown(data), as_rgb(levels))
    assert any("stretched" in change for change in decoding.normalise(data).changes)


@given(st.floats(-1e4, -1), st.floats(0.01, 1e4), st.sampled_from(["f4", "f8", ">f4"]))
def test_floats_of_any_range_keep_their_contrast(offset, step, kind):
    for levels in (GREY, COLOUR):
        found = shown(tiff((levels * step + offset).astype(kind)))
        np.testing.assert_array_equal(found, as_rgb(levels))


@pytest.mark.parametrize("values", [np.int16(GREY * 8 - 1024), np.uint32(GREY * 16_000_000)])
def test_signed_and_32_bit_integers(values):
    np.testing.assert_array_equal(shown(tiff(values)), as_rgb(GREY))


@pytest.mark.parametrize(("kind", "white"), [("u2", 65535), ("u2", 255), ("f4", 255), ("f4", 1)])
def test_a_picture_in_a_usual_range_is_not_stretched(kind, white):
    dull = COLOUR // 2 + 40
    data = tiff((dull * white / 255).astype(kind))
    np.testing.assert_array_equal(shown(data), dull)
    assert decoding.normalise(data).changes == ("image stored as PNG",)


@pytest.mark.parametrize(
    ("code", "level"), [(-9999, 0), (-3.4e38, 0), (np.nan, 0), (65535, 255), (np.inf, 255)]
)
def test_no_data_codes_and_burnt_in_text_do_not_flatten_the_rest(code, level):
    found = shown(tiff(np.float32(np.vstack([GREY * 3 + 500, np.full((12, 32), code)]))))
    np.testing.assert_array_equal(found[:8], as_rgb(GREY))
    assert (found[8:] == level).all()


def test_hot_pixels_do_not_flatten_the_rest():
    values = np.uint16(np.tile(GREY, (20, 1)) * 4)
    values[-1, :3] = 30_000, 40_000, 50_000
    np.testing.assert_array_equal(shown(png(values))[:8], as_rgb(GREY))


def test_layouts_of_tiff():
    deep = np.uint16(COLOUR * 16)
    for data in (
        tiff(deep, compression="lzw"),
        tiff(deep, bigtiff=True, byteorder=">"),
        tiff(np.moveaxis(deep, 2, 0), planarconfig="separate"),
        tiff(deep, photometric="minisblack", planarconfig="contig"),
        tiff(np.dstack([deep, deep[..., 0]]), extrasamples=["unspecified"]),
        tiff(np.dstack([deep, np.full(GREY.shape, 65535, "u2")]), extrasamples=["unassalpha"]),
        tiff(np.rot90(deep), extratags=[(274, "H", 1, 6)]),
    ):
        np.testing.assert_array_equal(shown(data), COLOUR)
    negative = tiff(np.uint16(GREY * 16), photometric="miniswhite")
    np.testing.assert_array_equal(shown(negative), as_rgb(255 - GREY))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (
            tiff(np.ones((4, 4, 5), "u2"), photometric="minisblack", planarconfig="contig"),
            "5 bands",
        ),
        (
            tiff(np.ones((4, 4, 13), "u1"), photometric="minisblack", planarconfig="contig"),
            "13 bands",
        ),
        (tiff(np.full((4, 4), np.nan, "f4")), "NaN"),
        (tiff(np.uint16(NOISE[..., :3]))[:3000], "damaged or truncated"),
        (png(np.uint16(NOISE))[:3000], "damaged or truncated"),
    ],
    ids=["5 bands", "13 bands", "nan", "cut tiff", "cut png"],
)
def test_what_cannot_be_shown_is_refused_with_the_cause(data, cause):
    with pytest.raises(UserError, match=cause):
        decoding.normalise(data)


@pytest.mark.parametrize(
    "band",
    [NOISE[..., 3] // 2 + 60, (NOISE[..., 3] > 200) * 180, NOISE[..., 3] * 0],
    ids=["infrared", "sparse stain", "empty"],
)
def test_a_data_band_stored_as_alpha_is_ignored(band):
    rgba = np.dstack([NOISE[..., :3], band]).astype(np.uint8)
    for data in (png(rgba), png(np.uint16(rgba) * 16), tiff(rgba, extrasamples=["unassalpha"])):
        np.testing.assert_array_equal(shown(data), NOISE[..., :3])
        assert any("alpha" in change for change in decoding.normalise(data).changes)


@pytest.mark.parametrize(
    ("colours", "alpha"),
    [
        (NOISE[..., :3], np.pad(np.full((3, 3), 254), [(0, 37), (0, 47)])),
        (NOISE[..., :3], np.tile(np.linspace(0, 255, 50), (40, 1))),
        (NOISE[..., :3], np.full((40, 50), 128)),
        (NOISE[..., :3] * 0, NOISE[..., 3] // 2),
    ],
    ids=["small cut-out", "fade", "translucent", "shadow"],
)
def test_real_transparency_still_lies_on_white(colours, alpha):
    rgba = np.dstack([colours, alpha]).astype(np.uint8)
    share = rgba[..., 3:] / 255
    np.testing.assert_allclose(shown(png(rgba)), colours * share + 255 * (1 - share), atol=0.51)
