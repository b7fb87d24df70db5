import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfrecords_tools.base.errors import UserError
from tfrecords_tools.base.text import csv_cell, csv_header
from tfrecords_tools.conversion.encoding import class_states
from tfrecords_tools.sources.options import SourceOptions
from tfrecords_tools.sources.tables import reader as tables
from tfrecords_tools.sources.vocabulary import Vocabulary

IMAGES = ("a.jpg", "b.jpg", "c.jpg")
CLEAN = {"a.jpg": {"cat", "dog"}, "b.jpg": {"dog"}, "c.jpg": set()}


@pytest.fixture(scope="module")
def read(make_export):
    def read(text, images=IMAGES, **flags):
        return tables.read(make_export({"t.csv": text}, images) / "t.csv", SourceOptions(**flags))

    return read


def tags(dataset):
    assert dataset.findings.problems == []
    return {image.image.name: set(image.present) for image in dataset.images}


def problem(dataset):
    (only,) = dataset.findings.problems
    return only


@pytest.mark.parametrize(
    "text",
    [
        "image,labels\na.jpg,cat;dog\nb.jpg,dog\nc.jpg,\n",
        "\ufeffimage,labels\r\na.jpg,cat;dog\r\nb.jpg,dog\r\nc.jpg,",
        "image,labels\ra.jpg,cat;dog\rb.jpg,dog\rc.jpg,\r",
        'sep=;\nimage;labels\na.jpg;"cat;dog"\nb.jpg;dog\nc.jpg;\n',
        "image;labels\na.jpg;cat;dog\nb.jpg;dog\nc.jpg\n",
        "image\tlabels\na.jpg\tcat,dog\nb.jpg\tdog\nc.jpg\t\n",
        "Images,,\n\n File Name ,TAGS,\n,,\na.jpg,cat|dog,\n\nb.jpg,dog,\nc.jpg,,\n",
        'image, labels\na.jpg, " cat , dog,cat,"\nb.jpg , dog\nc.jpg, \n',
        'image,labels\na.jpg,"cat\ndog"\nimage,labels\nb.jpg,dog\nc.jpg,\n',
        'image,labels\na.jpg,"[""cat"", ""dog""]"\nb.jpg,"[""dog""]"\nc.jpg,[]\n',
        "image,labels\na.jpg,\"['cat', 'dog']\"\nb.jpg,\"('dog',)\"\nc.jpg,()\n",
        "image,labels\na.jpg,['cat' 'dog']\nb.jpg,{'dog'}\nc.jpg,[ ]\n",
        'image,labels\na.jpg,"[cat, dog]"\nb.jpg,[dog]\nc.jpg,\n',
        "image,labels\na.jpg,cat\uff0cdog\nb.jpg,dog\nc.jpg,\n",
        "image,labels,cat,dog\na.jpg,,1,1\nb.jpg,,0,1\nc.jpg,,0,0\n",
        "image\tlabels\na.jpg\tcat,dog\nb.jpg\tdog\nc.jpg\t\n".encode("utf-16"),
        "a.jpg,cat,dog\nb.jpg,dog\nc.jpg\n",
        'a.jpg,"[cat,dog]"\nb.jpg,[dog]\nc.jpg,[]\n',
        "TRAINING,gs://b/a.jpg,cat,dog\nunassigned,gs://b/b.jpg,dog\ntest,gs://b/c.jpg\n",
        "Images\nDatei (Pfad);cat;dog\na.jpg;1;1\nb.jpg;0;1\nc.jpg;0;0\n",
        "id,Scan of the day,labels\n7,a.jpg,cat;dog\n8,b.jpg,dog\n9,c.jpg,\n",
        "image,labels\n/up/0a1b2c3d-a.jpg,cat;dog\n/f/?d=%62.jpg,dog\nhttp://h/c.jpg?v=1,\n",
        "image,labels,annotator\na.jpg,cat;dog,1\nb.jpg,dog,1\nc.jpg,,2\n",
        "label,id\ncat,a\ndog,b\ndog,a\n,c\n",
        "image,tag 1,tag 2\na.jpg,cat,dog\nb.jpg,,dog\nc.jpg,,\n",
        "ImageID,LabelName,Confidence\na,cat,1\na,dog,1\nb,cat,0\nb,dog,1\nc,dog,0\nc,cat,0\n",
        "image,labels,cat,dog\na.jpg,cat;dog,0.9,0.8\nb.jpg,dog,0.1,0.7\nc.jpg,,0.0,0.2\n",
        "image,cat,dog\na.jpg,1,1\nb.jpg,0,1\nc.jpg,0,0\n",
        "image,cat,dog\na.jpg,TRUE,yes\nb.jpg,False,1.0\nc.jpg,no,0.0\n",
        "image;cat;dog\na.jpg;1,0;1,0\nb.jpg;0,0;1,0\nc.jpg;0;0\n",
        "image,cat,dog\na.jpg,x,X\nb.jpg,,x\nc.jpg, ,\n",
        "image,cat,dog\na.jpg,1,1\nb.jpg,-1,1\nc.jpg,-1,-1\n",
        ",image,cat,notes,dog\n0,a.jpg,1,blurred,1\n1,b.jpg,0,,1\n2,c.jpg,0,,0\n",
    ],
)
def test_every_way_of_saving_gives_the_clean_result(read, text):
    dataset = read(text)
    assert tags(dataset) == CLEAN
    assert dataset.classes == ("cat", "dog")
    vocabulary = Vocabulary(dataset)
    assert [class_states(i, vocabulary).tolist() for i in dataset.images] == [
        [1, 1],
        [0, 1],
        [0, 0],
    ]


