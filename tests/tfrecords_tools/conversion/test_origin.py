"""Recognised formats, named classes, unlabelled photos and rows, from the source to its records."""

import io
import shutil

import numpy as np
import pyarrow
import pytest
from PIL import Image

from tfrecords_tools.base.errors import UserError
from tfrecords_tools.conversion import origin
from tfrecords_tools.conversion.job import ensure_records, records_of_rows, unlabelled_records
from tfrecords_tools.reading import Records
from tfrecords_tools.sources.options import SourceOptions


def photos(folder, *names):
    for shade, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), (40 * shade, 0, 0)).save(folder / name)
    return folder


def convert(source, **flags):
    return Records(ensure_records(SourceOptions(source=str(source), **flags)))


def states(records, split="train"):
    examples = records.examples(split)
    return dict(zip(examples.ids, examples.states.tolist(), strict=True))


@pytest.fixture
def table(tmp_path):
    folder = photos(tmp_path / "pets", "a.png", "b.png")
    (folder / "labels.csv").write_text("image,labels\na.png,Cat;dog\nb.png,dog\n")
    return folder


@pytest.mark.parametrize("packed", [False, True])
def test_the_format_is_recognised_and_the_records_are_the_same(table, packed, capsys):
    source = shutil.make_archive(table, "zip", table) if packed else table
    records = convert(source)
    assert "Format: a table of tags (--format=csv)" in capsys.readouterr().out
    assert (records.format, records.source) == ("csv", str(source))
    assert convert(source, format="csv").path == records.path
    assert "(up to date)" in capsys.readouterr().out


def test_another_format_or_a_newer_reader_converts_again(table, monkeypatch, capsys):
    assert states(convert(table, classes="cat,dog"))["b.png"] == [0, 1]
    assert states(convert(table, classes="cat,dog", format="photos"))["b.png"] == [2, 2]
    capsys.readouterr()
    monkeypatch.setattr(origin, "READERS_REVISION", origin.READERS_REVISION + 1)
    convert(table, classes="cat,dog", format="photos")
    assert f"Converting {table} again" in capsys.readouterr().out


def test_photos_without_labels_keep_their_splits(tmp_path):
    photos(tmp_path, "train/may/a.png", "train/june/b.png", "Valid/c.png", "d.png")
    records = convert(tmp_path, classes="dog, cat,train")
    assert (records.classes, records.format) == (("dog", "cat", "train"), "photos")
    assert records.splits == {"train": 3, "val": 1}
    assert (records.examples("train+val").states == 2).all()


def test_with_classes_only_folders_named_after_them_are_tags(tmp_path):
    photos(tmp_path, "Cat/a.png", "2020/train/b.png", "misc/c.png", "train/d.png")
    records = convert(tmp_path, classes="cat,train,bird")
    assert records.classes == ("cat", "train", "bird")
    assert states(records) == {
        "Cat/a.png": [1, 0, 2],
        "2020/train/b.png": [0, 1, 2],
        "misc/c.png": [2, 2, 2],
        "train/d.png": [0, 1, 2],
    }


def test_a_labelled_source_gains_classes_and_descriptions(table, tmp_path, capsys):
    names = tmp_path / "names.txt"
    names.write_text("cat: a small pet\nbird\n")
    records = convert(table, classes=str(names))
    assert records.classes == ("Cat", "dog", "bird")
    assert records.descriptions == {"Cat": "a small pet"}
    assert states(records) == {"a.png": [1, 1, 2], "b.png": [0, 1, 2]}
    names.write_text("cat\nbird: it flies\n")
    assert convert(table, classes=str(names)).descriptions == {"bird": "it flies"}
    assert "(up to date)" in capsys.readouterr().out
    with pytest.raises(UserError, match="no class 'fox'"):
        ensure_records(SourceOptions(records_dir=str(records.path), classes="dog,fox"))


@pytest.mark.parametrize("below", ["", "labels.csv"])
def test_unlabelled_photos_have_the_given_classes_and_their_own_folder(table, below):
    labelled = convert(table / below, classes="dog")
    records = Records(unlabelled_records(table / below, ("dog",)))
    assert states(records) == {"a.png": [2], "b.png": [2]}
    assert records.path != labelled.path
    assert Records(unlabelled_records(table / below, ("z, y", "a"))).classes == ("z, y", "a")


@pytest.mark.parametrize(
    ("text", "explicit"),
    [
        ("image,labels\na.png,cat\nb.png,", False),
        ("image,cat\na.png,x\nb.png,", False),
        ("image,cat\na.png,1\nb.png,0", True),
        ("image,label,confidence\na.png,cat,1\nb.png,cat,0", True),
    ],
)
def test_records_say_whether_absence_was_stated(table, text, explicit):
    (table / "labels.csv").write_text(text)
    assert convert(table).explicit_absence is explicit


def test_rows_take_every_kind_of_image(table):
    pixels = np.arange(72, dtype=np.uint8).reshape(4, 6, 3)
    rows = [
        (table / "a.png", ["cat"]),
        ((table / "b.png").read_bytes(), "cat;dog"),
        (Image.fromarray(pixels[::-1]), []),
        (pixels, None),
    ]
    records = Records(records_of_rows(iter(rows)))
    examples = records.examples("train")
    assert records.classes == ("cat", "dog")
    assert examples.states.tolist() == [[1, 0], [1, 1], [0, 0], [2, 2]]
    assert (np.array(Image.open(io.BytesIO(examples.image(3)))) == pixels).all()


def test_the_same_rows_in_any_form_reuse_their_records(capsys):
    pixels = np.zeros((2, 4, 4, 3), np.uint8)
    columns = {"image": pixels, "labels": [["a"], ["b"]], "split": ["train", "valid"]}
    folder = records_of_rows(columns)
    assert Records(folder).splits == {"train": 1, "val": 1}
    dicts = [{name: cells[i] for name, cells in columns.items()} for i in range(2)]
    assert records_of_rows(dicts) == folder
    assert "(up to date)" in capsys.readouterr().out
    pixels[0, 0, 0, 0] = 1
    assert records_of_rows(dicts) != folder


def test_rows_in_a_table_keep_their_groups(table):
    rows = pyarrow.table({"image": [str(table / "a.png")], "labels": [["cat"]], "group": [7]})
    assert Records(records_of_rows(rows)).examples("train").groups == ["7"]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([], "there are none"),
        (["a.png"], "row 0: it is neither a pair"),
        ([(np.zeros((4, 4, 3)), ["a"])], r"float64 \[4, 4, 3\]"),
        ([(b"", [0, 1, 0])], "not a list of names"),
        ([{"image": b"", "labels": [], "split": "dev"}], "'dev' is not train"),
        ([("nowhere.png", ["a"])], "nowhere.png"),
        ([(np.zeros((4, 4), np.uint8), None)], "--classes"),
    ],
)
def test_bad_rows_are_named(rows, cause):
    with pytest.raises(UserError, match=cause):
        records_of_rows(rows)
