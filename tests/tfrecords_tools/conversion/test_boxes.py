import numpy as np
import pytest
from PIL import Image, ImageOps

from tfrecords_tools.base import limits
from tfrecords_tools.conversion.boxes import place_boxes
from tfrecords_tools.images.decoding import StoredImage
from tfrecords_tools.sources.annotated import AnnotatedImage, Box
from tfrecords_tools.sources.findings import Findings


def place(corners, size=None, orientation=1, upright=(100, 50), relative=False):
    findings = Findings()
    box = Box("cat", *corners, relative=relative)
    image = AnnotatedImage("a", "train", b"", boxes=(box,), size=size)
    stored = StoredImage(b"", (10, 5), upright, orientation)
    return [placed for _, placed in place_boxes(image, stored, "a.xml", findings)], findings


@pytest.mark.parametrize(
    ("given", "expected", "repair"),
    [
        ((10, 5, 50, 50), [(0.1, 0.1, 0.5, 1)], None),
        ((50, 50, 10, 5), [(0.1, 0.1, 0.5, 1)], "reordered"),
        ((-3, 5, 104, 25), [(0, 0.1, 1, 0.5)], "clipped"),
        ((10, 5, 10, 25), [], "label kept"),
        ((110, 5, 120, 25), [], "label kept"),
    ],
)
def test_repairs_are_made_and_counted(given, expected, repair):
    placed, findings = place(given)
    assert placed == expected
    assert [(repair in kind, where) for kind, where in findings.repairs.items()] == (
        [(True, ["a.xml"])] if repair else []
    )


@pytest.mark.parametrize("corners", [(0, 0, float("nan"), 1), (10, 10, 40, 40)])
def test_fractions_that_are_not_fractions_are_a_problem(corners):
    assert "far outside" in place(corners, relative=True)[1].problems[0]


@pytest.mark.parametrize("size", [(200, 100), (50, 100)])
def test_a_size_that_is_not_the_images_is_a_problem(size):
    (problem,) = place((0, 0, 5, 5), size)[1].problems
    assert problem.startswith(
        f"a.xml: it gives the size {size[0]}x{size[1]}, but the image is 100x50"
    )


@pytest.mark.parametrize("size", [(50, 100), None])
@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_on_the_unturned_image_turn_with_its_pixels(orientation, size):
    picture = Image.new("L", (50, 100))
    picture.paste(255, (5, 60, 20, 90))
    picture.getexif()[0x0112] = orientation
    expected = np.array(ImageOps.exif_transpose(picture).getbbox()) / [100, 50, 100, 50]
    placed, findings = place((5, 60, 20, 90), size, orientation)
    np.testing.assert_allclose(placed[0], expected)
    assert list(findings.repairs) == ["boxes turned with their image"]


@pytest.mark.parametrize(
    ("size", "orientation", "counted"), [((100, 50), 6, 0), ((100, 50), 3, 1), (None, 6, 1)]
)
def test_boxes_are_otherwise_on_the_upright_image(size, orientation, counted):
    placed, findings = place((10, 5, 40, 25), size, orientation)
    assert placed == [(0.1, 0.1, 0.4, 0.5)]
    assert len(findings.repairs) == counted


def test_too_many_boxes(monkeypatch):
    monkeypatch.setattr(limits, "MAX_BOXES", 0)
    assert "limit" in place((0, 0, 5, 5))[1].problems[0]