def test_spaces_alone_are_ambiguous_until_the_flag_decides(read):
    text = "image_name,tags\na,haze primary water\nb,primary\nc,\n"
    assert "line 2" in problem(read(text))
    assert "--tag_separator=space" in problem(read(text))
    assert tags(read(text, tag_separator="space"))["a.jpg"] == {"haze", "primary", "water"}
    assert tags(read(text, tag_separator=";"))["a.jpg"] == {"haze primary water"}


@pytest.mark.parametrize(
    "rows",
    [
        "a,traffic light;car\nb,stop sign",
        "a,traffic light\na,car\nb,stop sign",
        "a,['traffic light' 'car']\nb,['stop sign']",
    ],
)
def test_spaces_are_plain_where_tags_are_listed_another_way(read, rows):
    expected = {"a.jpg": {"traffic light", "car"}, "b.jpg": {"stop sign"}}
    assert tags(read(f"image,labels\n{rows}")) == expected


def test_one_stray_semicolon_does_not_hide_space_separated_tags(read):
    text = "image,tags\na,haze;water\nb,haze water\nc,water haze\n"
    assert "--tag_separator=space" in problem(read(text))


def test_a_comma_beside_another_separator_is_ambiguous(read):
    text = 'image,labels\na,"Paris, France;city"\nb,city\n'
    assert "--tag_separator" in problem(read(text))
    assert tags(read(text, tag_separator=";"))["a.jpg"] == {"Paris, France", "city"}
    assert tags(read('image,labels\na,"x,y;z"\nb,x|y\nc,z'))["a.jpg"] == {"x", "y", "z"}


@pytest.mark.parametrize("cell", ["", "NaN"])
def test_blanks_beside_zeros_need_the_flag(read, cell):
    text = f"image,cat,dog\na.jpg,1,0\nb.jpg,{cell},1\n"
    assert "line 3" in problem(read(text))
    assert "--blank_labels" in problem(read(text))
    for flag, unknown in (("absent", ()), ("unknown", ("cat",))):
        dataset = read(text, blank_labels=flag)
        assert tags(dataset) == {"a.jpg": {"cat"}, "b.jpg": {"dog"}}
        assert [image.unknown for image in dataset.images] == [(), unknown]


def test_odd_class_names_stay_text(read):
    names = {"NA", "None", "007", "a/b", "<b>", "=1+1", "photo", "tag"}
    assert tags(read("image,labels\na.jpg,'=1+1;NA;None;007;a/b;<b>;photo;tag"))["a.jpg"] == names
    wide = "file,tag,photo,NA,None,007,a/b,<b>,'=1+1\na.jpg,1,1,1,1,1,1,1,1"
    assert tags(read(wide))["a.jpg"] == names


