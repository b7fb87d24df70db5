import base64
import json

import pytest

from tfrecords_tools.base.errors import UserError
from tfrecords_tools.sources import labelme
from tfrecords_tools.sources.annotated import Box
from tfrecords_tools.sources.options import SourceOptions


def document(path, flags=(), shapes=(), **fields):
    return json.dumps({"flags": dict(flags), "shapes": shapes, "imagePath": path, **fields})


def test_flags_and_the_image_of_each_file(make_export, tags_in):
    files = {
        "a.json": document("b.jpg", {"__ignore__": False, "cat": True, "dog": False}),
        "notes/x.json": document(
            "..\\b.jpg", {"cat": False}, [{"label": "eye", "shape_type": "point"}]
        ),
    }
    found = tags_in(make_export(files, ["a.jpg", "b.jpg", "c.jpg"]), "labelme")
    assert found == {"a.jpg": {"cat"}, "b.jpg": {"eye", "dog?"}}


def test_the_embedded_copy_stands_in_for_a_missing_image(make_export):
    text = document("a.jpg", {"cat": True}, imageData=base64.b64encode(b"pixels").decode())
    (image,) = labelme.read(make_export({"val/a.json": text}), SourceOptions()).images
    assert (image.image, image.split) == (b"pixels", "val")


@pytest.mark.parametrize(
    ("kind", "points"),
    [
        ("rectangle", [[15, 5], [5, 15]]),
        ("circle", [[10, 10], [13, 14]]),
        (None, [[5, 5], [15, 9], [7, 15]]),
    ],
)
def test_shapes_become_boxes(make_export, kind, points):
    text = document("a.jpg", shapes=[{"label": "cat", "shape_type": kind, "points": points}])
    (image,) = labelme.read(make_export({"a.json": text}, ["a.jpg"]), SourceOptions()).images
    assert image.boxes == (Box("cat", 5, 5, 15, 15),)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (document("a.jpg")[:-3], "not valid JSON"),
        ("// A note\n" + document("a.jpg"), "not valid JSON"),
        (document("a.jpg", {"cat": "no"}), "true or false"),
        (document("a.jpg", shapes=[{"label": "cat", "points": [[1, "x"]]}]), "should be a number"),
    ],
)
def test_problems_are_named(make_export, tags_in, text, cause):
    with pytest.raises(UserError, match=rf"a\.json: .*{cause}"):
        tags_in(make_export({"a.json": text}, ["a.jpg"]), "labelme")
