import pytest

from tfrecords_tools.base.errors import UserError
from tfrecords_tools.sources.options import SourceOptions
from tfrecords_tools.sources.recognition import recognise

PHOTOS = ("red/one.jpg", "blue/two.jpg")
COCO = '{"info": {}, "images": [{"id": 1, "file_name": "one.jpg"}], "annotations": []}'
CLUTTER = {
    "README.txt": "Our photos",
    "notes.json": '{"categories": [{"id": 0, "name": "cat"}], "info": {"year": 2020}}',
    "classes.csv": "id,name\n0,cat\n1,dog",
    "results.csv": "epoch,loss\n1,0.5",
    "project.xml": "<project/>",
}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, "folders"),
        ({"tags.csv": "Id;cat\none;1"}, "csv"),
        ({"x/metadata.jsonl": '{"file_name": "one.jpg", "labels": []}'}, "csv"),
        ({"xml/one.xml": "<?xml version='1.0'?><!-- <a> --><Annotation/>".encode("utf-16")}, "voc"),
        ({"ImageSets/Main/cat_train.txt": "one 1"}, "voc"),
        ({"annotations/instances.json": COCO}, "coco"),
        ({"red/one.txt": "0 .5 .5 .1 .1", "classes.txt": "cat"}, "yolo"),
        ({"iaprtc12_train_annot.hvecs": "", "red/one.xml": "<annotation/>"}, "iaprtc12"),
    ],
)
def test_annotation_files_count_before_folders_and_clutter_is_ignored(make_export, files, expected):
    assert recognise(make_export(CLUTTER | files, PHOTOS), SourceOptions()) == expected


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("data.yaml", "names: [cat]", "yolo"),
        ("x.json", COCO, "coco"),
        ("x.json", '[{"image": "one.jpg", "labels": ["cat"]}]', "csv"),
        ("x.txt", "image\tlabels", "csv"),
        ("dataset_info.json", "{}", "tfds"),
    ],
)
def test_a_single_file(make_export, name, text, expected):
    assert recognise(make_export({name: text}) / name, SourceOptions()) == expected


def test_where_two_fit_both_are_named_unless_one_was_used_before(make_export):
    root = make_export({"x.json": COCO, "x.csv": "image,labels"}, PHOTOS)
    with pytest.raises(UserError, match=r"(?s)--format=coco .*x\.json.*--format=csv .*x\.csv"):
        recognise(root, SourceOptions())
    assert recognise(root, SourceOptions(), earlier="csv") == "csv"


@pytest.mark.parametrize(("classes", "way_out"), [(None, "folders"), ("cat", "photos")])
def test_labels_in_another_layout_are_never_passed_over(make_export, classes, way_out):
    root = make_export({"list.lst": "0\t1\tred/one.jpg\n1\t0\tblue/two.jpg"}, PHOTOS)
    with pytest.raises(UserError, match=rf"(?s)list\.lst seems.*image,labels.*--format={way_out}"):
        recognise(root, SourceOptions(classes=classes))


@pytest.mark.parametrize("photos", [["a.jpg"], ["images/a.jpg"], ["train/a.jpg", "test/b.jpg"]])
def test_plain_photos_need_a_table_or_classes(make_export, photos):
    root = make_export({}, photos)
    with pytest.raises(UserError, match=r"(?s)image,labels.*--classes"):
        recognise(root, SourceOptions())
    assert recognise(root, SourceOptions(classes="cat")) == "photos"


def test_an_empty_export_is_named(make_export):
    with pytest.raises(UserError, match=r"export\.json is empty"):
        recognise(make_export({"export.json": ""}, ["a.jpg"]), SourceOptions())


def test_a_model_or_records_kept_among_the_photos_are_not_their_labels(make_export, tags_in):
    files = {
        "runs/a/resolved.flags": "",
        "runs/a/eval/test/scores.csv": "image,red\nred/one.jpg,0.9",
        "records/image.class.label.labels.txt": "red",
        "records/summary.json": '["one.jpg", "two.jpg"]',
        "maps/.heatmaps": "",
        "maps/one.red.jpg": "",
    }
    found = tags_in(make_export(files, PHOTOS), "folders")
    assert found == {"red/one.jpg": {"red"}, "blue/two.jpg": {"blue"}}


def test_predictions_beside_the_photos_never_silently_become_their_labels(make_export):
    files = {"tags.csv": "image,labels,red\none.jpg,red,0.9"}
    with pytest.raises(UserError, match=r"(?s)--format=csv.*--format=folders"):
        recognise(make_export(files, PHOTOS), SourceOptions())
    flat = make_export(files, ["one.jpg"])
    with pytest.raises(UserError, match=r"(?s)--format=csv.*--format=photos"):
        recognise(flat, SourceOptions(classes="red"))
    assert recognise(flat, SourceOptions()) == "csv"


@pytest.mark.parametrize(("photo", "may_be_a_tag"), [("cat/a.jpg", True), ("a.jpg", False)])
def test_one_folder_alone_is_told_what_it_lacks(make_export, photo, may_be_a_tag):
    with pytest.raises(UserError, match="--classes=") as raised:
        recognise(make_export({}, [photo]), SourceOptions())
    assert ("'cat' is a tag, add a second folder" in str(raised.value)) == may_be_a_tag