def test_spellings_of_a_class_become_one(read):
    dataset = read("image,labels\na,Cat;caf\u00e9\nb,cat ;cafe\u0301\nc,cat")
    assert Vocabulary(dataset).classes == ("caf\u00e9", "cat")
    assert len(dataset.findings.repairs["class spelling merged"]) == 2


def test_paths_splits_and_groups(read):
    text = "image,labels,Split,group\nx\\a.jpg,cat,Valid,g\nb,cat,TRAIN,g\nc.jpg,dog,test,\n"
    dataset = read(text, images=["x/a.jpg", "x/b.PNG", "c.jpg", "d.jpg"])
    assert [(i.source_id, i.image.name, i.split, i.group) for i in dataset.images] == [
        ("x/a.jpg", "a.jpg", "val", "g"),
        ("b", "b.PNG", "train", "g"),
        ("c.jpg", "c.jpg", "test", ""),
    ]
    (unused,) = dataset.findings.repairs["image that no annotation names, left out"]
    assert unused.endswith("d.jpg")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a.jpg,0,1\nb.jpg,1,1", "no header"),
        ("image,label\na.jpg,cat#dog\nb.jpg,dog", "--tag_separator='#'"),
        ("ID,Left,Right,cat\n7,a.jpg,b.jpg,1", "'Left' or 'Right'"),
        ("", "no header"),
        ("cat,dog,a.jpg\ndog,cat,b.jpg", "no header"),
        ("image,labels,quality\na.jpg,cat dog,0.5", "--tag_separator=space"),
        ("image,labels\n", "no rows"),
        ("image,labels\na.jpg,caf\u00e9".encode("cp1252"), "UTF-8"),
        ('image,labels\na.jpg,"cat\nb.jpg,dog', "line 2"),
        ("image,labels\na.jpg,['cat'", "as a list"),
        ('image,labels\na.jpg,"[0, 1, 0]"', "names no classes"),
        ("image,labels\n,cat", "names no image"),
        ("image,labels,split\na.jpg,cat,fold3", "'fold3'"),
        ("image,labels,split\na.jpg,cat,", "split ''"),
        ("image,labels,group\na.jpg,cat,x\na.jpg,dog,y", "group 'x'"),
        ("image,notes,labels\na.jpg,big, red,cat\nb.jpg,,cat", "4 cells under 3 headers"),
        ("image,labels\na.jpg,cat\0", "line 2: a NUL"),
        ("image,category,cat,dog\na.jpg,indoor,1,0", "or in the 0/1 columns"),
        ("image,animals\na.jpg,cat", "no `labels` column"),
        ("image,cat,dog\na.jpg,1,0\nb.jpg,maybe,0", "line 3: 'maybe' under 'cat'"),
        ("image,cat,dog\na.jpg,1,0\na.jpg,0,0", "both present and absent"),
        ("image,,dog\na.jpg,1,0", "column 2 has no header"),
        ("image,cat,group\na.jpg,1,0", "is `group` a class"),
    ],
)
def test_problems_name_the_file_and_the_cause(read, text, cause):
    message = problem(read(text))
    assert "t.csv" in message
    assert cause in message


def test_all_problems_come_in_one_run(read):
    problems = read("image,labels\nx.jpg,a b\ny.jpg,a\n").findings.problems
    assert ["x.jpg" in problems[0], "y.jpg" in problems[1], "space" in problems[2]] == [True] * 3


def test_a_folder_of_tables(make_export):
    files = {
        "train.csv": "image,cat,dog\na.jpg,1,0",
        "validation.csv": "image,Cat\nb.jpg,1",
        "test.csv": "image\nc.jpg",
        "sample_submission.csv": "image,labels",
    }
    dataset = tables.read(make_export(files, IMAGES), SourceOptions())
    assert {i.split: (i.present, i.unknown, i.labelled) for i in dataset.images} == {
        "train": (("cat",), (), True),
        "val": (("Cat",), ("dog",), True),
        "test": ((), (), False),
    }
    assert len(dataset.findings.repairs["table left out"]) == 1


