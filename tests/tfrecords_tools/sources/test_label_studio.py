import csv
import dataclasses
import io
import json

import pytest

from tfrecords_tools.base.errors import UserError
from tfrecords_tools.sources.label_studio import reader
from tfrecords_tools.sources.options import SourceOptions

IMAGES = ("a.jpg", "b.jpg", "c.jpg", "d.jpg")
EXPECTED = {
    "a.jpg": {"sea lion", "red, big"},
    "b.jpg": {"red, big"},
    "c.jpg": set(),
    "d.jpg": {"sea lion?", "red, big?"},
}


def annotation(*choices, control="kind", **fields):
    result = {"from_name": control, "to_name": "image", "value": {"choices": list(choices)}}
    return {"result": [result] if choices else [], **fields}


def task(name, *annotations):
    return {"data": {"photo": f"/data/upload/3/0a1b2c3d-{name}"}, "annotations": annotations}


def test_full_json(make_export, tags_in):
    tasks = [
        task("a.jpg", annotation("sea lion", "red, big")),
        task("b.jpg", annotation("red, big"), annotation("sea lion", was_cancelled=True)),
        task("c.jpg", annotation()),
        task("d.jpg") | {"predictions": [annotation("sea lion")]},
    ]
    root = make_export({"export.json": json.dumps(tasks)}, IMAGES)
    assert tags_in(root, "labelstudio") == tags_in(root / "export.json", "labelstudio") == EXPECTED


def test_json_min_and_csv(make_export, tags_in):
    kinds = [{"choices": ["sea lion", "red, big"]}, "red, big", "", ""]
    rows = [
        {"annotation_id": number, "annotator": 1, "image": f"/f/?d={name}", "kind": kind, "by": "x"}
        for number, name, kind in zip((1, 2, 3, None), IMAGES, kinds, strict=True)
    ]
    assert tags_in(make_export({"x.json": json.dumps(rows)}, IMAGES), "labelstudio") == EXPECTED
    rows[0]["kind"] = json.dumps(kinds[0])
    csv.writer(text := io.StringIO()).writerows(
        [map(str.title, rows[0]), *(row.values() for row in rows)]
    )
    assert tags_in(make_export({"x.csv": text.getvalue()}, IMAGES), "csv") == EXPECTED


def test_annotators_vote_unless_one_is_the_ground_truth(make_export, tags_in):
    tasks = [
        task("a.jpg", annotation("cat", "dog"), annotation("cat")),
        task("b.jpg", annotation("cat", "dog"), annotation("cat"), annotation()),
        task("c.jpg", annotation("dog", ground_truth=True), annotation("cat"), annotation("cat")),
    ]
    found = tags_in(make_export({"x.json": json.dumps(tasks)}, IMAGES), "labelstudio")
    assert found == {"a.jpg": {"cat", "dog?"}, "b.jpg": {"cat"}, "c.jpg": {"dog"}}


def test_a_choice_of_several_controls_names_its_control(make_export, tags_in):
    tasks = [
        task("a.jpg", annotation("Yes", control="wet")),
        task("b.jpg", annotation("Yes", control="dark")),
    ]
    found = tags_in(make_export({"x.json": json.dumps(tasks)}, IMAGES), "labelstudio")
    assert found == {"a.jpg": {"wet: Yes"}, "b.jpg": {"dark: Yes"}}


@pytest.mark.parametrize(
    ("value", "corners"),
    [
        ({"x": 10, "y": 20, "width": 30, "height": 40}, (0.1, 0.2, 0.4, 0.6)),
        # 40 by 30 pixels, turned a quarter about its corner at (100, 10).
        ({"x": 50, "y": 10, "width": 20, "height": 30, "rotation": 90}, (0.35, 0.1, 0.5, 0.5)),
        ({"x": 50, "y": 50, "radiusX": 10, "radiusY": 20}, (0.4, 0.3, 0.6, 0.7)),
        ({"points": [[10, 50], [30, 20], [20, 90]]}, (0.1, 0.2, 0.3, 0.9)),
    ],
)
def test_regions_become_boxes(make_export, value, corners):
    result = {"original_width": 200, "original_height": 100, "value": value | {"labels": ["cat"]}}
    root = make_export({"x.json": json.dumps([task("a.jpg", {"result": [result]})])}, IMAGES)
    (box,) = reader.read(root, SourceOptions()).images[0].boxes
    assert dataclasses.astuple(box)[1:5] == pytest.approx(corners)


@pytest.mark.parametrize(
    ("tasks", "cause"),
    [
        ([task("a.jpg") | {"predictions": [annotation("cat")]}], "predictions are not labels"),
        ([task("a.jpg", {"result": [7]})], "task 1: cannot read"),
        ([task("a.wav", annotation("cat"))], "should name one image"),
        (
            [{"annotator": 1, "annotation_id": 1, "image": "a.jpg", "p": "x", "q": "y"}],
            "'p' or 'q'",
        ),
    ],
)
def test_problems_are_named(make_export, tags_in, tasks, cause):
    with pytest.raises(UserError, match=cause):
        tags_in(make_export({"x.json": json.dumps(tasks)}, IMAGES), "labelstudio")
