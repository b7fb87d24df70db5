import collections
import json

import pytest

from tfrecords_tools.base.errors import UserError
from tfrecords_tools.conversion.encoding import class_states
from tfrecords_tools.sources import coco
from tfrecords_tools.sources.annotated import Box
from tfrecords_tools.sources.options import SourceOptions
from tfrecords_tools.sources.vocabulary import Vocabulary


def document(category=7, annotation=(), **fields):
    box = {"id": 1, "image_id": 1, "category_id": category, "bbox": [1, 2, 3.5, 4]}
    return json.dumps(
        {
            "images": [{"id": 1, "file_name": "a.jpg", "width": 8, "height": 6}],
            "categories": [{"id": category, "name": "cat"}, {"id": 90, "name": "dog"}],
            "annotations": [box | dict(annotation)],
        }
        | fields
    )


CAT = Box("cat", 1, 2, 4.5, 6)


@pytest.fixture
def read(make_export):
    def read(text, images=("a.jpg",)):
        return coco.read(make_export({"x.json": text}, images) / "x.json", SourceOptions())

    return read


@pytest.mark.parametrize("below", ["", "annotations"])
def test_official_layout_matches_categories_by_name(make_export, below):
    files = {
        "annotations/instances_train2017.json": document(7),
        "annotations/instances_val2017.json": document(3),
        "annotations/captions_val2017.json": '{"images": [], "annotations": []}',
    }
    root = make_export(files, ["train2017/a.jpg", "val2017/a.jpg"])
    dataset = coco.read(root / below, SourceOptions())
    assert [(i.split, i.image, i.boxes, i.size) for i in dataset.images] == [
        ("train", root / "train2017/a.jpg", (CAT,), (8, 6)),
        ("val", root / "val2017/a.jpg", (CAT,), (8, 6)),
    ]
    assert dataset.classes == ("cat", "dog")
    assert not dataset.findings.problems
    (image,) = coco.read(root / "annotations/instances_val2017.json", SourceOptions()).images
    assert image.image == root / "val2017/a.jpg"


@pytest.mark.parametrize("parent", ["pets", "cat"])
def test_roboflows_parent_category_is_no_class(make_export, parent):
    categories = [
        {"id": 0, "name": parent, "supercategory": "none"},
        {"id": 1, "name": "cat", "supercategory": parent},
    ]
    splits = ("train", "valid")
    files = {f"{s}/_annotations.coco.json": document(1, categories=categories) for s in splits}
    dataset = coco.read(make_export(files, [f"{s}/a.jpg" for s in splits]), SourceOptions())
    assert dataset.classes == ("cat",)
    assert [(i.split, i.boxes) for i in dataset.images] == [("train", (CAT,)), ("val", (CAT,))]


def test_a_real_class_with_id_0_stays_without_annotations(read):
    categories = [{"id": 0, "name": "ant", "supercategory": "ant"}, {"id": 7, "name": "cat"}]
    assert read(document(categories=categories)).classes == ("ant", "cat")


def test_negatives_crowds_string_ids_and_stale_folders(read):
    images = [{"id": "1", "file_name": "up\\load/a.jpg"}, {"id": "b", "file_name": "b.jpg"}]
    text = document(annotation={"iscrowd": 1, "category_id": "7"}, images=images)
    dataset = read(text, ["images/a.jpg", "images/b.jpg", "images/c.jpg"])
    assert [(i.image.name, i.boxes, i.labelled, i.size) for i in dataset.images] == [
        ("a.jpg", (CAT,), True, None),
        ("b.jpg", (), True, None),
    ]
    assert dataset.findings.repairs["image found under a different path"] == ["up\\load/a.jpg"]
    assert len(dataset.findings.repairs["image that no annotation names, left out"]) == 1


def test_an_object_without_a_box_keeps_its_label(read):
    dataset = read(document(annotations=[{"image_id": 1, "category_id": 90}]))
    assert [(image.present, image.boxes) for image in dataset.images] == [(("dog",), ())]
    assert len(dataset.findings.repairs["object without a box, label kept"]) == 1


def test_a_file_without_annotations_has_unknown_labels(read):
    (image,) = read('{"images": [{"id": 1, "file_name": "a.jpg"}], "categories": []}').images
    assert not image.labelled


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (document(annotation={"category_id": 8}), "`category_id` 8"),
        (document(annotation={"image_id": 2}), "`image_id` 2"),
        *[
            (document(annotation={"bbox": bbox}), "not four numbers")
            for bbox in ([1, 2, 3], "1,2,3,4", None, [1, 2, 3, "x"], [1, 2, 3, float("nan")])
        ],
        (document(categories=[{"id": 7, "name": "a"}, {"id": 7, "name": "b"}]), "both"),
        (document(categories=[{"id": 7, "name": "a"}, {"id": 8}]), "needs an id and a name"),
        (document(images=[{"id": 1, "file_name": "a.jpg"}] * 2), "two images have this id"),
        (document(images=[{"id": i, "file_name": "a.jpg"} for i in (1, 2)]), "Keep one"),
        (document(images=[{"id": 1, "file_name": "z.jpg"}]), "no image 'z.jpg'"),
        (document(images=[{"id": 1}]), "`file_name`"),
        (document(images={}), "`images` must be a list"),
        (document()[:-9], "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
    ],
    ids=lambda value: value if len(value) < 30 else "",
)
def test_problems_name_the_file_and_the_cause(read, text, cause):
    (problem,) = read(text).findings.problems
    assert "x.json" in problem
    assert cause in problem


def test_batches_without_a_split_are_counted_and_keep_distinct_ids(make_export):
    files = {f"{month}/x.json": document() for month in ("june", "may")}
    dataset = coco.read(make_export(files, ["june/a.jpg", "may/a.jpg"]), SourceOptions())
    assert [image.source_id for image in dataset.images] == ["june/a.jpg", "may/a.jpg"]
    assert len(dataset.findings.repairs["file that names no split, read as train"]) == 2


def test_other_json_is_refused(read):
    with pytest.raises(UserError, match="no COCO JSON"):
        read("[1, 2]")


def test_real_coco(real_data):
    dataset = coco.read(real_data / "tiny_coco", SourceOptions())
    assert collections.Counter(image.split for image in dataset.images) == {"train": 50, "val": 50}
    assert len(dataset.classes) == 80
    files = (real_data / "tiny_coco/annotations").glob("instances*")
    expected = sum(len(json.loads(path.read_text())["annotations"]) for path in files)
    assert sum(len(image.boxes) for image in dataset.images) == expected
    assert not dataset.findings.problems


def test_a_bbox_may_be_written_as_text(read):
    assert read(document(annotation={"bbox": ["1", "2", "3.5", "4"]})).images[0].boxes == (CAT,)


def test_lvis_rules_out_only_its_negative_classes(read):
    image = {"id": 1, "coco_url": "http://host/train2017/a.jpg", "neg_category_ids": [8]}
    categories = [{"id": 7, "name": "cat"}, {"id": 8, "name": "dog"}, {"id": 9, "name": "owl"}]
    dataset = read(document(images=[image], categories=categories), ["train2017/a.jpg"])
    assert class_states(dataset.images[0], Vocabulary(dataset)).tolist() == [1, 0, 2]
    assert dataset.explicit_absence