def test_a_table_in_each_splits_folder(make_export):
    files = {f"{split}/_classes.csv": "filename, cat\na.jpg, 1" for split in ("train", "valid")}
    root = make_export(files, ["train/a.jpg", "valid/a.jpg"])
    found = {image.split: image.image for image in tables.read(root, SourceOptions()).images}
    assert found == {"train": root / "train/a.jpg", "val": root / "valid/a.jpg"}


def test_a_folder_with_no_clear_table(make_export):
    with pytest.raises(UserError, match=r"no train\.csv"):
        tables.read(make_export({"a.csv": "", "b.csv": ""}), SourceOptions())


NAMES = st.text("ab é<=/0\"'", min_size=1, max_size=5).map(lambda name: f"c{name}c")


@given(st.lists(st.sets(NAMES, max_size=3), min_size=3, max_size=3), st.sampled_from(",;\t"))
def test_the_three_shapes_agree(read, sets, delimiter):
    sets[0] |= {"first", "second"}
    expected = dict(zip(IMAGES, sets, strict=True))
    classes = sorted(set().union(*sets))
    for header, rows in [
        (["labels"], [[image, ";".join(found)] for image, found in expected.items()]),
        (["labels"], [[image, json.dumps(list(found))] for image, found in expected.items()]),
        (["labels"], [[image, repr(list(found))] for image, found in expected.items()]),
        (["label"], [[image, tag] for image, found in expected.items() for tag in found or [""]]),
        (classes, [[i, *(int(c in found) for c in classes)] for i, found in expected.items()]),
    ]:
        text = io.StringIO()
        csv.writer(text, delimiter=delimiter).writerows([["image", *header], *rows])
        assert tags(read(text.getvalue())) == expected


