import dataclasses

import pytest

from tfrecords_tools.base.errors import UserError
from tfrecords_tools.sources import cvat
from tfrecords_tools.sources.options import SourceOptions

LABELS = (
    "<meta><project><labels><label><name>night</name></label><label><name>cat</name></label>"
    "<label><name>paw</name><parent>cat</parent></label></labels></project></meta>"
)


def image(name, inside="", subset="default"):
    return f'<image name="{name}" subset="{subset}" width="40" height="20">{inside}</image>'


def export(*images):
    return {"annotations.xml": f"<annotations>{LABELS}{''.join(images)}</annotations>"}


def test_a_project_with_subsets(make_export, tags_in):
    skeleton = '<skeleton label="cat"><points label="paw" points="1,2"/></skeleton>'
    files = export(
        image("a.jpg", '<tag label="night"/>' + skeleton, "Train"), image("a.jpg", "", "Validation")
    )
    root = make_export(files, ["images/Train/a.jpg", "images/Validation/a.jpg"])
    expected = {"images/Train/a.jpg": {"night", "cat"}, "images/Validation/a.jpg": set()}
    assert tags_in(root, "cvat") == tags_in(root / "annotations.xml", "cvat") == expected
    dataset = cvat.read(root, SourceOptions())
    assert dataset.classes == ("night", "cat")
    assert [each.split for each in dataset.images] == ["train", "val"]


@pytest.mark.parametrize(
    "shape",
    [
        'box xtl="10" ytl="6" xbr="20" ybr="10"',
        'box xtl="13" ytl="3" xbr="17" ybr="13" rotation="90"',
        'ellipse cx="15" cy="8" rx="2" ry="5" rotation="270"',
        'polygon points="10,7;15,6;20,10"',
        'mask rle="0, 40" left="10" top="6" width="10" height="4"',
    ],
)
def test_shapes_become_boxes(make_export, shape):
    root = make_export(export(image("a.jpg", f'<{shape} label="cat"/>')), ["a.jpg"])
    (found,) = cvat.read(root, SourceOptions()).images
    assert dataclasses.astuple(found.boxes[0])[1:5] == pytest.approx((10, 6, 20, 10))
    assert found.size == (40, 20)


@pytest.mark.parametrize(
    ("images", "cause"),
    [
        (['<track label="cat"/>'], "CVAT for images"),
        ([image("0.jpg", '<box label="cat" xtl="1,5"/>')], "'1,5' should be a number"),
        ([image("0.jpg", "<tag/>")], "has no label"),
        ([image("0.jpg", '<tag label="cat"/>')] * 2, "Keep one"),
        ([image(f"{n}.jpg", '<tag label="cat"/>' * (n < 10)) for n in range(20)], "--blank_labels"),
    ],
)
def test_problems_are_named(make_export, tags_in, images, cause):
    with pytest.raises(UserError, match=cause):
        tags_in(make_export(export(*images), [f"{n}.jpg" for n in range(20)]), "cvat")