def test_readers_of_plain_files_import_no_tensorflow():
    code = (
        "import sys; from tfrecords_tools.sources import coco, folders, iaprtc12; "
        "import tfrecords_tools.sources.tables.reader, tfrecords_tools.sources.yolo.reader; "
        "sys.exit('tensorflow' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(tables.__file__).parents[3])


def states(dataset):
    assert dataset.findings.problems == []
    vocabulary = Vocabulary(dataset)
    return [class_states(image, vocabulary).tolist() for image in dataset.images]


@pytest.mark.parametrize("flag", [None, "absent", "unknown"])
def test_minus_one_beside_zero_is_unknown(read, flag):
    assert states(read("image,cat,dog\na,1,-1\nb,0,1", blank_labels=flag)) == [[1, 2], [0, 1]]


def test_a_question_mark_for_tags_is_not_labelled(read):
    assert states(read("image,labels\na,cat\nb,?\nc,")) == [[1], [2], [0]]


def test_open_images_names_its_codes_and_leaves_unchecked_classes_unknown(make_export):
    files = {
        "annotations/train-bbox.csv": "ImageID,LabelName,XMin\na,/m/7,0.1",
        "annotations/class-descriptions.csv": "/m/7,Owl\n/m/8,Bat\n/m/9,Bat",
        "annotations/train-human-imagelabels.csv": (
            "ImageID,LabelName,Confidence\na,/m/7,1\na,/m/8,0\nb,/m/8,1"
        ),
    }
    root = make_export(files, ["images/a.jpg", "images/b.jpg"])
    for source in (root, root / "annotations", root / "annotations/train-human-imagelabels.csv"):
        dataset = tables.read(source, SourceOptions())
        assert dataset.classes == ("Bat (/m/8)", "Owl")
        assert states(dataset) == [[0, 1], [1, 2]]


@pytest.mark.parametrize(("header", "mark"), [("labels", "cat"), ("cat", "x")])
def test_a_long_final_run_without_tags_needs_the_flag(read, header, mark):
    images = [f"{number}.jpg" for number in range(30)]

    def sheet(tagged, **flags):
        rows = (f"{name},{mark * (number in tagged)}\n" for number, name in enumerate(images))
        return read(f"image,{header}\n" + "".join(rows), images, **flags)

    assert "line 16: the last 16 images" in problem(sheet(range(14)))
    assert states(sheet(range(14), blank_labels="unknown")) == [[1]] * 14 + [[2]] * 16
    assert states(sheet(range(14), blank_labels="absent")) == [[1]] * 14 + [[0]] * 16
    # Where tags are this rare, a run of nine is nothing unusual.
    rare = sheet({3, 11, 20})
    assert states(rare).count([0]) == 27
    assert len(rare.findings.repairs["image without tags, a negative for every class"]) == 27


ODD_NAMES = ["traffic light", "Paris, France", "a;b", "split", "tags", "value", "=1", "[x]", "yes"]


@given(st.lists(st.sets(st.sampled_from(ODD_NAMES), max_size=3), min_size=3, max_size=3))
def test_the_table_of_predict_reads_back_as_its_labels_column(read, sets):
    text = io.StringIO()
    rows = [
        [image, csv_cell(";".join(sorted(found))), 0.25, *[1.0, 0.0] * 4]
        for image, found in zip(IMAGES, sets, strict=True)
    ]
    csv.writer(text).writerows([csv_header(["image", "labels"], ODD_NAMES), *rows])
    dataset = read(text.getvalue())
    assert tags(dataset) == dict(zip(IMAGES, sets, strict=True))
    assert "column left out" not in dataset.findings.repairs
    assert dataset.explicit_absence


def test_corrections_to_predictions_may_be_typed_freely(make_export, monkeypatch):
    text = 'image,labels,cat,dog\npics/a.jpg,"dog, sea lion",0.9,1e-05\npics/b.jpg,Cat ,0.2,0.1'
    root = make_export({"out/tags.csv": text}, ["pics/a.jpg", "pics/b.jpg"])
    monkeypatch.chdir(root)
    dataset = tables.read(root / "out/tags.csv", SourceOptions())
    assert tags(dataset) == {"a.jpg": {"dog", "sea lion"}, "b.jpg": {"Cat"}}


def workbook(sheets, merge=None):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        if merge:
            sheet.merge_cells(merge)
    book.save(file := io.BytesIO())
    return file.getvalue()


def test_a_workbook_with_a_sheet_for_each_split(make_export):
    sheets = {
        "Notes": [["Ask Ann about these"]],
        "Train": [[None, "Our photos"], [], [None, "id", "cat", 7], [None, 12, True, 0.0]],
        "Test": [["id", "cat", 7], [13, False, 1]],
    }
    files = {"tags.xlsx": workbook(sheets), "~$tags.xlsx": "lock"}
    dataset = tables.read(make_export(files, ["12.jpg", "13.jpg"]), SourceOptions())
    assert tags(dataset) == {"12.jpg": {"cat"}, "13.jpg": {"7"}}
    assert [image.split for image in dataset.images] == ["train", "test"]


def test_cells_merged_downwards_hold_for_all_their_rows(make_export):
    rows = [["image", "labels"], ["a.jpg", "cat"], ["b.jpg"], ["c.jpg"]]
    root = make_export({"t.xlsx": workbook({"One": rows}, "B2:B3")}, IMAGES)
    assert states(tables.read(root, SourceOptions())) == [[1], [1], [0]]


def test_hugging_face_metadata(make_export):
    rows = [
        {"file_name": "train/a.jpg", "labels": ["sea lion", "a, b"], "text": "A caption."},
        {"file_name": "train/b.jpg", "labels": []},
        {"file_name": "test/c.jpg", "labels": None},
    ]
    root = make_export(
        {"metadata.jsonl": "\n".join(map(json.dumps, rows))}, [r["file_name"] for r in rows]
    )
    dataset = tables.read(root, SourceOptions())
    assert dataset.classes == ("a, b", "sea lion")
    assert states(dataset) == [[1, 1], [0, 0], [2, 2]]
    assert [image.split for image in dataset.images] == ["train", "train", "test"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.xlsx", "not a workbook", "not a readable workbook"),
        ("t.jsonl", '{"image": "a.jpg"}\n{"image"', "line 2: not valid JSON"),
        ("t.jsonl", "[1]", "line 1: it is not an object"),
    ],
)
def test_damaged_containers_are_named(make_export, name, content, cause):
    assert cause in problem(tables.read(make_export({name: content}, IMAGES), SourceOptions()))
